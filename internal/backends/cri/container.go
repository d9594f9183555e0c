package cri

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// CreateContainer implements [backend.Backend].
func (b *Backend) CreateContainer(ctx context.Context, spec backend.ContainerSpec) (backend.Container, error) {
	if err := poddir.CheckNames(spec.Key.Pod, spec.Key.Name); err != nil {
		return backend.Container{}, err
	}
	k := containerKey(spec.Key)
	c, err := exclusively(ctx, b, k, containerLinger, func(ctx context.Context) (backend.Container, error) {
		return ensure(ctx, b, k, func() (backend.Container, error) { return b.createContainer(ctx, spec) }, b.containerStatus)
	})
	return c, withReason(err, reasonCreate)
}

// maxRequest is what containerd accepts. A request is measured before it is encoded, since
// a small spec can make one of any size.
const maxRequest = 16 << 20

func (b *Backend) createContainer(ctx context.Context, spec backend.ContainerSpec) (backend.Container, error) {
	p, err := b.discover(ctx)
	if err != nil {
		return backend.Container{}, err
	}
	sandbox, err := b.find(ctx, sandboxKey(spec.Sandbox.Key))
	if err != nil {
		return backend.Container{}, err
	}
	users, err := b.userNamespace(spec.Sandbox.Pod)
	if err != nil {
		return backend.Container{}, retryable(err)
	}
	config, err := b.prepareContainer(ctx, spec, users)
	if err != nil {
		return backend.Container{}, withReason(retryable(err), reasonConfig)
	}
	request := &runtimeapi.CreateContainerRequest{PodSandboxId: sandbox.id, Config: config, SandboxConfig: b.sandboxConfig(p, spec.Sandbox, users)}
	if proto.Size(request) > maxRequest {
		return backend.Container{}, backend.Errorf(backend.ErrRetry,
			"over the limit of %d MiB for a container's description, in which each mount of an image volume repeats the pod's annotations",
			maxRequest>>20).WithReason(reasonConfig)
	}
	reply, err := b.runtime.CreateContainer(ctx, request)
	if err != nil {
		return backend.Container{}, b.explainCreate(ctx, sandbox, config.Image, err)
	}
	o := object{key: containerKey(spec.Key), id: reply.ContainerId, ref: spec.Key.Pod, sandbox: sandbox.attempt}
	b.index.put(o)
	return b.trackContainer(o, &runtimeapi.Container{State: runtimeapi.ContainerState_CONTAINER_CREATED, Annotations: config.Annotations}), nil
}

// explainCreate makes a refusal ErrAbsent exactly if the sandbox or the image
// has gone. A runtime's own NotFound is no guide: it has other causes, and is not always used.
func (b *Backend) explainCreate(ctx context.Context, sandbox object, image *runtimeapi.ImageSpec, refusal error) error {
	if !isRefusal(refusal) || hasClass(refusal, backend.ErrUnknown) {
		return refusal
	}
	status, err := b.sandboxStatus(ctx, sandbox)
	hasStopped := err == nil && !status.Ready
	if hasStopped || hasClass(err, backend.ErrAbsent) {
		return withClass(backend.ErrAbsent, refusal)
	}
	if _, err := b.imageStatus(ctx, image); hasClass(err, backend.ErrAbsent) {
		return withClass(backend.ErrAbsent, refusal)
	}
	if hasClass(refusal, backend.ErrAbsent) {
		return withClass(backend.ErrRetry, refusal)
	}
	return refusal
}

// prepareContainer makes a container's files and mounts, and returns its configuration.
func (b *Backend) prepareContainer(ctx context.Context, spec backend.ContainerSpec, users *runtimeapi.UserNamespace) (*runtimeapi.ContainerConfig, error) {
	c, k := spec.Container, containerKey(spec.Key)
	if err := checkText(c); err != nil {
		return nil, err
	}
	if err := b.requireCDI(ctx, spec.Assigned); err != nil {
		return nil, err
	}
	security, err := b.containerSecurity(spec, users)
	if err != nil {
		return nil, err
	}
	if spec.Target != nil && security.NamespaceOptions.Pid == runtimeapi.NamespaceMode_CONTAINER {
		target, err := b.find(ctx, containerKey(*spec.Target))
		if err != nil {
			return nil, withClass(backend.ErrRetry, err)
		}
		security.NamespaceOptions.Pid, security.NamespaceOptions.TargetId = runtimeapi.NamespaceMode_TARGET, target.id
	}
	config := &runtimeapi.ContainerConfig{
		Metadata:    &runtimeapi.ContainerMetadata{Name: k.name, Attempt: k.attempt},
		Image:       &runtimeapi.ImageSpec{Image: cmp.Or(spec.Image.ID, c.Image), UserSpecifiedImage: c.Image},
		Command:     c.Command,
		Args:        c.Args,
		WorkingDir:  c.WorkingDir,
		Labels:      b.labels(spec.Key.Pod, map[string]string{labelContainerName: k.name}),
		Annotations: containerAnnotations(spec),
		LogPath:     poddir.LogName(spec.Key),
		Stdin:       c.Stdin,
		StdinOnce:   c.StdinOnce,
		Tty:         c.TTY,
		Linux:       &runtimeapi.LinuxContainerConfig{Resources: b.containerResources(spec.Sandbox.Pod, c, spec.Sandbox.Pinned), SecurityContext: security},
	}
	for _, v := range spec.Env {
		config.Envs = append(config.Envs, &runtimeapi.KeyValue{Key: v.Name, Value: []byte(v.Value)})
	}
	if c.Lifecycle != nil && c.Lifecycle.StopSignal != nil {
		if config.StopSignal, err = stopSignal(*c.Lifecycle.StopSignal); err != nil {
			return nil, err
		}
	}
	if config.Devices, err = devices(spec); err != nil {
		return nil, err
	}
	if config.Mounts, err = b.prepareMounts(ctx, spec); err != nil {
		return nil, err
	}
	addAssigned(config, spec.Assigned)
	for _, mount := range config.Mounts {
		mount.UidMappings, mount.GidMappings = users.Uids, users.Gids
	}
	return config, b.logs.CreateContainerDir(spec.Key)
}

