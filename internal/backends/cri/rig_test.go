//go:build linux

package cri

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/testing/protocmp"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/volume"
	"github.com/keelet/keelet/internal/testing/cgrouptest"
)

func TestMain(m *testing.M) {
	cgrouptest.AllowPlainFiles()
	goleak.VerifyTestMain(m)
}

// rig is a backend on a fake runtime and a machine made of plain files.
type rig struct {
	*Backend
	t    *testing.T
	fake *fakeRuntime
	dir  string
	fakeMounter
}

// fakeMounter mounts nothing.
type fakeMounter struct {
	// tmpfs holds the size of each that would have been mounted, by volume name.
	tmpfs map[string]int64
	// hang, if it is set, holds up each tmpfs until it is closed, and then fails it.
	hang chan struct{}
}

func (f *fakeMounter) MountMemory(dir string, size int64) error {
	if f.hang != nil {
		<-f.hang
		return context.Canceled
	}
	f.tmpfs[filepath.Base(dir)] = size
	return nil
}

func (f *fakeMounter) MountUnswappable(dir string, size int64) error { return f.MountMemory(dir, size) }
func (*fakeMounter) MountHugePages(string, int64) error              { return errors.ErrUnsupported }
func (*fakeMounter) Share(string) error                              { return nil }

func (*fakeMounter) BindSubPath(dir, sub, _ string) error {
	_, err := volume.SubPath(dir, sub)
	return err
}

// inBubble runs a test with a rig on the fake clock.
func inBubble(t *testing.T, opts Options, test func(t *testing.T, r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, opts)) })
}

func newRig(t *testing.T, opts Options) *rig {
	t.Helper()
	r := &rig{t: t, fake: newFakeRuntime(), dir: t.TempDir(), fakeMounter: fakeMounter{tmpfs: map[string]int64{}}}
	t.Cleanup(r.fake.stop)
	r.write("sys/fs/cgroup/cgroup.controllers", "cpu memory pids hugetlb")
	r.write("sys/fs/cgroup/init.scope/memory.swap.max", "max")
	r.write("sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", "0")
	r.write("proc/meminfo", "MemTotal:        1024000 kB\n")
	r.Backend = r.open(opts)
	return r
}

// open returns another backend on the same machine and runtime.
func (r *rig) open(opts Options) *Backend {
	r.t.Helper()
	m := inspectMachine(r.dir)
	m.dial = r.fake.dial
	m.cgroups.Make = cgrouptest.Make
	m.mounter = &r.fakeMounter
	if opts.RootDir = r.path("root" + opts.Owner); opts.Owner == "" {
		opts.LogDir, opts.LogLinkDir = r.path("logs"), r.path("links")
	}
	b, err := open(opts, m)
	check(r.t, err)
	r.t.Cleanup(func() { check(r.t, b.Close()) })
	return b
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) write(name, text string) {
	r.t.Helper()
	check(r.t, os.MkdirAll(filepath.Dir(r.path(name)), 0o755))
	check(r.t, os.WriteFile(r.path(name), []byte(text), 0o644))
}

func (r *rig) read(name string) string {
	r.t.Helper()
	text, err := os.ReadFile(r.path(name))
	check(r.t, err)
	return string(text)
}

// create does all that comes before the start of the pod's first container.
func (r *rig) create(pod *v1.Pod) (*fakeContainer, error) {
	r.t.Helper()
	c, err := createFirst(r.t, r.Backend, pod, backend.Image{ID: "sha256:busybox", UID: new(int64)})
	var created *fakeContainer
	r.fake.change(func() { created = r.fake.containers[strings.TrimPrefix(c.ID, "containerd://")] })
	return created, err
}

func (r *rig) run(pod *v1.Pod) *fakeContainer {
	r.t.Helper()
	c, err := r.create(pod)
	check(r.t, err)
	_, err = r.StartContainer(r.t.Context(), firstKey(pod))
	check(r.t, err)
	return c
}

func createFirst(t testing.TB, b *Backend, pod *v1.Pod, image backend.Image) (backend.Container, error) {
	t.Helper()
	for _, v := range pod.Spec.Volumes {
		spec := backend.VolumeSpec{Pod: pod, Volume: &v}
		if v.ConfigMap != nil || v.Secret != nil || v.Projected != nil || v.DownwardAPI != nil {
			spec.Files = []backend.File{{Path: "key", Data: []byte("value"), Mode: 0o400}}
		}
		if err := b.SetVolume(t.Context(), spec); err != nil {
			return backend.Container{}, err
		}
	}
	if _, err := b.RunSandbox(t.Context(), sandboxSpec(pod)); err != nil {
		return backend.Container{}, err
	}
	spec := containerSpec(pod)
	spec.Image = image
	return b.CreateContainer(t.Context(), spec)
}

// podOf returns the pod default/web, with a spec in YAML. Its first container is "app".
func podOf(t testing.TB, spec string) *v1.Pod {
	t.Helper()
	pod := &v1.Pod{}
	pod.Namespace, pod.Name, pod.UID = "default", "web", "1234-abcd"
	check(t, yaml.UnmarshalStrict([]byte(spec), &pod.Spec))
	if len(pod.Spec.Containers) == 0 {
		pod.Spec.Containers = make([]v1.Container, 1)
	}
	c := &pod.Spec.Containers[0]
	c.Name, c.Image, c.TerminationMessagePath = "app", "busybox", "/dev/termination-log"
	return pod
}

func sandboxSpec(pod *v1.Pod) backend.SandboxSpec {
	return backend.SandboxSpec{Key: backend.SandboxKey{Pod: backend.RefOf(pod)}, Pod: pod, Origin: "api"}
}

func firstKey(pod *v1.Pod) backend.ContainerKey {
	return backend.ContainerKey{Pod: backend.RefOf(pod), Name: "app"}
}

func containerSpec(pod *v1.Pod) backend.ContainerSpec {
	c := &pod.Spec.Containers[0]
	spec := backend.ContainerSpec{
		Key: firstKey(pod), Sandbox: sandboxSpec(pod), Container: c, Hash: backend.Hash(c),
		Image: backend.Image{ID: "sha256:busybox", UID: new(int64)}, Hosts: []byte("127.0.0.1 localhost\n"), Volumes: map[string]*v1.Volume{},
	}
	for _, v := range pod.Spec.Volumes {
		spec.Volumes[v.Name] = &v
	}
	return spec
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// fails checks an error's class, and that its text has each of the phrases.
func fails(t *testing.T, err error, class backend.Class, phrases ...string) {
	t.Helper()
	if !hasClass(err, class) {
		t.Fatalf("got %v (%q), want an error of class %q", err, backend.ClassOf(err), class)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("error %q does not say %q", err, phrase)
		}
	}
}
