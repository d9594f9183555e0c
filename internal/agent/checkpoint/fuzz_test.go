package checkpoint

import (
	"encoding/json"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/internal/base/topology"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/placement"
	"github.com/keelet/keelet/internal/testing/jsonedit"
)

// format is one of the four files.
type format struct {
	name string
	// seal gives a file's data the right checksum.
	seal func(data []byte) []byte
	// rewrite reads a file, and returns what keelet would write of it.
	rewrite func(t *testing.T, text []byte) ([]byte, error)
}

func formats(placer *placement.Placer) []format {
	sealText := func(data []byte) []byte { return encode(sealed{Data: string(data), DataChecksum: sum(string(data))}) }
	// Nothing is taken for sure from a file that is refused.
	rewriteGrants := func(decode func([]byte, grants) error, write func([]ledger.Holder) []byte) func(*testing.T, []byte) ([]byte, error) {
		return func(t *testing.T, text []byte) ([]byte, error) {
			sure := grants{}
			if err := decode(text, sure); err != nil {
				if len(sure) > 0 {
					t.Errorf("a file with the error %v gives the grants %v", err, sure)
				}
				return nil, err
			}
			var holders []ledger.Holder
			for _, uid := range slices.Sorted(maps.Keys(sure)) {
				holders = append(holders, ledger.Holder{UID: uid, Grant: sure[uid]})
			}
			return write(holders), nil
		}
	}
	return []format{
		{"kubelet_internal_checkpoint", func(data []byte) []byte {
			var file deviceFile
			if json.Unmarshal(data, &file.Data) != nil {
				return data
			}
			return encode(deviceFile{file.Data, sum(file.Data)})
		}, rewriteGrants(func(text []byte, sure grants) error {
			_, err := decodeDevices(text, sure, grants{})
			return err
		}, func(holders []ledger.Holder) []byte { return encodeDevices(holders, nil) })},
		{"cpu_manager_state", sealText, rewriteGrants(func(text []byte, sure grants) error {
			_, err := decodeCPUs(text, sure)
			return err
		}, func(holders []ledger.Holder) []byte { return encodeCPUs(placer, holders) })},
		{"memory_manager_state", sealText, rewriteGrants(decodeMemory, func(holders []ledger.Holder) []byte { return encodeMemory(placer, holders) })},
		{"dra_manager_state", func(data []byte) []byte {
			return encode(claimsFile{string(data), crc32.ChecksumIEEE(data)})
		}, func(t *testing.T, text []byte) ([]byte, error) {
			all, err := decodeClaims(text)
			if err != nil {
				return nil, err
			}
			written := encodeClaims(all)
			if again, err := decodeClaims(written); err != nil || !reflect.DeepEqual(all, again) {
				t.Errorf("the claims %+v are read back as %+v, %v", all, again, err)
			}
			return written, nil
		}},
	}
}

// FuzzCheckpoints holds that keelet can write anew whatever it reads of a kubelet's file, that it
// accepts what it wrote, and that a second round changes nothing. Each input is tried as a whole
// file, and as the data of one with the right checksum.
func FuzzCheckpoints(f *testing.F) {
	var machine topology.Machine
	for id := range 4 {
		machine.CPUs = append(machine.CPUs, topology.CPU{ID: id, Core: id, Socket: id / 2, Node: id / 2})
	}
	for id := range 2 {
		machine.Nodes = append(machine.Nodes, topology.Node{ID: id, Memory: map[v1.ResourceName]uint64{"memory": 16 << 30, "hugepages-1Gi": 4 << 30}})
	}
	reserved := map[int]map[v1.ResourceName]uint64{0: {v1.ResourceMemory: 1 << 30}}
	placer, err := placement.New(placement.Policy{StaticCPUs: true, ReservedCPUs: cpuset.New(0), StaticMemory: true, ReservedMemory: reserved}, machine)
	if err != nil {
		f.Fatal(err)
	}
	all := formats(placer)
	for i, format := range all {
		var file struct{ Data json.RawMessage }
		text, err := os.ReadFile(filepath.Join("testdata/kubelet", format.name))
		if err != nil || json.Unmarshal(text, &file) != nil {
			f.Fatalf("%s cannot be read: %v", format.name, err)
		}
		data := string(file.Data)
		_ = json.Unmarshal(file.Data, &data) // Three of the files have their data as a text.
		f.Add(uint8(i), text, []byte{0, 3, 0, 0})
		f.Add(uint8(i), []byte(data), []byte{})
	}
	f.Fuzz(func(t *testing.T, which uint8, original, edits []byte) {
		format, input := all[int(which)%len(all)], jsonedit.Apply(original, edits)
		for _, text := range [][]byte{input, format.seal(input)} {
			once, err := format.rewrite(t, text)
			if err != nil {
				continue
			}
			if twice, err := format.rewrite(t, once); err != nil || string(once) != string(twice) {
				t.Errorf("%s\nis written as\n%s\nand then as\n%s\n%v", text, once, twice, err)
			}
		}
	})
}
