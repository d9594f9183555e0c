//go:build linux

package poddir

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
)

func TestFSGroupLeavesALocalVolumeInUseAlone(t *testing.T) {
	tree := New(Config{RootDir: t.TempDir()})
	changes := func(uid types.UID, path string) bool {
		check(t, os.Chmod(path, 0o700))
		pod := &v1.Pod{Spec: v1.PodSpec{SecurityContext: &v1.PodSecurityContext{FSGroup: new(int64(os.Getgid()))}}}
		pod.UID = uid
		source := v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: path}}
		check(t, tree.SetVolume(t.Context(), backend.VolumeSpec{Pod: pod, Volume: &v1.Volume{Name: "data", VolumeSource: source}, Local: true}))
		info, err := os.Stat(path)
		check(t, err)
		return info.Mode().Perm() != 0o700
	}
	shared := t.TempDir()
	equal(t, "changed by the first pod, a second, and one on another volume",
		[]bool{changes("first", shared), changes("second", shared), changes("other", t.TempDir())},
		[]bool{true, false, true})
}

func TestNoSubPathIsMadeInAnUnwritableVolume(t *testing.T) {
	dir := t.TempDir()
	_, err := New(Config{RootDir: t.TempDir()}).PrepareMount(backend.ContainerSpec{
		Container: &v1.Container{VolumeMounts: []v1.VolumeMount{{Name: "data", SubPath: "made/here"}}},
		Volumes:   map[string]*v1.Volume{"data": {Name: "data", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: dir}}}},
		External:  map[string]backend.ExternalVolume{"data": {Unwritable: true}},
	}, 0)
	equal(t, "the error", fmt.Sprint(err), `subPath "made/here" is not in the volume, which is read-only`)
	made, err := os.ReadDir(dir)
	check(t, err)
	equal(t, "files made", len(made), 0)
}

func TestADriversVolumeOutlastsItsPodsRelease(t *testing.T) {
	tree := New(Config{RootDir: t.TempDir()})
	data, scratch := tree.path("p", volumesDir, "kubernetes.io~csi", "pv", "mount", "data"), tree.path("p", volumesDir, pluginEmptyDir, "scratch", "file")
	check(t, errors.Join(ensureFile(data, 0o644), ensureFile(scratch, 0o644), tree.Release("p")))
	equal(t, "the data and the emptyDir are left", []bool{exists(data), exists(scratch)}, []bool{true, false})
	if err := tree.Remove("p"); err == nil || !exists(data) {
		t.Fatalf("the pod's directory was removed with a driver's volume: %v", err)
	}
	check(t, errors.Join(os.RemoveAll(tree.path("p", volumesDir, "kubernetes.io~csi", "pv")), tree.Remove("p")))
	equal(t, "the directory is left", exists(tree.Dir("p")), false)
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
