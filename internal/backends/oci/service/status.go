//go:build linux

package service

import (
	"context"
	"encoding/json"
	"os"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/internal/backends/oci/tasks"
)

func (c *common) matches(id string, selector map[string]string) bool {
	for name, value := range selector {
		if c.Labels[name] != value {
			return false
		}
	}
	return id == "" || id == c.ID
}

func (b *sandbox) state() runtimeapi.PodSandboxState {
	if b.isReady() {
		return runtimeapi.PodSandboxState_SANDBOX_READY
	}
	return runtimeapi.PodSandboxState_SANDBOX_NOTREADY
}

func (b *sandbox) status() *runtimeapi.PodSandboxStatus {
	status := &runtimeapi.PodSandboxStatus{
		Id: b.ID, Metadata: b.Metadata, State: b.state(), CreatedAt: b.CreatedAt.UnixNano(),
		Labels: b.Labels, Annotations: b.Annotations, RuntimeHandler: b.Handler,
		Linux:   &runtimeapi.LinuxPodSandboxStatus{Namespaces: &runtimeapi.Namespace{Options: b.Modes}},
		Network: &runtimeapi.PodSandboxNetworkStatus{},
	}
	if status.State == runtimeapi.PodSandboxState_SANDBOX_READY && len(b.addresses) > 0 {
		status.Network.Ip = b.addresses[0].String()
		for _, address := range b.addresses[1:] {
			status.Network.AdditionalIps = append(status.Network.AdditionalIps, &runtimeapi.PodIP{Ip: address.String()})
		}
	}
	return status
}

// PodSandboxStatus implements CRI.
func (s *Service) PodSandboxStatus(_ context.Context, request *runtimeapi.PodSandboxStatusRequest) (*runtimeapi.PodSandboxStatusResponse, error) {
	box, err := s.sandbox(request.PodSandboxId)
	if err != nil {
		return nil, err
	}
	return &runtimeapi.PodSandboxStatusResponse{Status: box.status()}, nil
}

// ListPodSandbox implements CRI.
func (s *Service) ListPodSandbox(_ context.Context, request *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	filter, reply := request.Filter, &runtimeapi.ListPodSandboxResponse{}
	for _, b := range selectFrom(s, s.sandboxes, func(b *sandbox) bool { return b.matches(filter.GetId(), filter.GetLabelSelector()) }) {
		if state := b.state(); filter.GetState() == nil || filter.State.State == state {
			reply.Items = append(reply.Items, &runtimeapi.PodSandbox{
				Id: b.ID, Metadata: b.Metadata, State: state, CreatedAt: b.CreatedAt.UnixNano(),
				Labels: b.Labels, Annotations: b.Annotations, RuntimeHandler: b.Handler,
			})
		}
	}
	return reply, nil
}

func stateOf(status tasks.Status) runtimeapi.ContainerState {
	switch {
	case status.Exit != nil:
		return runtimeapi.ContainerState_CONTAINER_EXITED
	case status.IsRunning():
		return runtimeapi.ContainerState_CONTAINER_RUNNING
	}
	return runtimeapi.ContainerState_CONTAINER_CREATED
}

func nanoseconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

func (c *container) status() *runtimeapi.ContainerStatus {
	c.resizing.Lock()
	defer c.resizing.Unlock()
	process := c.process.Status()
	status := &runtimeapi.ContainerStatus{
		Id: c.ID, Metadata: c.Metadata, State: stateOf(process), CreatedAt: c.CreatedAt.UnixNano(), StartedAt: nanoseconds(process.StartedAt),
		Image: &runtimeapi.ImageSpec{Image: c.ImageName}, ImageRef: c.ImageRef, ImageId: c.ImageID,
		Labels: c.Labels, Annotations: c.Annotations, Mounts: c.Mounts, LogPath: c.Task.Log,
		Resources: &runtimeapi.ContainerResources{Linux: c.Resources}, User: &runtimeapi.ContainerUser{Linux: c.User},
	}
	if exit := process.Exit; exit != nil {
		status.FinishedAt, status.ExitCode, status.Reason, status.Message = nanoseconds(exit.FinishedAt), exit.Code, exit.Reason, exit.Message
	}
	return status
}

// ContainerStatus implements CRI.
func (s *Service) ContainerStatus(_ context.Context, request *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	c, err := s.container(request.ContainerId)
	if err != nil {
		return nil, err
	}
	reply := &runtimeapi.ContainerStatusResponse{Status: c.status()}
	if request.Verbose {
		info, err := c.verboseInfo()
		reply.Info = map[string]string{"info": string(info)}
		return reply, err
	}
	return reply, nil
}

// verboseInfo has the fields of containerd's that package cri reads.
func (c *container) verboseInfo() ([]byte, error) {
	type variable struct {
		Key string `json:"key"`
	}
	var info struct {
		PID    int             `json:"pid"`
		Spec   json.RawMessage `json:"runtimeSpec,omitzero"`
		Config struct {
			Envs []variable `json:"envs"`
		} `json:"config"`
	}
	if status := c.process.Status(); status.IsRunning() {
		info.PID = status.PID
	}
	info.Spec, _ = os.ReadFile(c.specFile()) // After a reboot there is none.
	for _, name := range c.Variables {
		info.Config.Envs = append(info.Config.Envs, variable{name})
	}
	return json.Marshal(info)
}

// ListContainers implements CRI.
func (s *Service) ListContainers(_ context.Context, request *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	filter, reply := request.Filter, &runtimeapi.ListContainersResponse{}
	for _, c := range selectFrom(s, s.containers, func(c *container) bool { return c.matches(filter.GetId(), filter.GetLabelSelector()) }) {
		state, inSandbox := stateOf(c.process.Status()), filter.GetPodSandboxId() == "" || filter.PodSandboxId == c.Sandbox
		if inSandbox && (filter.GetState() == nil || filter.State.State == state) {
			reply.Containers = append(reply.Containers, &runtimeapi.Container{
				Id: c.ID, PodSandboxId: c.Sandbox, Metadata: c.Metadata, State: state, CreatedAt: c.CreatedAt.UnixNano(),
				Image: &runtimeapi.ImageSpec{Image: c.ImageID}, ImageRef: c.ImageID, ImageId: c.ImageID, Labels: c.Labels, Annotations: c.Annotations,
			})
		}
	}
	return reply, nil
}