// checkText refuses what CRI has no way to carry. A variable can bring any bytes into a command.
func checkText(c *v1.Container) error {
	if slices.ContainsFunc(slices.Concat(c.Command, c.Args), func(word string) bool { return !utf8.ValidString(word) }) {
		return backend.Errorf(backend.ErrRetry, "command or args holds a variable that is not UTF-8, and a runtime takes only text there")
	}
	return nil
}

// StartContainer implements [backend.Backend].
func (b *Backend) StartContainer(ctx context.Context, key backend.ContainerKey) (backend.Container, error) {
	k := containerKey(key)
	c, err := exclusively(ctx, b, k, containerLinger, func(ctx context.Context) (c backend.Container, err error) {
		o, err := b.find(ctx, k)
		if err != nil {
			return c, err
		}
		// The link comes first, because nothing would make it after a crash that follows the start.
		if err := b.logs.Link(o.containerKey(), o.id); err != nil {
			b.opts.Log.Warn("cannot link a container's log", "pod", o.ref, "container", o.name, "error", err)
		}
		err = b.retryWhileInProgress(ctx, func() (err error) {
			c, err = b.startContainer(ctx, o)
			return err
		})
		return c, err
	})
	return c, withReason(err, reasonRun)
}

// startContainer relies on the runtime to refuse a second start.
func (b *Backend) startContainer(ctx context.Context, o object) (backend.Container, error) {
	if b.missed.of(o.id) != nil {
		return b.containerStatus(ctx, o) // It has run, though containerd may take it for new.
	}
	_, startErr := b.runtime.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: o.id})
	if startErr != nil && !isRefusal(startErr) {
		return backend.Container{}, startErr
	}
	b.noteFailedStart(o.id, startErr)
	c, err := b.containerStatus(ctx, o)
	switch {
	case err == nil && (c.State == backend.Running || c.State == backend.Exited):
		return c, nil
	case startErr == nil && err == nil:
		return backend.Container{}, backend.Errorf(backend.ErrUnknown, "the container was started, but the runtime reports it as %s", c.State)
	case startErr == nil:
		return backend.Container{}, withClass(backend.ErrUnknown, err)
	case hasClass(err, backend.ErrAbsent) && (hasClass(startErr, backend.ErrAbsent) || hasClass(startErr, backend.ErrUnknown)):
		return backend.Container{}, withClass(backend.ClassOf(startErr), startErr)
	case hasClass(err, backend.ErrAbsent):
		// CRI-O removes a container that it could not start.
		c = b.trackContainer(o, &runtimeapi.Container{State: runtimeapi.ContainerState_CONTAINER_EXITED})
		c.Exit = &backend.Exit{Code: 128, Reason: "StartError", Message: startErr.Error(), FinishedAt: time.Now()}
		return c, nil
	case err != nil || c.State == backend.Unknown:
		return backend.Container{}, withClass(backend.ErrUnknown, startErr)
	case hasClass(startErr, backend.ErrAbsent): // Not the container, which is still there.
		return backend.Container{}, withClass(backend.ErrRetry, startErr)
	}
	return backend.Container{}, startErr
}

// RemoveContainer implements [backend.Backend].
func (b *Backend) RemoveContainer(ctx context.Context, key backend.ContainerKey) error {
	if err := poddir.CheckNames(key.Pod, key.Name); err != nil {
		return err
	}
	k := containerKey(key)
	err := b.stopOrRemove(ctx, k, func(ctx context.Context, o object) error {
		b.index.forget(k)
		b.rotator.Drop(o.id)
		_, err := b.runtime.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: o.id})
		return err
	})
	if err != nil {
		return err
	}
	return b.removeContainerFiles(key)
}

func (b *Backend) removeContainerFiles(key backend.ContainerKey) error {
	if err := poddir.CheckNames(key.Pod, key.Name); err != nil {
		return err
	}
	return errors.Join(b.logs.RemoveContainer(key), b.dirs.RemoveMessageFile(key))
}
