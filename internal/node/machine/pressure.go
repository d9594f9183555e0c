package machine

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// The signals that are measured.
const (
	MemoryAvailable = "memory.available"
	DiskAvailable   = "nodefs.available"
	InodesFree      = "nodefs.inodesFree"
	PIDsAvailable   = "pid.available"
)

// Threshold is the least that should be left of something: an amount, or a share.
type Threshold struct {
	Amount  int64
	Percent float64
}

// UnmarshalJSON reads a quantity such as "100Mi", or a share such as "10%".
func (t *Threshold) UnmarshalJSON(data []byte) error {
	text := strings.Trim(string(data), `"`)
	if number, ok := strings.CutSuffix(text, "%"); ok {
		percent, err := strconv.ParseFloat(number, 64)
		if err != nil || !(percent >= 0 && percent <= 100) {
			return errors.New("want a percentage from 0% to 100%")
		}
		*t = Threshold{Percent: percent}
		return nil
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil || quantity.Sign() < 0 {
		return errors.New("want a quantity such as 100Mi, or a percentage")
	}
	*t = Threshold{Amount: quantity.Value()}
	return nil
}

// MarshalJSON writes what UnmarshalJSON reads.
func (t Threshold) MarshalJSON() ([]byte, error) {
	if t.Percent > 0 {
		return json.Marshal(fmt.Sprintf("%g%%", t.Percent))
	}
	return json.Marshal(resource.NewQuantity(t.Amount, resource.BinarySI))
}

// of returns the threshold for a capacity. As in the kubelet, 100% turns it off.
func (t Threshold) of(capacity int64) int64 {
	if t.Percent == 100 {
		return 0
	}
	return t.Amount + int64(float64(capacity)*float64(float32(t.Percent)/100))
}

// Thresholds holds a threshold for each signal that has one.
type Thresholds map[string]Threshold

// Reserved returns what the thresholds keep from pods.
func (t Thresholds) Reserved(capacity v1.ResourceList) v1.ResourceList {
	return v1.ResourceList{
		v1.ResourceMemory:           *resource.NewQuantity(t[MemoryAvailable].of(capacity.Memory().Value()), resource.BinarySI),
		v1.ResourceEphemeralStorage: *resource.NewQuantity(t[DiskAvailable].of(capacity.StorageEphemeral().Value()), resource.BinarySI),
	}
}

// Gauge returns a function that measures which conditions hold. Each lingers
// after its cause has gone, so that it does not flap.
func (m Machine) Gauge(thresholds Thresholds, linger time.Duration) func() []v1.NodeConditionType {
	until := map[v1.NodeConditionType]time.Time{}
	return func() (holding []v1.NodeConditionType) {
		now := time.Now()
		check := func(kind v1.NodeConditionType, signal string, left, capacity int64) {
			if capacity > 0 && left < thresholds[signal].of(capacity) {
				until[kind] = now.Add(linger)
			}
		}
		if total, available, err := m.memory(); err == nil {
			check(v1.NodeMemoryPressure, MemoryAvailable, available, total)
		}
		if disk := new(unix.Statfs_t); unix.Statfs(m.DataDir, disk) == nil {
			check(v1.NodeDiskPressure, DiskAvailable, int64(disk.Bavail)*blockSize(disk), int64(disk.Blocks)*blockSize(disk))
			check(v1.NodeDiskPressure, InodesFree, int64(disk.Ffree), int64(disk.Files))
		}
		// The fourth field of loadavg is runnable/all.
		var all, last int64
		_, tail, _ := strings.Cut(m.text("proc/loadavg"), "/")
		if _, err := fmt.Sscan(tail, &all, &last); err == nil {
			limit := m.maxProcesses()
			check(v1.NodePIDPressure, PIDsAvailable, limit-all, limit)
		}
		for _, kind := range []v1.NodeConditionType{v1.NodeMemoryPressure, v1.NodeDiskPressure, v1.NodePIDPressure} {
			if !now.After(until[kind]) {
				holding = append(holding, kind)
			}
		}
		return holding
	}
}
