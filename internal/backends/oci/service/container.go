//go:build linux

package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/internal/backends/oci/bundle"
	"github.com/keelet/keelet/internal/backends/oci/tasks"
	"github.com/keelet/keelet/internal/sys/jsonfile"
)

// container is a bundle, and once it is started a process.
type container struct {
	containerRecord
	dirs    dirs
	process *tasks.Process
	// removing is set, under the container's lock in busy, once it must not start.
	removing bool
	// resizing guards the record's Resources.
	resizing sync.Mutex
}

func (c *container) specFile() string { return filepath.Join(c.Task.Bundle, tasks.SpecFile) }

// StartContainer implements CRI. A repeat only waits for the first start's outcome.
func (s *Service) StartContainer(ctx context.Context, request *runtimeapi.StartContainerRequest) (*runtimeapi.StartContainerResponse, error) {
	c, err := s.container(request.ContainerId)
	if err != nil {
		return nil, err
	}
	if err := s.launch(ctx, c); err != nil {
		return nil, err
	}
	return &runtimeapi.StartContainerResponse{}, c.process.AwaitStart(ctx)
}

func (s *Service) launch(ctx context.Context, c *container) error {
	unlock, err := s.busy.Lock(ctx, c.ID)
	if err != nil {
		return err
	}
	defer unlock()
	if c.removing {
		return status.Errorf(codes.NotFound, "container %s is being removed", c.ID)
	}
	box, err := s.sandbox(c.Sandbox)
	if err != nil {
		return err
	}
	err = box.whileReady(func() error {
		c.process.Launch()
		return nil
	})
	if err != nil {
		c.process.Refuse(err.Error())
	}
	return nil
}

// StopContainer implements CRI. The container is not killed if the call is cancelled first.
func (s *Service) StopContainer(ctx context.Context, request *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error) {
	c, err := s.container(request.ContainerId)
	if err != nil {
		return nil, err
	}
	if request.Timeout > 0 {
		c.process.Signal(c.StopSignal)
		grace, cancel := context.WithTimeout(ctx, time.Duration(request.Timeout)*time.Second)
		defer cancel()
		if err := c.process.Wait(grace); err == nil || ctx.Err() != nil {
			return &runtimeapi.StopContainerResponse{}, err
		}
	}
	return &runtimeapi.StopContainerResponse{}, kill(ctx, c.process)
}

// RemoveContainer implements CRI.
func (s *Service) RemoveContainer(ctx context.Context, request *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error) {
	c, err := s.container(request.ContainerId)
	if err != nil {
		return nil, err
	}
	return &runtimeapi.RemoveContainerResponse{}, s.removeContainer(ctx, c)
}

func (s *Service) removeContainer(ctx context.Context, c *container) error {
	unlock, err := s.busy.Lock(ctx, c.ID)
	if err != nil {
		return err
	}
	defer unlock()
	c.removing = true
	if err := kill(ctx, c.process); err != nil {
		return err
	}
	// While its directory is there, a process that is stuck in the kernel is known to be this runtime's.
	if c.Task.Cgroup != "" && c.Boot == s.boot {
		if left := s.cgroups.Kill(c.Task.Cgroup); len(left) > 0 {
			return fmt.Errorf("the container's processes %v have not ended yet", left)
		}
	}
	if err := s.removeContainerFiles(c.dirs); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.containers[c.ID] != nil {
		delete(s.containers, c.ID)
		delete(s.names, c.name())
	}
	return nil
}

// UpdateContainerResources implements CRI. What the request leaves at zero stays as it is.
func (s *Service) UpdateContainerResources(ctx context.Context, request *runtimeapi.UpdateContainerResourcesRequest) (*runtimeapi.UpdateContainerResourcesResponse, error) {
	c, err := s.container(request.ContainerId)
	if err != nil {
		return nil, err
	}
	unlock, err := s.busy.Lock(ctx, c.ID)
	if err != nil {
		return nil, err
	}
	defer unlock()
	record := c.containerRecord
	record.Resources = proto.CloneOf(cmp.Or(c.Resources, &runtimeapi.LinuxContainerResources{}))
	if len(request.Linux.GetHugepageLimits()) > 0 { // A merge would append them.
		record.Resources.HugepageLimits = nil
	}
	proto.Merge(record.Resources, request.Linux)
	if c.Task.Cgroup != "" && !c.removing {
		if err := s.applyResources(ctx, c, request.Linux, record.Resources); err != nil {
			return nil, err
		}
	}
	c.resizing.Lock()
	c.Resources = record.Resources
	c.resizing.Unlock()
	if err := writeRecord(c.dirs, &record); err != nil {
		s.config.Log.Warn("cannot record a container's new resources", "container", c.ID, "error", err)
	}
	return &runtimeapi.UpdateContainerResourcesResponse{}, nil
}

// applyResources changes a running container's cgroup, or the spec of one that has yet to start.
func (s *Service) applyResources(ctx context.Context, c *container, change, all *runtimeapi.LinuxContainerResources) error {
	err := c.process.AwaitStart(ctx)
	if errors.Is(err, tasks.ErrNotStarted) {
		spec, err := jsonfile.Read[specs.Spec](c.specFile())
		if err != nil {
			return err
		}
		resources := bundle.InitialResources(all)
		resources.Devices = spec.Linux.Resources.Devices
		spec.Linux.Resources = resources
		return jsonfile.Write(c.specFile(), spec)
	} else if err != nil {
		return err
	}
	if err := s.update(ctx, c.Task, bundle.Resources(change)); err != nil && c.process.Status().IsAlive() {
		return fmt.Errorf("failed to update resources: %w", err)
	}
	return nil
}

func (s *Service) update(ctx context.Context, task tasks.Task, resources *specs.LinuxResources) error {
	// On version 1, crun 1.8 writes "no quota" as a number that the kernel refuses.
	if quota := resources.CPU.Quota; quota != nil && *quota < 0 && !s.cgroups.Unified() && filepath.Base(task.Runtime.Path) == "crun" {
		resources.CPU.Quota = nil
		if err := os.WriteFile(filepath.Join(s.cgroups.Path("cpu", task.Cgroup), "cpu.cfs_quota_us"), []byte("-1"), 0); err != nil {
			return err
		}
	}
	text, err := json.Marshal(resources)
	if err == nil {
		_, err = runCommand(ctx, task.Runtime, text, "update", "--resources", "/dev/stdin", task.ID)
	}
	return err
}

// ReopenContainerLog implements CRI.
func (s *Service) ReopenContainerLog(ctx context.Context, request *runtimeapi.ReopenContainerLogRequest) (*runtimeapi.ReopenContainerLogResponse, error) {
	c, err := s.runningContainer(request.ContainerId)
	if err != nil {
		return nil, err
	}
	return &runtimeapi.ReopenContainerLogResponse{}, c.Task.ReopenLog(ctx)
}

func (s *Service) runningContainer(id string) (*container, error) {
	c, err := s.container(id)
	if err == nil && !c.process.Status().IsRunning() {
		return nil, tasks.ErrNotRunning
	}
	return c, err
}
