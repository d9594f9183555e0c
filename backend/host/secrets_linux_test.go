package host

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// filesOnDiskWith returns the files under root that hold a text and are not on a tmpfs.
func filesOnDiskWith(t *testing.T, root, text string) (found []string) {
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && !isWritableMemory(filepath.Dir(path)) {
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) {
				found = append(found, path)
			}
		}
		return nil
	}))
	return found
}

func TestSecretsStayOffTheDisk(t *testing.T) {
	t.Parallel()
	const secret = "opensesame"
	spec := specOf(`for f in plain/key projected/key one; do test "$(cat $f)" = "$V" || exit 1; done; test "$0" = "$V"`)
	spec.Container.Args, spec.Env = []string{secret}, []backend.EnvVar{{Name: "V", Value: secret}}
	spec.Container.VolumeMounts = []v1.VolumeMount{
		{Name: "plain", MountPath: "/plain"}, {Name: "projected", MountPath: "/projected"}, {Name: "plain", MountPath: "/one", SubPath: "key"},
	}
	pod := spec.Sandbox.Pod
	pod.Spec.Volumes = []v1.Volume{
		{Name: "plain", VolumeSource: v1.VolumeSource{Secret: &v1.SecretVolumeSource{}}},
		{Name: "projected", VolumeSource: v1.VolumeSource{Projected: &v1.ProjectedVolumeSource{Sources: []v1.VolumeProjection{{Secret: &v1.SecretProjection{}}}}}},
	}
	spec.Volumes = map[string]*v1.Volume{"plain": &pod.Spec.Volumes[0], "projected": &pod.Spec.Volumes[1]}
	r := newRig(t, Options{}, spec)
	setVolumes := func() {
		for _, v := range spec.Volumes {
			must(t, r.SetVolume(t.Context(), backend.VolumeSpec{Pod: pod, Volume: v, Files: []backend.File{{Path: "key", Data: []byte(secret), Mode: 0o600}}}))
		}
	}
	setVolumes()
	must(t, r.pods[pod.UID].removeMemoryDir()) // As a reboot does.
	setVolumes()
	r.create()
	if found := filesOnDiskWith(t, r.opts.RootDir, secret); found != nil {
		t.Errorf("the secret is in %v", found)
	}
	memory := r.pods[pod.UID].memoryDir()
	if info, err := os.Stat(memory); err != nil || info.Mode().Perm() != privateDir || !isWritableMemory(memory) {
		t.Fatalf("%q is no private directory in memory: %v", memory, err)
	}

	r.restart(func() {})
	given, err := r.Recall(t.Context(), pod, spec.Key)
	must(t, err)
	file := func(path string) []backend.File { return []backend.File{{Path: path, Data: []byte(secret)}} }
	want := backend.Given{Env: spec.Env, Files: map[int][]backend.File{0: file("key"), 1: file("key"), 2: file(".")}}
	if diff := cmp.Diff(want, given); diff != "" {
		t.Error("what a later agent recalls:", diff)
	}
	_, err = r.StartContainer(t.Context(), spec.Key)
	must(t, err)
	r.awaitExit(0)
	must(t, errors.Join(r.StopSandbox(t.Context(), spec.Sandbox.Key), r.ReleasePod(t.Context(), spec.Key.Pod)))
	if _, err := os.Lstat(memory); err == nil {
		t.Errorf("%s outlived the pod", memory)
	}
}

func TestBytesArriveUnchanged(t *testing.T) {
	t.Parallel()
	const odd = "p\xe4ss\xff"
	long := strings.Repeat(odd, 15_000) // More than a pipe holds.
	spec := specOf(`echo "$V" "$0" "$LONG" "$(pwd)"; exec sleep 600`)
	spec.Container.Args, spec.Container.WorkingDir = []string{odd}, odd
	spec.Env = []backend.EnvVar{{Name: "V", Value: odd}, {Name: "LONG", Value: long}}
	r := newRig(t, Options{}, spec)
	must(t, launchOn(r.Backend, spec))
	eventually(t, "the container prints a line", func() bool { return strings.HasSuffix(r.output(), "\n") })
	if got := r.output(); !strings.HasPrefix(got, odd+" "+odd+" "+long+" /") || !strings.HasSuffix(got, "/"+odd+"\n") {
		t.Errorf("the container got %.40q", got)
	}
	result, err := r.Command(t.Context(), spec.Key, []string{"sh", "-c", `echo "$V" "$0"`, odd}, 0)
	if err != nil || string(result.Output) != odd+" "+odd+"\n" {
		t.Errorf("a command got %q, %v", result.Output, err)
	}
}
