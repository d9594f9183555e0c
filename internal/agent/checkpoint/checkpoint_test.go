package checkpoint_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/internal/agent/checkpoint"
	"github.com/keelet/keelet/internal/base/topology"
	"github.com/keelet/keelet/internal/core/claims"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/placement"
)

const (
	gib = 1 << 30

	devicesFile, cpusFile, memoryFile, claimsFile = "kubelet_internal_checkpoint", "cpu_manager_state", "memory_manager_state", "dra_manager_state"
)

// The files in testdata/kubelet are what the state packages of a kubelet of 1.37 write for these.
var (
	policy = placement.Policy{
		StaticCPUs: true, ReservedCPUs: cpuset.New(0), StaticMemory: true, ReservedMemory: map[int]map[v1.ResourceName]uint64{0: {v1.ResourceMemory: gib}},
	}
	assignment = placement.Assignment{
		Container: "c", CPUs: "2-3",
		Memory:  []placement.Block{{Resource: "hugepages-1Gi", Bytes: gib, Nodes: []int{0, 1}}, {Resource: "memory", Bytes: 14 * gib, Nodes: []int{0, 1}}},
		Devices: []placement.Devices{{Resource: "a.b/r", List: []placement.Device{{ID: "d"}}, Allocation: &placement.Allocation{Answer: []byte("\n\x06\n\x01A\x12\x01B")}}},
	}
	state = checkpoint.State{Holders: holders(assignment), Healthy: map[v1.ResourceName][]string{"a.b/r": {"d"}}}
	claim = claims.Stored{
		Ref: claims.Ref{UID: "cu", Namespace: "ns", Name: "gpu"}, Pods: []types.UID{"u"},
		Drivers: map[string][]claims.Device{"a.b": {{Pool: "p", Name: "d", ShareID: "s", Requests: []string{"r"}, CDI: []string{"a.b/c=d"}}}},
	}
)

func holders(a placement.Assignment) []ledger.Holder {
	return []ledger.Holder{{UID: "u", Grant: placement.NewGrant([]placement.Assignment{a})}, {UID: "other"}}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func filesIn(dir string) checkpoint.Files {
	return checkpoint.Files{RootDir: dir, DevicePluginDir: dir}
}

func kubeletsFiles(t *testing.T) (dir string) {
	t.Helper()
	dir = t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/kubelet")))
	return dir
}

func read(t *testing.T, dir, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, name))
	check(t, err)
	return string(text)
}

// newWriter is for a machine of two NUMA nodes, each with two CPUs.
func newWriter(t *testing.T, dir string, policy placement.Policy, state checkpoint.State) *checkpoint.Writer {
	t.Helper()
	var m topology.Machine
	for id := range 4 {
		m.CPUs = append(m.CPUs, topology.CPU{ID: id, Core: id, Socket: id / 2, Node: id / 2})
	}
	for id := range 2 {
		m.Nodes = append(m.Nodes, topology.Node{ID: id, Memory: map[v1.ResourceName]uint64{"memory": 16 * gib, "hugepages-1Gi": 4 * gib}})
	}
	placer, err := placement.New(policy, m)
	check(t, err)
	return checkpoint.NewWriter(filesIn(dir), placer, func() checkpoint.State { return state }, slog.New(slog.DiscardHandler))
}

func TestTheKubeletsFilesAreRead(t *testing.T) {
	found := filesIn("testdata/kubelet").Read()
	equal(t, "found", found, checkpoint.Found{
		Inheritance: ledger.Inheritance{Grants: map[types.UID]*placement.Grant{"u": state.Holders[0].Grant}, Guesses: map[types.UID]*placement.Grant{}, Pinned: true},
		Resources:   []v1.ResourceName{"a.b/r"}, Claims: []claims.Stored{claim},
	})
}

// content returns the JSON that a kubelet reads of a file.
func content(t *testing.T, dir, name string) (value any) {
	t.Helper()
	var file struct{ Data string }
	check(t, json.Unmarshal([]byte(read(t, dir, name)), &file))
	check(t, json.Unmarshal([]byte(file.Data), &value))
	return value
}

