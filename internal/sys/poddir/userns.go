package poddir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/durable"
)

// IDUnit is the least number of IDs that a pod gets.
const IDUnit = 1 << 16

// UserRange is the file, in the kubelet's format, that reserves a pod's IDs for
// as long as its directory exists.
type UserRange struct {
	UIDs []IDMapping `json:"uidMappings"`
	GIDs []IDMapping `json:"gidMappings"`
}

// IDMapping maps a run of IDs in a user namespace to IDs of the host.
type IDMapping struct {
	HostID      uint32 `json:"hostId"`
	ContainerID uint32 `json:"containerId"`
	Length      uint32 `json:"length"`
}

// ReserveIDs returns the IDs of a pod's own user namespace, which neither the host nor another
// pod uses. The first call chooses them, and needs the pod's directory.
func (t *Tree) ReserveIDs(uid types.UID) (UserRange, error) {
	t.userRanges.Lock()
	defer t.userRanges.Unlock()
	ids, err := t.readUserRange(uid)
	if errors.Is(err, fs.ErrNotExist) {
		return t.chooseUserRange(uid)
	}
	return ids, err
}

func (t *Tree) readUserRange(uid types.UID) (UserRange, error) {
	var ids UserRange
	file := t.path(uid, userRangeFile)
	text, err := os.ReadFile(file)
	if err != nil {
		return ids, err
	}
	if json.Unmarshal(text, &ids) != nil || len(ids.UIDs) == 0 || len(ids.GIDs) == 0 || ids.UIDs[0].HostID == 0 {
		return ids, fmt.Errorf("%s is damaged", file)
	}
	return ids, nil
}

func (t *Tree) chooseUserRange(uid types.UID) (UserRange, error) {
	size := uint64(t.config.IDsPerPod)
	first, end, err := subordinateIDs(t.config.SubUIDFile, size)
	if err != nil {
		return UserRange{}, err
	}
	pods, err := t.Pods()
	if err != nil {
		return UserRange{}, err
	}
	// Ranges that were given out under another IDsPerPod have other sizes.
	var taken []IDMapping
	for _, other := range pods {
		ids, err := t.readUserRange(other)
		if err := ignoreAbsent(err); err != nil {
			return UserRange{}, err
		}
		taken = append(taken, ids.UIDs...)
	}
	for id := first; id+size <= end; id += size {
		overlaps := func(m IDMapping) bool { return uint64(m.HostID) < id+size && id < uint64(m.HostID)+uint64(m.Length) }
		if !slices.ContainsFunc(taken, overlaps) {
			mapping := []IDMapping{{HostID: uint32(id), Length: t.config.IDsPerPod}}
			ids := UserRange{UIDs: mapping, GIDs: mapping}
			return ids, t.writeUserRange(uid, ids)
		}
	}
	return UserRange{}, errors.New("all subordinate IDs are in use")
}

func (t *Tree) writeUserRange(uid types.UID, ids UserRange) error {
	text, err := json.Marshal(ids)
	if err != nil {
		return err
	}
	return durable.WriteFile(t.path(uid, userRangeFile), text)
}

// subordinateIDs returns the IDs that pods may have: those that /etc/subuid gives
// to the user kubelet, or else all above the host's own.
func subordinateIDs(file string, idsPerPod uint64) (first, end uint64, err error) {
	// A range is stored for the pod's life, so it must not come from a read that failed.
	text, err := os.ReadFile(file)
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
