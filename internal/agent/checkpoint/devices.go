package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/placement"
)

type deviceFile struct {
	Data     checkpointData
	Checksum uint64
}

// The checksum covers the names of this package, of these three types and of their fields.
type (
	checkpointData struct {
		PodDeviceEntries  []PodDevicesEntry
		RegisteredDevices map[string][]string
	}
	// PodDevicesEntry has a container's devices of one resource. It is exported only for its name.
	PodDevicesEntry struct {
		PodUID, ContainerName, ResourceName string
		DeviceIDs                           DevicesPerNUMA
		AllocResp                           []byte
	}
	// DevicesPerNUMA has a device under each of its NUMA nodes, or under noNode.
	DevicesPerNUMA map[int64][]string
)

const noNode = -1

// decodeDevices takes the entries of a file with a wrong checksum as guesses, since most of it may be right.
func decodeDevices(text []byte, sure, guessed grants) (resources []v1.ResourceName, err error) {
	var file *deviceFile
	if err := json.Unmarshal(text, &file); err != nil || file == nil {
		return nil, cmp.Or(err, errors.New("it is empty"))
	}
	into := sure
	if sum(file.Data) != file.Checksum {
		into, err = guessed, errChecksum
	}
	type container struct{ pod, name string }
	devices, names := map[container][]placement.Devices{}, slices.Collect(maps.Keys(file.Data.RegisteredDevices))
	for _, e := range file.Data.PodDeviceEntries {
		of := container{e.PodUID, e.ContainerName}
		d := placement.Devices{Resource: v1.ResourceName(e.ResourceName), List: e.DeviceIDs.list(), Allocation: &placement.Allocation{Answer: e.AllocResp}}
		devices[of], names = append(devices[of], d), append(names, e.ResourceName)
	}
	for of, all := range devices {
		slices.SortFunc(all, func(a, b placement.Devices) int { return cmp.Compare(a.Resource, b.Resource) })
		into.add(types.UID(of.pod), placement.Assignment{Container: of.name, Devices: all})
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if podspec.IsExtended(v1.ResourceName(name)) {
			resources = append(resources, v1.ResourceName(name))
		}
	}
	return resources, err
}

func (perNode DevicesPerNUMA) list() (devices []placement.Device) {
	nodesOf := map[string][]int{}
	for _, node := range slices.Sorted(maps.Keys(perNode)) {
		for _, id := range perNode[node] {
			nodesOf[id] = append(nodesOf[id], int(node))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(nodesOf)) {
		device := placement.Device{ID: id}
		if !slices.Contains(nodesOf[id], noNode) {
			device.Nodes = nodesOf[id]
		}
		devices = append(devices, device)
	}
	return devices
}

// encodeDevices leaves out devices that their plugin has not answered for. A kubelet would start
// their container with nothing.
func encodeDevices(holders []ledger.Holder, healthy map[v1.ResourceName][]string) []byte {
	data := checkpointData{RegisteredDevices: map[string][]string{}}
	for name, ids := range healthy {
		data.RegisteredDevices[string(name)] = ids
	}
	for _, h := range holders {
		for container, d := range h.Grant.AllDevices {
			if d.Allocation == nil {
				continue
			}
			perNode := DevicesPerNUMA{}
			for _, device := range d.List {
				if len(device.Nodes) == 0 {
					perNode[noNode] = append(perNode[noNode], device.ID)
				}
				for _, node := range device.Nodes {
					perNode[int64(node)] = append(perNode[int64(node)], device.ID)
				}
			}
			data.PodDeviceEntries = append(data.PodDeviceEntries, PodDevicesEntry{string(h.UID), container, string(d.Resource), perNode, d.Allocation.Answer})
		}
	}
	return encode(deviceFile{data, sum(data)})
}
