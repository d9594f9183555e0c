//go:build linux

package cri

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestForeignDevicesAreThoseOfTheCheckpoint(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		const usual, own = "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint", "root/device-plugins/kubelet_internal_checkpoint"
		equal(t, "without one", r.ForeignDevices(), nil)
		r.write(usual, `{"Data":{"RegisteredDevices":{"vendor.test/gpu":["0"],"vendor.test/all-broken":[]}}}`)
		r.write(own, `{"Data":{"RegisteredDevices":{"vendor.test/gpu":["0"],"other.test/nic":["a"]}}}`)
		equal(t, "with two", r.ForeignDevices(), []v1.ResourceName{"other.test/nic", "vendor.test/all-broken", "vendor.test/gpu"})
		r.write(usual, "{")
		equal(t, "with one damaged", r.ForeignDevices(), []v1.ResourceName{"other.test/nic", "vendor.test/gpu"})
	})
}
