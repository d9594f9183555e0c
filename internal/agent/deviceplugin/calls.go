package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/placement"
)

const (
	adviceTimeout = 10 * time.Second
	// allocateTimeout is generous because the kubelet has none, and some plugins program their device first.
	allocateTimeout = 2 * time.Minute
	preStartTimeout = pluginapi.KubeletPreStartContainerRPCTimeoutInSecs * time.Second
)

var errAbsent = errors.New("it has not registered")

// plugin returns the connection whose list counts.
func (m *Manager) plugin(resource v1.ResourceName) (*connection, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if c := m.connections[m.devices.Pool(resource).Endpoint]; c != nil {
		return c, nil
	}
	return nil, errAbsent
}

// Advise returns the devices that a plugin prefers.
func (m *Manager) Advise(ctx context.Context, q placement.Question) ([]string, error) {
	c, err := m.plugin(q.Resource)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, adviceTimeout)
	defer cancel()
	answer, err := c.client.GetPreferredAllocation(ctx, &pluginapi.PreferredAllocationRequest{
		ContainerRequests: []*pluginapi.ContainerPreferredAllocationRequest{{AvailableDeviceIDs: q.Available, MustIncludeDeviceIDs: q.Chosen, AllocationSize: int32(q.Count)}},
	})
	if len(answer.GetContainerResponses()) == 0 {
		return nil, err
	}
	return answer.GetContainerResponses()[0].GetDeviceIDs(), nil
}

// Allocate tells a plugin of a container's devices.
func (m *Manager) Allocate(ctx context.Context, d placement.Devices) (placement.Allocation, error) {
	c, err := m.plugin(d.Resource)
	if err != nil {
		return placement.Allocation{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, allocateTimeout)
	defer cancel()
	began := time.Now()
	answer, err := c.client.Allocate(ctx, &pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{DevicesIds: d.IDs()}}})
	m.config.Metrics.DevicesAllocated(string(d.Resource), time.Since(began))
	if err != nil {
		return placement.Allocation{}, err
	}
	if len(answer.GetContainerResponses()) == 0 {
		return placement.Allocation{}, errors.New("its answer has nothing for the container")
	}
	text, err := proto.MarshalOptions{Deterministic: true}.Marshal(answer.GetContainerResponses()[0])
	return placement.Allocation{Answer: text, NoPreStart: !c.options.GetPreStartRequired()}, err
}

// PreStart lets a plugin ready a container's devices, if it asks to.
func (m *Manager) PreStart(ctx context.Context, d placement.Devices) error {
	c, err := m.plugin(d.Resource)
	if err != nil || !c.options.GetPreStartRequired() {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, preStartTimeout)
	defer cancel()
	_, err = c.client.PreStartContainer(ctx, &pluginapi.PreStartContainerRequest{DevicesIds: d.IDs()})
	return err
}

// AddTo gives a container what a plugin has answered. Where two name the same variable, annotation
// or path, the first counts.
func (*Manager) AddTo(spec *backend.ContainerSpec, d placement.Devices) error {
	if d.Allocation == nil {
		return fmt.Errorf("the device plugin of %s has not been told of the container's devices", d.Resource)
	}
	var answer pluginapi.ContainerAllocateResponse
	if err := proto.Unmarshal(d.Allocation.Answer, &answer); err != nil {
		return fmt.Errorf("the stored answer of the device plugin of %s cannot be read: %w", d.Resource, err)
	}
	to := &spec.Assigned
	for _, name := range slices.Sorted(maps.Keys(answer.GetEnvs())) {
		if !slices.ContainsFunc(spec.Env, func(v backend.EnvVar) bool { return v.Name == name }) {
			spec.Env = append(spec.Env, backend.EnvVar{Name: name, Value: answer.GetEnvs()[name]})
		}
	}
	for _, device := range answer.GetDevices() {
		if !slices.ContainsFunc(to.Devices, func(had backend.Device) bool { return had.ContainerPath == device.GetContainerPath() }) {
			to.Devices = append(to.Devices, backend.Device{HostPath: device.GetHostPath(), ContainerPath: device.GetContainerPath(), Permissions: device.GetPermissions()})
		}
	}
	for _, mount := range answer.GetMounts() {
		if !slices.ContainsFunc(to.Mounts, func(had backend.Mount) bool { return had.ContainerPath == mount.GetContainerPath() }) {
			to.Mounts = append(to.Mounts, backend.Mount{HostPath: mount.GetHostPath(), ContainerPath: mount.GetContainerPath(), ReadOnly: mount.GetReadOnly()})
		}
	}
	for _, device := range answer.GetCdiDevices() {
		if !slices.Contains(to.CDIDevices, device.GetName()) {
			to.CDIDevices = append(to.CDIDevices, device.GetName())
		}
	}
	if annotations := answer.GetAnnotations(); len(annotations) > 0 {
		maps.Copy(annotations, to.Annotations)
		to.Annotations = annotations
	}
	return nil
}