func TestWhatIsWrittenIsWhatTheKubeletWrites(t *testing.T) {
	dir := t.TempDir()
	check(t, newWriter(t, dir, policy, state).Flush(t.Context()))
	check(t, filesIn(dir).SaveClaims([]claims.Stored{claim}))
	equal(t, devicesFile, read(t, dir, devicesFile), read(t, "testdata/kubelet", devicesFile))
	equal(t, "the known sum", strings.HasSuffix(read(t, dir, devicesFile), `"Checksum":3115655924}`), true)
	for _, name := range []string{cpusFile, memoryFile, claimsFile} {
		equal(t, name, content(t, dir, name), content(t, "testdata/kubelet", name))
		info, err := os.Stat(filepath.Join(dir, name))
		check(t, err)
		equal(t, "mode", info.Mode(), 0o600)
	}
	equal(t, "read again", filesIn(dir).Read(), filesIn("testdata/kubelet").Read())
}

func TestRoundTrips(t *testing.T) {
	answered := []placement.Devices{
		{Resource: "a.b/r", List: []placement.Device{{ID: "x<é", Nodes: []int{0, 2, 10}}, {ID: "y"}}, Allocation: &placement.Allocation{Answer: []byte{}}},
		{Resource: "a.b/s", List: []placement.Device{{ID: "y", Nodes: []int{1}}}, Allocation: &placement.Allocation{}},
	}
	unanswered := placement.Devices{Resource: "a.b/t", List: []placement.Device{{ID: "z"}}}
	offMachine := []placement.Block{{Resource: "memory", Bytes: 1, Nodes: []int{2}}, {Resource: "hugepages-2Mi", Bytes: 1, Nodes: []int{0}}}
	dir := t.TempDir()
	written := placement.Assignment{Container: "c", Memory: offMachine, Devices: append([]placement.Devices{unanswered}, answered...)}
	check(t, newWriter(t, dir, policy, checkpoint.State{Holders: holders(written), Healthy: map[v1.ResourceName][]string{"a.b/none": nil}}).Flush(t.Context()))
	unprepared := []claims.Stored{{Ref: claim.Ref, Pods: []types.UID{"a", "b"}, Drivers: map[string][]claims.Device{"x": nil, "y": {{Name: "d"}}}}}
	check(t, filesIn(dir).SaveClaims(unprepared))

	found := filesIn(dir).Read()
	equal(t, "damage", errors.Join(found.Damage...), nil)
	equal(t, "grant", found.Grants["u"].All(), []placement.Assignment{{Container: "c", Devices: answered}})
	equal(t, "resources", found.Resources, []v1.ResourceName{"a.b/none", "a.b/r", "a.b/s"})
	equal(t, "claims", found.Claims, unprepared)
}

func TestMissingAndEmptyFilesSayNothing(t *testing.T) {
	dir := t.TempDir()
	for _, missing := range []bool{true, false} {
		found := filesIn(dir).Read()
		equal(t, "whether the records must give the claims", found.ClaimsLost, missing)
		if len(found.Grants)+len(found.Resources)+len(found.Claims)+len(found.Damage) > 0 {
			t.Errorf("found %+v", found)
		}
		check(t, errors.Join(newWriter(t, dir, policy, checkpoint.State{}).Flush(t.Context()), filesIn(dir).SaveClaims(nil)))
	}
}

