package cri

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// idUnit is the least number of IDs that a pod gets.
const idUnit = 1 << 16

// userRange is the file, in the kubelet's format, that reserves a pod's IDs for
// as long as its directory exists.
type userRange struct {
	UIDs []idMapping `json:"uidMappings"`
	GIDs []idMapping `json:"gidMappings"`
}

type idMapping struct {
	HostID      uint32 `json:"hostId"`
	ContainerID uint32 `json:"containerId"`
	Length      uint32 `json:"length"`
}

func hasOwnUsers(pod *v1.Pod) bool { return pod.Spec.HostUsers != nil && !*pod.Spec.HostUsers }

// userNamespace returns a pod's user namespace. If it is one of its own, it maps
// to IDs that neither the host nor another pod uses.
func (b *Backend) userNamespace(pod *v1.Pod) (*runtimeapi.UserNamespace, error) {
	if !hasOwnUsers(pod) {
		return &runtimeapi.UserNamespace{Mode: runtimeapi.NamespaceMode_NODE}, nil
	}
	b.userRanges.Lock()
	defer b.userRanges.Unlock()
	ids, err := b.readUserRange(pod.UID)
	if errors.Is(err, fs.ErrNotExist) {
		ids, err = b.reserveUserRange(pod.UID)
	}
	if err != nil {
		return nil, fmt.Errorf("choosing the pod's user IDs: %w", err)
	}
	convert := func(mappings []idMapping) (converted []*runtimeapi.IDMapping) {
		for _, m := range mappings {
			converted = append(converted, &runtimeapi.IDMapping{HostId: m.HostID, ContainerId: m.ContainerID, Length: m.Length})
		}
		return converted
	}
	return &runtimeapi.UserNamespace{Mode: runtimeapi.NamespaceMode_POD, Uids: convert(ids.UIDs), Gids: convert(ids.GIDs)}, nil
}

func (b *Backend) readUserRange(uid types.UID) (userRange, error) {
	var ids userRange
	file := b.podDir(uid, userRangeFile)
	text, err := os.ReadFile(file)
	if err != nil {
		return ids, err
	}
	if json.Unmarshal(text, &ids) != nil || len(ids.UIDs) == 0 || len(ids.GIDs) == 0 || ids.UIDs[0].HostID == 0 {
		return ids, fmt.Errorf("%s is damaged", file)
	}
	return ids, nil
}

func (b *Backend) reserveUserRange(uid types.UID) (userRange, error) {
	size := uint64(b.opts.IDsPerPod)
	first, end, err := b.machine.subordinateIDs(size)
	if err != nil {
		return userRange{}, err
	}
	pods, err := b.podDirs()
	if err != nil {
		return userRange{}, err
	}
	// Ranges that were given out under another IDsPerPod have other sizes.
	var taken []idMapping
	for _, other := range pods {
		ids, err := b.readUserRange(other)
		if err := ignoreAbsent(err); err != nil {
			return userRange{}, err
		}
		taken = append(taken, ids.UIDs...)
	}
	for id := first; id+size <= end; id += size {
		overlaps := func(m idMapping) bool { return uint64(m.HostID) < id+size && id < uint64(m.HostID)+uint64(m.Length) }
		if !slices.ContainsFunc(taken, overlaps) {
			mapping := []idMapping{{HostID: uint32(id), Length: b.opts.IDsPerPod}}
			ids := userRange{UIDs: mapping, GIDs: mapping}
			return ids, renameio.WriteFile(b.podDir(uid, userRangeFile), []byte(encode(ids)), 0o600, renameio.WithTempDir(b.podDir(uid)))
		}
	}
	return userRange{}, errors.New("all subordinate IDs are in use")
}

// subordinateIDs returns the IDs that pods may have: those that /etc/subuid gives
// to the user kubelet, or else all above the host's own.
func (m *machine) subordinateIDs(idsPerPod uint64) (first, end uint64, err error) {
	// A range is stored for the pod's life, so it must not come from a read that failed.
	text, err := os.ReadFile(m.path("etc/subuid"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, 0, err
	}
	for line := range strings.Lines(string(text)) {
		if span, ok := strings.CutPrefix(line, "kubelet:"); ok {
			var count uint64
			_, err := fmt.Sscanf(span, "%d:%d", &first, &count)
			if err != nil || first == 0 || first%idsPerPod != 0 {
				return 0, 0, fmt.Errorf("the range of kubelet in /etc/subuid must begin at a positive multiple of %d", idsPerPod)
			}
			return first, min(first+count, math.MaxUint32), nil
		}
	}
	return idsPerPod, math.MaxUint32, nil
}
