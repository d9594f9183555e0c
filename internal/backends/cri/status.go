package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/sys/crilog"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// sandboxFacts and containerFacts are what a listing and a status share.
type (
	sandboxFacts interface {
		GetId() string
		GetMetadata() *runtimeapi.PodSandboxMetadata
		GetState() runtimeapi.PodSandboxState
		GetCreatedAt() int64
		GetAnnotations() map[string]string
		GetRuntimeHandler() string
	}
	containerFacts interface {
		GetState() runtimeapi.ContainerState
		GetAnnotations() map[string]string
	}
)

func sandboxOf(s sandboxFacts) backend.Sandbox {
	return backend.Sandbox{
		Attempt:   s.GetMetadata().GetAttempt(),
		ID:        s.GetId(),
		Ready:     s.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY,
		Origin:    s.GetAnnotations()[annotationSource],
		Handler:   s.GetRuntimeHandler(),
		CreatedAt: timeOf(s.GetCreatedAt()),
	}
}

func detailedSandbox(status *runtimeapi.PodSandboxStatus) backend.Sandbox {
	sandbox := sandboxOf(status)
	// A sandbox that has lost its address is of no more use, and the kubelet replaces it too.
	if !onHostNetwork(status) && status.Network != nil && status.Network.Ip == "" {
		sandbox.Ready = false
	}
	// CRI-O goes on naming the address of a stopped sandbox, which may be another's by now.
	if sandbox.Ready && !onHostNetwork(status) && status.Network.GetIp() != "" {
		sandbox.IPs = []string{status.Network.Ip}
		for _, ip := range status.Network.AdditionalIps {
			sandbox.IPs = append(sandbox.IPs, ip.Ip)
		}
	}
	return sandbox
}

func onHostNetwork(status *runtimeapi.PodSandboxStatus) bool {
	return status.GetLinux().GetNamespaces().GetOptions().GetNetwork() == runtimeapi.NamespaceMode_NODE
}

func (b *Backend) sandboxStatus(ctx context.Context, o object) (backend.Sandbox, error) {
	reply, err := b.runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: o.id})
	if err != nil {
		return backend.Sandbox{}, b.forgetIfAbsent(o, err)
	}
	if reply.Status == nil {
		return backend.Sandbox{}, backend.Errorf(backend.ErrRetry, "the runtime gave no status for sandbox %s", o.id)
	}
	return detailedSandbox(reply.Status), nil
}

func (b *Backend) containerStatus(ctx context.Context, o object) (backend.Container, error) {
	reply, err := b.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: o.id})
	if err != nil {
		return backend.Container{}, b.forgetIfAbsent(o, err)
	}
	if reply.Status == nil {
		return backend.Container{}, backend.Errorf(backend.ErrRetry, "the runtime gave no status for container %s", o.id)
	}
	return b.detailedContainer(o, reply.Status), nil
}

func (b *Backend) forgetIfAbsent(o object, err error) error {
	if hasClass(err, backend.ErrAbsent) {
		b.index.forget(o.key)
	}
	return err
}

// trackContainer starts or stops the rotation of a container's log, as its state requires, and
// returns its summary. Every report of a container passes through here.
func (b *Backend) trackContainer(o object, c containerFacts) backend.Container {
	container := summarize(b.discovered.Load(), o, c)
	// containerd forgets a start if it dies, or the disk is full, before it has recorded that.
	if container.State == backend.Created && b.missed.of(o.id) != nil {
		container.State = backend.Exited
	}
	if container.State == backend.Running {
		b.rotator.Track(o.id, func() string { return b.logs.File(o.containerKey()) })
	}
	if container.State == backend.Exited {
		b.rotator.Drop(o.id)
	}
	return container
}

// summarize returns what a listing shows of a container.
func summarize(p *runtimeInfo, o object, c containerFacts) backend.Container {
	container := backend.Container{
		Name:    o.name,
		Attempt: o.attempt,
		Sandbox: o.sandbox,
		ID:      p.containerID(o.id),
		State:   backend.Unknown,
		Hash:    c.GetAnnotations()[annotationHash],
	}
	grace := cmp.Or(c.GetAnnotations()[annotationDeletionGrace], c.GetAnnotations()[annotationGrace])
	if seconds, err := strconv.ParseInt(grace, 10, 64); err == nil {
		container.Grace = podspec.Seconds(seconds)
	}
	switch c.GetState() {
	case runtimeapi.ContainerState_CONTAINER_CREATED:
		container.State = backend.Created
	case runtimeapi.ContainerState_CONTAINER_RUNNING:
		container.State = backend.Running
	case runtimeapi.ContainerState_CONTAINER_EXITED:
		container.State = backend.Exited
	}
	return container
}

