package plugins_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
	"github.com/keelet/keelet/internal/core/plugins"
)

const gpu v1.ResourceName = "example.com/gpu"

// list makes a device of each word. One that ends in "!" is unhealthy.
func list(endpoint uint64, words string) placement.Pool {
	pool := placement.Pool{Endpoint: endpoint}
	for word := range strings.FieldsSeq(words) {
		id, unhealthy := strings.CutSuffix(word, "!")
		pool.Offers = append(pool.Offers, placement.Offer{Device: placement.Device{ID: id}, Healthy: !unhealthy})
	}
	return pool
}

func expectDevices(t *testing.T, d *plugins.DevicePlugins, now time.Duration, want string) {
	t.Helper()
	all := d.At(at(now))
	count := all.Counts[gpu]
	got := fmt.Sprintf("#%d %d/%d", all.Inventory.Pools[gpu].Endpoint, count.Allocatable, count.Capacity)
	if healthy, stored := all.Healthy[gpu]; stored {
		got += fmt.Sprint(" ", healthy)
	}
	if count.Keep {
		got += " keep"
	}
	if all.Until != lifecycle.Instant(0) {
		got += fmt.Sprint(" until ", all.Until.Sub(at(0)))
	}
	if got != want {
		t.Errorf("after %s the devices are %q, want %q", now, got, want)
	}
}

func TestDevicesOutlastTheirPluginForFiveMinutes(t *testing.T) {
	d := plugins.NewDevicePlugins(at(0), nil, false)
	d.Listed(gpu, list(1, "a b! c a! d"))
	expectDevices(t, d, 0, "#1 2/4 [c d]")
	d.Lost(at(time.Minute), gpu, 1)
	d.Lost(at(2*time.Minute), gpu, 1)
	expectDevices(t, d, 2*time.Minute, "#0 0/4 [] until 6m0s")
	expectDevices(t, d, 6*time.Minute, "#0 0/0")
	d.Listed(gpu, list(2, ""))
	expectDevices(t, d, 7*time.Minute, "#2 0/0 []")
}

func TestTheNewestConnectionCounts(t *testing.T) {
	d := plugins.NewDevicePlugins(at(0), nil, false)
	d.Listed(gpu, list(2, "new"))
	d.Listed(gpu, list(1, "old"))
	d.Lost(at(0), gpu, 3)
	expectDevices(t, d, 0, "#2 1/1 [new]")
	d.Lost(at(0), gpu, 2)
	expectDevices(t, d, 0, "#1 1/1 [old]")
}

func TestTheNodeKeepsItsCountsWhilePluginsRegisterAgain(t *testing.T) {
	d := plugins.NewDevicePlugins(at(0), []v1.ResourceName{gpu}, false)
	expectDevices(t, d, 0, "#0 0/0 [] keep until 10s")
	expectDevices(t, d, 10*time.Second, "#0 0/0 [] until 5m0s")
	d = plugins.NewDevicePlugins(at(0), []v1.ResourceName{gpu}, false)
	d.Listed(gpu, list(1, "a"))
	expectDevices(t, d, time.Second, "#1 1/1 [a]")
}

func TestALostCheckpointMakesEveryResourceWaitAWhile(t *testing.T) {
	d := plugins.NewDevicePlugins(at(0), nil, true)
	if first := d.At(at(0)); !first.Inventory.Manages(gpu) || first.Until != at(10*time.Second) || d.At(first.Until).Inventory.Manages(gpu) {
		t.Errorf("at first %+v, and then %+v", first, d.At(first.Until))
	}
}

func TestCountsInTheNode(t *testing.T) {
	for _, c := range []struct {
		count plugins.DeviceCount
		shown bool
		want  string
	}{
		{plugins.DeviceCount{Capacity: 3, Allocatable: 2}, false, "2/3"},
		{plugins.DeviceCount{Capacity: 3, Allocatable: 2}, true, "2/3"},
		{plugins.DeviceCount{Keep: true}, true, "7/8"},
		{plugins.DeviceCount{Keep: true}, false, "absent"},
		{plugins.DeviceCount{}, true, "0/0"},
		{plugins.DeviceCount{}, false, "absent"},
	} {
		status, before := v1.NodeStatus{Capacity: v1.ResourceList{}, Allocatable: v1.ResourceList{}}, v1.ResourceList{}
		if c.shown {
			status.Capacity[gpu], before[gpu] = resource.MustParse("8"), resource.MustParse("7")
		}
		plugins.DeviceCounts{gpu: c.count}.ApplyTo(&status, before)
		got := "absent"
		if capacity, shown := status.Capacity[gpu]; shown {
			got = fmt.Sprintf("%s/%s", new(status.Allocatable[gpu]), &capacity)
		}
		if got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
