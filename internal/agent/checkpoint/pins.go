package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/placement"
)

// sealed is how the files of CPUs and of memory repeat their fields as a text, with its checksum.
// A kubelet before 1.37 reads only the fields, and takes a checksum of zero to be right.
type sealed struct {
	Checksum     uint64 `json:"checksum"`
	Data         string `json:"data"`
	DataChecksum uint64 `json:"dataChecksum"`
}

func seal[T any](state T) sealed {
	text := string(encode(state))
	return sealed{Data: text, DataChecksum: sum(text)}
}

func unseal[T any](text []byte) (state T, _ error) {
	var s sealed
	if err := json.Unmarshal(text, &s); err != nil {
		return state, err
	}
	if s.Data != "" || s.DataChecksum != 0 {
		if sum(s.Data) != s.DataChecksum {
			return state, errChecksum
		}
		text = []byte(s.Data)
	}
	return state, json.Unmarshal(text, &state)
}

var errNoPolicy = errors.New("it names no policy")

type cpuState struct {
	Policy  string                          `json:"policyName"`
	Shared  string                          `json:"defaultCpuSet"`
	Entries map[types.UID]map[string]string `json:"entries,omitempty"`
}

func decodeCPUs(text []byte, into grants) (static bool, _ error) {
	state, err := unseal[cpuState](text)
	if err != nil {
		return false, err
	} else if state.Policy == "" {
		return false, errNoPolicy
	}
	for _, containers := range state.Entries {
		for name, list := range containers {
			set, err := parseCPUs(list)
			if err != nil {
				return false, err
			}
			containers[name] = set.String()
		}
	}
	for pod, containers := range state.Entries {
		for name, list := range containers {
			into.add(pod, placement.Assignment{Container: name, CPUs: list})
		}
	}
	return state.Policy == "static", nil
}

// parseCPUs refuses a number that no machine has, since a range is expanded in memory.
func parseCPUs(list string) (cpuset.CPUSet, error) {
	digits := 0
	for _, c := range list {
		if digits++; c == ',' || c == '-' {
			digits = 0
		} else if digits > 5 {
			return cpuset.New(), fmt.Errorf("%.40q is no list of CPUs", list)
		}
	}
	return cpuset.Parse(list)
}

func encodeCPUs(placer *placement.Placer, holders []ledger.Holder) []byte {
	state := cpuState{Policy: "static", Entries: map[types.UID]map[string]string{}}
	var all []*placement.Grant
	for _, h := range holders {
		all = append(all, h.Grant)
		for _, name := range h.Grant.Pinned() {
			if state.Entries[h.UID] == nil {
				state.Entries[h.UID] = map[string]string{}
			}
			state.Entries[h.UID][name] = h.Grant.Of(name).CPUs
		}
	}
	// A strict reservation can leave no CPU to share. A kubelet exits on such a file, unless it has no entries either.
	if state.Shared = placer.UnassignedCPUs(all).String(); state.Shared == "" {
		state.Entries = nil
	}
	return encode(struct {
		cpuState
		sealed
	}{state, seal(state)})
}

type memoryState struct {
	Policy  string                                 `json:"policyName"`
	Nodes   map[int]*memoryNode                    `json:"machineState"`
	Entries map[types.UID]map[string][]memoryBlock `json:"entries,omitempty"`
}

type memoryNode struct {
	Blocks int                              `json:"numberOfAssignments"`
	Tables map[v1.ResourceName]*memoryTable `json:"memoryMap"`
	Group  []int                            `json:"cells"`
}

type memoryTable struct {
	Total       uint64 `json:"total"`
	Withheld    uint64 `json:"systemReserved"`
	Allocatable uint64 `json:"allocatable"`
	Used        uint64 `json:"reserved"`
	Free        uint64 `json:"free"`
}

type memoryBlock struct {
	Nodes    []int           `json:"numaAffinity"`
	Resource v1.ResourceName `json:"type"`
	Bytes    uint64          `json:"size"`
}

// decodeMemory reads only the assignments. The machine is measured anew at each start.
func decodeMemory(text []byte, into grants) error {
	state, err := unseal[memoryState](text)
	if err != nil {
		return err
	} else if state.Policy == "" {
		return errNoPolicy
	}
	for _, containers := range state.Entries {
		for name, blocks := range containers {
			if slices.ContainsFunc(blocks, func(b memoryBlock) bool { return len(b.Nodes) == 0 || slices.Min(b.Nodes) < 0 }) {
				return fmt.Errorf("the memory of container %.100q is on no NUMA node", name)
			}
		}
	}
	for pod, containers := range state.Entries {
		for name, blocks := range containers {
			a := placement.Assignment{Container: name}
			for _, b := range blocks {
				a.Memory = append(a.Memory, placement.Block{Resource: b.Resource, Bytes: b.Bytes, Nodes: b.Nodes})
			}
			into.add(pod, a)
		}
	}
	return nil
}

// encodeMemory also gives the state of each NUMA node, which a kubelet works out again and must find the same.
func encodeMemory(placer *placement.Placer, holders []ledger.Holder) []byte {
	state := memoryState{Policy: "Static", Nodes: map[int]*memoryNode{}, Entries: map[types.UID]map[string][]memoryBlock{}}
	for _, b := range placer.AllocatableMemory() {
		id := b.Nodes[0]
		if state.Nodes[id] == nil {
			state.Nodes[id] = &memoryNode{Tables: map[v1.ResourceName]*memoryTable{}, Group: b.Nodes}
		}
		state.Nodes[id].Tables[b.Resource] = &memoryTable{
			Total: placer.TotalMemory(id, b.Resource), Withheld: placer.Policy().ReservedMemory[id][b.Resource], Allocatable: b.Bytes, Free: b.Bytes,
		}
	}
	for _, h := range holders {
		for _, a := range h.Grant.All() {
			for _, b := range a.Memory {
				state.add(h.UID, a.Container, b)
			}
		}
	}
	return encode(struct {
		memoryState
		sealed
	}{state, seal(state)})
}

// add fills a block's nodes in order. It leaves out one that this machine cannot have, on which a kubelet would exit.
func (s *memoryState) add(pod types.UID, container string, b placement.Block) {
	if slices.ContainsFunc(b.Nodes, func(id int) bool { return s.Nodes[id] == nil || s.Nodes[id].Tables[b.Resource] == nil }) {
		return
	}
	if s.Entries[pod] == nil {
		s.Entries[pod] = map[string][]memoryBlock{}
	}
	s.Entries[pod][container] = append(s.Entries[pod][container], memoryBlock{b.Nodes, b.Resource, b.Bytes})
	for _, id := range b.Nodes {
		node := s.Nodes[id]
		table := node.Tables[b.Resource]
		taken := min(table.Free, b.Bytes)
		table.Free, table.Used, b.Bytes = table.Free-taken, table.Used+taken, b.Bytes-taken
		node.Blocks, node.Group = node.Blocks+1, b.Nodes
	}
}
