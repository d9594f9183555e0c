package bench

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

// floor is the contestant that makes only the runtime calls which no agent can do
// without. It has no API server, token, status or record.
type floor struct {
	host *lab.Node

	mu    sync.Mutex
	pods  map[string]floorPod
	calls []call
	// removed names the pods whose cgroups are left.
	removed []string
}

type floorPod struct{ sandbox, container string }

func newFloor(ctx context.Context, l *lab.Lab, runtime lab.Runtime) (*floor, error) {
	host, err := addNode(ctx, l, lab.NodeOptions{Runtime: runtime})
	return &floor{host: host, pods: map[string]floorPod{}}, err
}

func (f *floor) name() string    { return floorName }
func (f *floor) node() *lab.Node { return f.host }

func (f *floor) cgroup(pod string) string {
	return filepath.Join(f.host.Cgroup, "kubepods", "besteffort", "pod"+pod)
}

// note records a call that has just ended, and returns the time.
func (f *floor) note(name string, began time.Time) time.Time {
	now := time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, call{name, began, now})
	return now
}

func (f *floor) start(ctx context.Context, name string) (time.Time, error) {
	namespaces := &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER}
	config := &cri.PodSandboxConfig{
		Metadata:     &cri.PodSandboxMetadata{Name: name, Namespace: floorName, Uid: name},
		Hostname:     name,
		LogDirectory: filepath.Join(f.host.LogDir, name),
		Linux: &cri.LinuxPodSandboxConfig{
			CgroupParent: f.cgroup(name),
			SecurityContext: &cri.LinuxSandboxSecurityContext{
				NamespaceOptions: namespaces,
				Seccomp:          &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault},
			},
		},
	}
	if err := os.MkdirAll(config.LogDirectory, 0o755); err != nil {
		return time.Time{}, err
	}
	at := time.Now()
	sandbox, err := f.host.CRI.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{Config: config})
	if err != nil {
		return time.Time{}, err
	}
	at = f.note("run sandbox", at)
	container, err := f.host.CRI.CreateContainer(ctx, &cri.CreateContainerRequest{
		PodSandboxId: sandbox.PodSandboxId, SandboxConfig: config,
		Config: &cri.ContainerConfig{
			Metadata: &cri.ContainerMetadata{Name: "app"},
			Image:    &cri.ImageSpec{Image: lab.BusyboxImage},
			Command:  workload(),
			LogPath:  "0.log",
			Mounts:   []*cri.Mount{{HostPath: hostDir(f.host), ContainerPath: hostMount}},
			Linux:    &cri.LinuxContainerConfig{SecurityContext: &cri.LinuxContainerSecurityContext{NamespaceOptions: namespaces}},
		},
	})
	if err != nil {
		return time.Time{}, err
	}
	at = f.note("create", at)
	f.mu.Lock()
	f.pods[name] = floorPod{sandbox.PodSandboxId, container.ContainerId}
	f.mu.Unlock()
	_, err = f.host.CRI.StartContainer(ctx, &cri.StartContainerRequest{ContainerId: container.ContainerId})
	return f.note("start", at), err
}

func (f *floor) remove(ctx context.Context, name string) (time.Time, error) {
	f.mu.Lock()
	pod := f.pods[name]
	f.removed = append(f.removed, name)
	f.mu.Unlock()
	at := time.Now()
	if _, err := f.host.CRI.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: pod.container, Timeout: 30}); err != nil {
		return time.Time{}, err
	}
	at = f.note("stop", at)
	if _, err := f.host.CRI.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: pod.sandbox}); err != nil {
		return time.Time{}, err
	}
	at = f.note("stop sandbox", at)
	// As with the agents, the pod has gone now, and its sandbox is removed beside any others' stops.
	_, err := f.host.CRI.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: pod.sandbox})
	f.note("remove sandbox", at)
	return at, err
}

// settle removes the cgroups that the runtime leaves. The kubelet's cAdvisor would watch each of them.
func (f *floor) settle(context.Context) (err error) {
	for _, name := range f.removed {
		err = errors.Join(err, lab.RemoveCgroup(f.cgroup(name)))
	}
	f.removed = nil
	return err
}
