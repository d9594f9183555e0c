//go:build linux

package service

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go/features"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/backends/oci/tasks"
)

// Name is the runtime's, in a node's status and in containers' IDs.
const Name = "oci"

// handlerFacts is what an OCI runtime says of itself.
type handlerFacts struct {
	path, program, version string
	features               features.Features
}

// describe asks each program until it has answered once.
func (s *Service) describe(handler string) (*handlerFacts, error) {
	program, known := s.config.Handlers[handler]
	if !known {
		return nil, status.Errorf(codes.Unknown, "no runtime for %q is configured", handler)
	}
	path, err := s.config.FindProgram(program)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(s.lifetime, 30*time.Second)
	defer cancel()
	unlock, err := s.busy.Lock(ctx, path)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if facts, ok := s.runtimes.Load(path); ok {
		return facts.(*handlerFacts), nil
	}
	runtime := tasks.Runtime{Path: path}
	output, err := runCommand(ctx, runtime, nil, "--version")
	if err != nil {
		return nil, err
	}
	facts := &handlerFacts{path: path, program: filepath.Base(path), version: "unknown"}
	_, _ = fmt.Sscanf(string(output), "%s version %s", &facts.program, &facts.version) // Both crun and runc begin so.
	// crun has this command from 1.9 on.
	if output, err := runCommand(ctx, runtime, nil, "features"); err == nil {
		_ = json.Unmarshal(output, &facts.features)
	}
	s.runtimes.Store(path, facts)
	return facts, nil
}

// runCommand runs a command of a runtime that leaves no process behind.
func runCommand(ctx context.Context, runtime tasks.Runtime, input []byte, args ...string) ([]byte, error) {
	argv := runtime.Argv(args...)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	var complaint bytes.Buffer
	cmd.Env, cmd.Stdin, cmd.Stderr = tasks.Environment(), bytes.NewReader(input), &complaint
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w: %s", runtime.Path, args[0], err, strings.TrimSpace(complaint.String()))
	}
	return output, nil
}

// runtimeOf returns the command line of a handler.
func (s *Service) runtimeOf(name string) (tasks.Runtime, error) {
	facts, err := s.describe(name)
	if err != nil {
		return tasks.Runtime{}, err
	}
	flags := []string{"--root", filepath.Join(s.config.MemoryDir, "runtimes", filepath.Base(facts.path))}
	if s.config.Cgroups == SystemdScopes {
		flags = append(flags, "--systemd-cgroup")
	}
	// runc has no such flag, and goes on by itself when it cannot make a cgroup.
	if s.config.Cgroups == NoCgroups && facts.program == "crun" {
		flags = append(flags, "--cgroup-manager=disabled")
	}
	return tasks.Runtime{Path: facts.path, Flags: flags}, nil
}

// cgroupOf returns an object's cgroup as a path, and as its runtime takes it.
func (s *Service) cgroupOf(parent, id string) (group, forRuntime string) {
	switch s.config.Cgroups {
	case CgroupFS:
		group = path.Join(cmp.Or(parent, "/keelet"), id)
		return group, group
	case SystemdScopes:
		parent = cmp.Or(parent, "/system.slice")
		return path.Join(parent, "keelet-"+id+".scope"), path.Base(parent) + ":keelet:" + id
	case NoCgroups:
	}
	return "", ""
}

// Version implements CRI.
func (s *Service) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	facts, err := s.describe("")
	if err != nil {
		return nil, err
	}
	return &runtimeapi.VersionResponse{Version: "0.1.0", RuntimeApiVersion: "v1", RuntimeName: Name, RuntimeVersion: facts.program + "-" + facts.version}, nil
}

// Status implements CRI.
func (s *Service) Status(context.Context, *runtimeapi.StatusRequest) (*runtimeapi.StatusResponse, error) {
	network := &runtimeapi.RuntimeCondition{Type: runtimeapi.NetworkReady, Status: true}
	if err := s.config.Network.Ready(); err != nil {
		network.Status, network.Reason, network.Message = false, "NetworkPluginNotReady", err.Error()
	}
	reply := &runtimeapi.StatusResponse{
		Status:   &runtimeapi.RuntimeStatus{Conditions: []*runtimeapi.RuntimeCondition{{Type: runtimeapi.RuntimeReady, Status: true}, network}},
		Features: &runtimeapi.RuntimeFeatures{SupplementalGroupsPolicy: true, MountOptions: true},
	}
	for _, name := range slices.Sorted(maps.Keys(s.config.Handlers)) {
		// A pod that asks for a handler which does not answer is told why.
		if facts, err := s.describe(name); err == nil {
			reply.RuntimeHandlers = append(reply.RuntimeHandlers, &runtimeapi.RuntimeHandler{Name: name, Features: s.featuresOf(facts)})
		}
	}
	return reply, nil
}

func (s *Service) featuresOf(facts *handlerFacts) *runtimeapi.RuntimeHandlerFeatures {
	// Both need mount_setattr, which came with Linux 5.12. A kernel that has it refuses these arguments.
	if err := unix.MountSetattr(-1, "", 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); errors.Is(err, unix.ENOSYS) {
		return &runtimeapi.RuntimeHandlerFeatures{}
	}
	extensions := ptr.Deref(ptr.Deref(facts.features.Linux, features.Linux{}).MountExtensions, features.MountExtensions{})
	mapsIDs := ptr.Deref(ptr.Deref(extensions.IDMap, features.IDMap{}).Enabled, false)
	return &runtimeapi.RuntimeHandlerFeatures{
		RecursiveReadOnlyMounts: slices.Contains(facts.features.MountOptions, "rro"),
		UserNamespaces:          mapsIDs && !s.host.Rootless,
	}
}

// RuntimeConfig implements CRI.
func (s *Service) RuntimeConfig(context.Context, *runtimeapi.RuntimeConfigRequest) (*runtimeapi.RuntimeConfigResponse, error) {
	driver := runtimeapi.CgroupDriver_CGROUPFS
	if s.config.Cgroups == SystemdScopes {
		driver = runtimeapi.CgroupDriver_SYSTEMD
	}
	return &runtimeapi.RuntimeConfigResponse{Linux: &runtimeapi.LinuxRuntimeConfiguration{CgroupDriver: driver}}, nil
}

// UpdateRuntimeConfig implements CRI. Pods' addresses come from the network's own configuration.
func (*Service) UpdateRuntimeConfig(context.Context, *runtimeapi.UpdateRuntimeConfigRequest) (*runtimeapi.UpdateRuntimeConfigResponse, error) {
	return &runtimeapi.UpdateRuntimeConfigResponse{}, nil
}