func TestDamageLosesOnlyThatFile(t *testing.T) {
	for how, spoil := range map[string]func([]byte) []byte{
		"empty":     func([]byte) []byte { return nil },
		"cut":       func(text []byte) []byte { return text[:len(text)/2] },
		"zeroed":    func(text []byte) []byte { return make([]byte, len(text)) },
		"null":      func([]byte) []byte { return []byte("null") },
		"no fields": func([]byte) []byte { return []byte("{}") },
		"a list":    func([]byte) []byte { return []byte("[]") },
		"edited": func(text []byte) []byte {
			return bytes.ReplaceAll(bytes.ReplaceAll(text, []byte(`\"u\"`), []byte(`\"v\"`)), []byte(`"u"`), []byte(`"v"`))
		},
	} {
		for _, name := range []string{devicesFile, cpusFile, memoryFile, claimsFile} {
			t.Run(how+" "+name, func(t *testing.T) {
				dir := kubeletsFiles(t)
				check(t, os.WriteFile(filepath.Join(dir, name), spoil([]byte(read(t, dir, name))), 0o600))
				found := filesIn(dir).Read()
				if len(found.Damage) != 1 || !strings.Contains(found.Damage[0].Error(), name) {
					t.Errorf("the damage is %v", found.Damage)
				}
				equal(t, "lost", []bool{found.DevicesLost, found.PinsLost, found.ClaimsLost}, []bool{name == devicesFile, name == cpusFile || name == memoryFile, name == claimsFile})
				left := found.Grants["u"].Of("c")
				equal(t, "missing", []bool{left.Devices == nil, left.CPUs == "", left.Memory == nil, found.Claims == nil},
					[]bool{name == devicesFile, name == cpusFile, name == memoryFile, name == claimsFile})
				equal(t, "pods", len(found.Grants), 1)
				equal(t, "a guess", found.Guesses["v"] != nil, how == "edited" && name == devicesFile)
			})
		}
	}
}

// A kubelet before 1.37 writes only the fields.
func TestOlderFiles(t *testing.T) {
	const cpus, memory = `{"policyName":"static","checksum":1,"entries":{"u":{"c":`, `{"policyName":"Static","checksum":1,"entries":{"u":{"c":[{"type":"memory","size":1,"numaAffinity":`
	for _, c := range []struct{ name, text, want string }{
		{cpusFile, cpus + `"3,2"}}}`, "2-3@"},
		{cpusFile, cpus + `"2-"}}}`, "damaged"},
		{cpusFile, cpus + `"0-4000000000"}}}`, "damaged"},
		{cpusFile, `{"policyName":"none","defaultCpuSet":"","checksum":1353318690}`, "@"},
		{memoryFile, memory + `[1]}]}}}`, "@1"},
		{memoryFile, memory + `[-1]}]}}}`, "damaged"},
		{memoryFile, memory + `[]}]}}}`, "damaged"},
	} {
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, c.name), []byte(c.text), 0o600))
		found := filesIn(dir).Read()
		got := found.Grants["u"].Of("c").CPUs + "@" + found.Grants["u"].Of("c").MemoryNodes()
		if found.PinsLost && len(found.Grants) == 0 {
			got = "damaged"
		}
		equal(t, c.text, got, c.want)
	}
}

func TestAKubeletCanStartWithNoCPUToShare(t *testing.T) {
	dir, strict := t.TempDir(), policy
	strict.StrictReservation = true
	check(t, newWriter(t, dir, strict, checkpoint.State{Holders: holders(placement.Assignment{Container: "c", CPUs: "1-3"})}).Flush(t.Context()))
	equal(t, "content", content(t, dir, cpusFile), any(map[string]any{"policyName": "static", "defaultCpuSet": ""}))
}

func TestTheFileOfAManagerThatIsOffIsRemoved(t *testing.T) {
	dir := kubeletsFiles(t)
	check(t, newWriter(t, dir, placement.Policy{}, state).Flush(t.Context()))
	for _, name := range []string{cpusFile, memoryFile} {
		if _, err := os.Stat(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAFileThatIsRightIsNotWrittenAgain(t *testing.T) {
	dir := t.TempDir()
	written := func() os.FileInfo {
		check(t, newWriter(t, dir, policy, state).Flush(t.Context()))
		info, err := os.Stat(filepath.Join(dir, devicesFile))
		check(t, err)
		return info
	}
	equal(t, "whether the next agent keeps the file", os.SameFile(written(), written()), true)
}

func TestAWriteThatFailsIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "root")
		check(t, os.WriteFile(dir, nil, 0o600))
		w := newWriter(t, dir, policy, state)
		if err := w.Flush(t.Context()); err == nil {
			t.Error("Flush succeeded with a file in the place of its directory")
		}
		go w.Run(t.Context())
		w.Changed()
		time.Sleep(time.Hour)
		synctest.Wait()
		check(t, os.Remove(dir))
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		equal(t, "grant", filesIn(dir).Read().Grants["u"], state.Holders[0].Grant)
	})
}
