//go:build linux

package cri

import (
	"testing"

	"github.com/keelet/keelet/backend"
)

func TestALocalDeviceIsForeignAndALocalDirectoryIsNot(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.write("root/pods/p/volumes/kubernetes.io~local-volume/directory/file", "")
		r.write("root/pods/p/volumes/kubernetes.io~local-volume/device/file", "")
		r.write("root/plugins/kubernetes.io/local-volume/mounts/device/file", "")
		volumes, err := r.ForeignVolumes(backend.PodRef{UID: "p", Namespace: "default", Name: "p"})
		check(t, err)
		equal(t, "volumes", volumes, []string{"volume device: local devices that must be mounted are not supported"})
	})
}
