package backendtest

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/backend/host"
)

func TestMain(m *testing.M) {
	host.Supervise()
	m.Run()
}

func onHost(f fault) Config {
	return Config{
		Image: "unused", RootEnv: "KEELET_ROOT",
		Setup: func(t *testing.T) func() backend.Backend {
			root, hosts := t.TempDir(), t.TempDir()
			return func() backend.Backend {
				b, err := host.New(host.Options{RootDir: root})
				if err != nil {
					t.Fatal(err)
				}
				return brokenHost{b, hosts, f}
			}
		},
	}
}

// brokenHost runs a real shell, with at most one fault. It is also a HostsSetter.
type brokenHost struct {
	*host.Backend
	hostsDir string
	fault    fault
}

func (b brokenHost) hostsFile(pod backend.PodRef) string {
	return filepath.Join(b.hostsDir, string(pod.UID))
}

func (b brokenHost) CreateContainer(ctx context.Context, spec backend.ContainerSpec) (backend.Container, error) {
	spec.Container = spec.Container.DeepCopy()
	switch b.fault {
	case "drops empty variables":
		spec.Env = slices.DeleteFunc(slices.Clone(spec.Env), func(v backend.EnvVar) bool { return v.Value == "" })
	case "never falls back to the log":
		spec.Container.TerminationMessagePolicy = v1.TerminationMessageReadFile
	case "starts with empty hosts", "gives hosts to every container":
		if spec.Hosts == nil == (b.fault == "gives hosts to every container") {
			spec.Hosts = []byte{}
		}
	}
	if spec.Hosts != nil {
		file := b.hostsFile(spec.Key.Pod)
		if err := os.WriteFile(file, spec.Hosts, 0o644); err != nil {
			return backend.Container{}, err
		}
		spec.Volumes = map[string]*v1.Volume{"hosts": {Name: "hosts", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: file}}}}
		spec.Container.VolumeMounts = []v1.VolumeMount{{Name: "hosts", MountPath: "/etc/hosts"}}
	}
	return b.Backend.CreateContainer(ctx, spec)
}

func (b brokenHost) SetHosts(_ context.Context, pod backend.PodRef, hosts []byte) error {
	flags := os.O_WRONLY | os.O_TRUNC
	switch b.fault {
	case "only pretends to set hosts":
		return nil
	case "leaves a remnant of the old hosts":
		flags = os.O_WRONLY
	}
	file, err := os.OpenFile(b.hostsFile(pod), flags, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	_, err = file.Write(hosts)
	return errors.Join(err, file.Close())
}

func (b brokenHost) SetVolume(ctx context.Context, spec backend.VolumeSpec) error {
	spec.Files = slices.Clone(spec.Files)
	switch {
	case b.fault == "ignores modes":
		for i := range spec.Files {
			spec.Files[i].Mode = 0o644
		}
	case b.fault == "keeps a dropped file" && len(spec.Files) == 1:
		spec.Files = append(spec.Files, backend.File{Path: "dropped", Mode: 0o644})
	}
	return b.Backend.SetVolume(ctx, spec)
}

func (b brokenHost) ReadVolumeFile(ctx context.Context, pod backend.PodRef, volume, path string, limit int64) ([]byte, error) {
	switch {
	case b.fault == "reads beyond the limit":
		limit = 1 << 20
	case b.fault == "follows a symlink out" && path == "link":
		volume, path = "other", "file"
	}
	return b.Backend.ReadVolumeFile(ctx, pod, volume, path, limit)
}

func (b brokenHost) Recall(ctx context.Context, pod *v1.Pod, key backend.ContainerKey) (backend.Given, error) {
	if b.fault == "recalls any attempt" {
		key.Attempt = 0
	}
	given, err := b.Backend.Recall(ctx, pod, key)
	switch b.fault {
	case "forgets the environment":
		given.Env = nil
	case "forgets a sub-path":
		delete(given.Files, 1)
	}
	return given, err
}
