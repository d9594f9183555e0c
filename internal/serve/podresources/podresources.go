// Package podresources serves the kubelet's pod-resources API, from which exporters and network
// plugins learn which devices, CPUs and memory each container has.
//
// It reads only the node's accounts, and so answers while a pod is busy. A network plugin asks
// during the start of a sandbox.
package podresources

import (
	"context"
	"fmt"
	"path/filepath"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	apiv1 "k8s.io/kubelet/pkg/apis/podresources/v1"
	apiv1alpha1 "k8s.io/kubelet/pkg/apis/podresources/v1alpha1"

	"github.com/keelet/keelet/internal/base/unixgrpc"
	"github.com/keelet/keelet/internal/core/claims"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/placement"
)

// Server answers on ROOT/pod-resources/kubelet.sock.
type Server struct {
	// RootDir must be locked, so that an existing socket can only be from an agent that died.
	RootDir   string
	Placer    *placement.Placer
	Holders   func() []ledger.Holder
	Inventory func() placement.Inventory
	// Claims may be nil.
	Claims func(*v1.Pod, *v1.Container) []claims.Stored
	// Served is told of each call as it ends.
	Served func(fullMethod string, err error)
}

// Run serves until the context ends.
func (s Server) Run(ctx context.Context) error {
	server := grpc.NewServer(grpc.WaitForHandlers(true), unixgrpc.Limited(s.Served))
	apiv1.RegisterPodResourcesListerServer(server, service{Server: s})
	apiv1alpha1.RegisterPodResourcesListerServer(server, oldService{Server: s})
	socket := filepath.Join(s.RootDir, "pod-resources", "kubelet.sock")
	if err := unixgrpc.Serve(ctx, socket, server); err != nil {
		return fmt.Errorf("the pod-resources socket %s: %w", socket, err)
	}
	return nil
}

// active returns the pods that are admitted and have not ended.
func (s Server) active() (pods []*apiv1.PodResources) {
	for _, h := range s.Holders() {
		if h.Active && h.Spec != nil {
			pods = append(pods, s.describe(h))
		}
	}
	return pods
}

type service struct {
	apiv1.UnimplementedPodResourcesListerServer
	Server
}

func (s service) List(context.Context, *apiv1.ListPodResourcesRequest) (*apiv1.ListPodResourcesResponse, error) {
	return &apiv1.ListPodResourcesResponse{PodResources: s.active()}, nil
}

// Get answers with the newest pod of the name that is active, since one that it replaces may still be stopping.
func (s service) Get(_ context.Context, request *apiv1.GetPodResourcesRequest) (*apiv1.GetPodResourcesResponse, error) {
	var found *ledger.Holder
	for _, h := range s.Holders() {
		named := h.Spec != nil && h.Spec.Namespace == request.GetPodNamespace() && h.Spec.Name == request.GetPodName()
		if named && (found == nil || h.Active || !found.Active) {
			found = &h
		}
	}
	if found == nil {
		return nil, fmt.Errorf("pod %s in namespace %s not found", request.GetPodName(), request.GetPodNamespace())
	}
	return &apiv1.GetPodResourcesResponse{PodResources: s.describe(*found)}, nil
}

func (s service) GetAllocatableResources(context.Context, *apiv1.AllocatableResourcesRequest) (*apiv1.AllocatableResourcesResponse, error) {
	return s.allocatable(), nil
}

// oldService has only the devices.
type oldService struct {
	apiv1alpha1.UnimplementedPodResourcesListerServer
	Server
}

func (s oldService) List(context.Context, *apiv1alpha1.ListPodResourcesRequest) (*apiv1alpha1.ListPodResourcesResponse, error) {
	response := &apiv1alpha1.ListPodResourcesResponse{}
	for _, pod := range s.active() {
		old := &apiv1alpha1.PodResources{Name: pod.GetName(), Namespace: pod.GetNamespace()}
		for _, c := range pod.GetContainers() {
			container := &apiv1alpha1.ContainerResources{Name: c.GetName()}
			for _, d := range c.GetDevices() {
				container.Devices = append(container.Devices, &apiv1alpha1.ContainerDevices{ResourceName: d.GetResourceName(), DeviceIds: d.GetDeviceIds()})
			}
			old.Containers = append(old.Containers, container)
		}
		response.PodResources = append(response.PodResources, old)
	}
	return response, nil
}
