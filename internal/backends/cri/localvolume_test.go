//go:build linux

package cri

import (
	"os"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
)

func TestFSGroupLeavesALocalVolumeInUseAlone(t *testing.T) {
	b := &Backend{opts: Options{RootDir: t.TempDir()}}
	changes := func(uid types.UID, path string) bool {
		check(t, os.Chmod(path, 0o700))
		pod := &v1.Pod{Spec: v1.PodSpec{SecurityContext: &v1.PodSecurityContext{FSGroup: new(int64(os.Getgid()))}}}
		pod.UID = uid
		source := v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: path}}
		check(t, b.setHostPath(t.Context(), backend.VolumeSpec{Pod: pod, Volume: &v1.Volume{Name: "data", VolumeSource: source}, Local: true}))
		info, err := os.Stat(path)
		check(t, err)
		return info.Mode().Perm() != 0o700
	}
	shared, adopted := t.TempDir(), t.TempDir()
	check(t, os.MkdirAll(b.podDir("kubelets", volumesDir, pluginLocal, "pv"), 0o750))
	equal(t, "changed by the first pod, a second, a kubelet's, and one on another volume",
		[]bool{changes("first", shared), changes("second", shared), changes("kubelets", adopted), changes("other", t.TempDir())},
		[]bool{true, false, false, true})
}

func TestALocalVolumeIsMeasuredAsItsFileSystem(t *testing.T) {
	b, path := &Backend{opts: Options{RootDir: t.TempDir()}}, t.TempDir()
	pod := &v1.Pod{}
	pod.UID = "p"
	source := v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: path}}
	check(t, b.setHostPath(t.Context(), backend.VolumeSpec{Pod: pod, Volume: &v1.Volume{Name: "data", VolumeSource: source}, Local: true}))
	check(t, b.setHostPath(t.Context(), backend.VolumeSpec{Pod: pod, Volume: &v1.Volume{Name: "plain", VolumeSource: source}}))
	b.life, b.counts = t.Context(), newFileCounts(b.opts)
	pods := []backend.PodStats{{Ref: backend.RefOf(pod)}}
	(&metering{Backend: b}).addFiles(t.Context(), pods, []podFiles{{}})
	measured := pods[0].Volumes
	if len(measured) != 1 || measured[0].Name != "data" || measured[0].Capacity != measureFilesystem(path).Capacity {
		t.Errorf("measured %+v", measured)
	}
}
