//go:build linux

// Package service is a container runtime inside the agent. It serves the part of CRI that package
// cri calls, so all that turns a pod into CRI's terms is the same as for containerd.
//
// Its state is in files, and the next agent goes on from them. Each sandbox and container has a
// directory on disk, and one in a tmpfs for what holds secrets or ends with the machine: the OCI
// spec, pinned namespaces and sockets. Its record is in both. So a full disk loses no exit, and
// an object with nothing in the tmpfs is known to be from before a reboot.
package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/internal/backends/oci/bundle"
	"github.com/keelet/keelet/internal/backends/oci/tasks"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/sys/cgroup"
	"github.com/keelet/keelet/internal/sys/images"
	"github.com/keelet/keelet/internal/sys/podnet"
	"github.com/keelet/keelet/internal/sys/volume"
)

// Cgroups says who makes containers' cgroups.
type Cgroups int

// The ways to make cgroups.
const (
	CgroupFS Cgroups = iota
	SystemdScopes
	NoCgroups
)

// Config describes a [Service].
type Config struct {
	// Dir is on disk. MemoryDir is where the tmpfs is mounted.
	Dir, MemoryDir string
	// Handlers holds the program of each runtime handler. The default has the empty name.
	Handlers map[string]string
	// FindProgram returns the absolute path of one of those.
	FindProgram func(string) (string, error)
	Cgroups     Cgroups
	Images      *images.Store
	Network     podnet.Network
	// DetachSupervisor, if set, takes a new supervisor out of the agent's cgroup.
	DetachSupervisor func(ctx context.Context, pid int) error
	// Pulling, if set, is told how each pull is getting on.
	Pulling func(image string, progress images.Progress)
	// Pulled, if set, is given each image that a pull has brought.
	Pulled func(name string, image images.Image)
	Log    *slog.Logger
}

// Service holds the sandboxes and containers of one directory. Only one may be open on it at a time.
type Service struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	config  Config
	host    bundle.Host
	cgroups *cgroup.FS
	boot    string
	// runtimes holds the *handlerFacts of each program, by path.
	runtimes sync.Map
	launcher *tasks.Launcher
	events   events
	// lifetime ends at Close.
	lifetime context.Context
	cancel   context.CancelFunc
	// busy is held, by ID, while an object is being changed, and by path while a runtime is asked about itself.
	busy wait.Locks[string]

	mu         sync.Mutex
	sandboxes  map[string]*sandbox
	containers map[string]*container
	// names holds the name of each object, also of those that are being made.
	names map[objectName]bool
}

// objectName is what a caller chooses. A sandbox's has no container.
type objectName struct {
	podUID, container string
	attempt           uint32
}

// Open takes up what an earlier Service has left.
func Open(config Config) (*Service, error) {
	s := &Service{
		config: config, cgroups: cgroup.OpenFS("/sys/fs/cgroup"), boot: bootID(),
		launcher:  &tasks.Launcher{Name: config.Dir},
		sandboxes: map[string]*sandbox{}, containers: map[string]*container{}, names: map[objectName]bool{},
	}
	err := StopAbandoned(config.Dir)
	if err != nil {
		return nil, err
	}
	if s.host, err = bundle.ThisHost(s.cgroups.Unified()); err != nil {
		return nil, err
	}
	if err := s.prepareDirs(); err != nil {
		return nil, err
	}
	s.lifetime, s.cancel = context.WithCancel(context.Background())
	if detach := config.DetachSupervisor; detach != nil {
		s.launcher.Detach = func(pid int) error { return detach(s.lifetime, pid) }
	}
	if err := s.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("reading the containers in %s: %w", config.Dir, err), s.Close())
	}
	s.removeAbandoned()
	return s, nil
}

func (s *Service) prepareDirs() error {
	memory := s.config.MemoryDir
	if err := errors.Join(os.MkdirAll(s.config.Dir, 0o700), os.MkdirAll(memory, 0o711)); err != nil {
		return err
	}
	if err := volume.MountMemory(memory, 0); err != nil {
		return err
	}
	// The root of a pod's own user namespace must get through to its bundles.
	errs := []error{os.Chmod(memory, 0o711), os.Chmod(filepath.Dir(memory), 0o711)}
	for _, kind := range []string{sandboxesDir, containersDir} {
		dir := filepath.Join(memory, kind)
		errs = append(errs, os.MkdirAll(filepath.Join(s.config.Dir, kind), 0o700), os.MkdirAll(dir, 0o711), os.Chmod(dir, 0o711))
	}
	return errors.Join(errs...)
}

// Register adds the runtime and image services to a server.
func (s *Service) Register(server grpc.ServiceRegistrar) {
	runtimeapi.RegisterRuntimeServiceServer(server, s)
	runtimeapi.RegisterImageServiceServer(server, imageService{config: s.config})
}

// IsEmpty reports whether there is no sandbox or container, and none is being made.
func (s *Service) IsEmpty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.names) == 0
}

// Close leaves the containers running. No call may be in flight. Without any, it removes the tmpfs.
func (s *Service) Close() error {
	s.cancel()
	s.launcher.Close()
	if !s.IsEmpty() || !isEmptyDir(filepath.Join(s.config.MemoryDir, sandboxesDir)) {
		return nil
	}
	return volume.UnmountAndRemove(s.config.MemoryDir)
}

// reserve keeps a name from being used twice, in the words by which package cri knows that refusal.
func (s *Service) reserve(name objectName) (release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.names[name] {
		return nil, status.Errorf(codes.AlreadyExists, "the name %v is reserved", name)
	}
	s.names[name] = true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.names, name)
	}, nil
}

func (s *Service) sandbox(id string) (*sandbox, error) { return lookUp(s, s.sandboxes, "sandbox", id) }

func (s *Service) container(id string) (*container, error) {
	return lookUp(s, s.containers, "container", id)
}

func lookUp[T sandbox | container](s *Service, objects map[string]*T, kind, id string) (*T, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if object := objects[id]; object != nil {
		return object, nil
	}
	return nil, status.Errorf(codes.NotFound, "there is no %s %q", kind, id)
}

func selectFrom[T sandbox | container](s *Service, objects map[string]*T, wanted func(*T) bool) (selected []*T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, object := range objects {
		if wanted(object) {
			selected = append(selected, object)
		}
	}
	return selected
}

func (s *Service) containersOf(sandboxID string) []*container {
	return selectFrom(s, s.containers, func(c *container) bool { return c.Sandbox == sandboxID })
}