func (b *Backend) detailedContainer(o object, status *runtimeapi.ContainerStatus) backend.Container {
	c := b.trackContainer(o, status)
	c.Image, c.ImageID = status.Image.GetImage(), status.ImageRef
	c.StartedAt, c.PreStop = timeOf(status.StartedAt), preStopOf(status.Annotations)
	if user := status.User.GetLinux(); user != nil {
		c.User = &v1.ContainerUser{Linux: &v1.LinuxContainerUser{UID: user.Uid, GID: user.Gid, SupplementalGroups: user.SupplementalGroups}}
	}
	if c.State == backend.Exited {
		c.Exit = b.exitOf(o.id, status)
		own, err := b.terminationMessage(o, status, c.Exit.Code)
		if err != nil {
			c.Exit.MessageUnread = true
			own = "The termination message could not be read yet: " + err.Error()
		}
		own = strings.ToValidUTF8(own, "\uFFFD")
		if own != "" && c.Exit.Message != "" {
			c.Exit.Message += ": " + own
		} else {
			c.Exit.Message += own
		}
	}
	return c
}

const messageTimeout = 2 * time.Second

func (b *Backend) terminationMessage(o object, status *runtimeapi.ContainerStatus, code int32) (string, error) {
	// The mount says where the file is, because the kubelet names its own at random.
	// It is the last one at its path; a volume may have been mounted there too.
	var file string
	if inContainer := status.Annotations[annotationMessagePath]; inContainer != "" {
		for _, mount := range status.Mounts {
			if path.Clean(mount.ContainerPath) == path.Join("/", inContainer) && poddir.IsMessageFile(mount.HostPath, o.name) {
				file = mount.HostPath
			}
		}
	}
	var log string
	if code != 0 && status.Annotations[annotationMessagePolicy] == string(v1.TerminationMessageFallbackToLogsOnError) {
		log = b.logs.File(o.containerKey())
	}
	// Events and stats pass through here, so a read that hangs is left behind. It keeps
	// the lock, and so is not begun again.
	ctx, cancel := context.WithTimeout(b.lifetime, messageTimeout)
	defer cancel()
	unlock, err := b.locks.Lock(ctx, key{name: "/" + o.id})
	if err != nil {
		return "", err
	}
	return wait.OrAbandon(ctx, func() (string, error) {
		defer unlock()
		return crilog.TerminationMessage(b.lifetime, file, log)
	})
}

// neverRan reports whether containerd gave up a start because its caller or the sandbox
// had gone, before it told the task to run the command. It says so only in words, and the
// first of them name the step. After "failed to start containerd task" the command may have run.
func neverRan(status *runtimeapi.ContainerStatus) bool {
	if status.Reason != "StartError" || status.StartedAt != 0 {
		return false
	}
	if strings.HasPrefix(status.Message, "sandbox container ") && strings.HasSuffix(status.Message, " is not running") {
		return true
	}
	earlySteps := []string{"failed to create containerd task", "failed to wait for containerd task", "failed to update container IO owner", "NRI container start failed"}
	message := strings.TrimSuffix(status.Message, ": unknown")
	// containerd kills the program that starts the shim when the call ends.
	shimKilled := strings.Contains(message, "failed to start shim") && strings.HasSuffix(message, ": signal: killed")
	return slices.ContainsFunc(earlySteps, func(step string) bool { return strings.HasPrefix(message, step) }) &&
		(shimKilled || namesInterruption(message))
}

func namesInterruption(message string) bool {
	causes := []string{": context canceled", ": context deadline exceeded", ": ttrpc: closed", "= context canceled", "= context deadline exceeded"}
	return slices.ContainsFunc(causes, func(cause string) bool { return strings.HasSuffix(strings.TrimSuffix(message, ": unknown"), cause) })
}

// preStopOf reads back the hook that keelet or the kubelet stored. One that cannot be
// decoded is left out, since the container must stop all the same.
func preStopOf(annotations map[string]string) *v1.LifecycleHandler {
	stored, ok := annotations[annotationPreStop]
	if !ok {
		return nil
	}
	c := v1.Container{Lifecycle: &v1.Lifecycle{}}
	if json.Unmarshal([]byte(stored), &c.Lifecycle.PreStop) != nil {
		return nil
	}
	_ = json.Unmarshal([]byte(annotations[annotationPorts]), &c.Ports) // Only a named port needs them.
	return podspec.PreStop(&c)
}

func timeOf(nanoseconds int64) time.Time {
	if nanoseconds <= 0 {
		return time.Time{}
	}
	return time.Unix(0, nanoseconds)
}
