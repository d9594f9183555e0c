//go:build linux

package service

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/oci/tasks"
	"github.com/keelet/keelet/internal/sys/jsonfile"
	"github.com/keelet/keelet/internal/sys/namespaces"
	"github.com/keelet/keelet/internal/sys/podnet"
	"github.com/keelet/keelet/internal/sys/volume"
)

const (
	// readyFile, in memory, holds the addresses of a sandbox that is complete and not stopped.
	readyFile = "ready.json"
	// undoTimeout bounds the removal of a sandbox that could not be made.
	undoTimeout = time.Minute
)

// sandbox is a set of pinned namespaces. It has a process only if its containers share their PIDs.
type sandbox struct {
	sandboxRecord
	dirs  dirs
	pause *tasks.Process
	// addresses are set under the service's mutex, before the sandbox is ready.
	addresses []netip.Addr
	// released is set, under the sandbox's lock in busy, once its network and mounts are free.
	released bool

	// gate is held for reading while a container is added or launched, so none is after a stop.
	gate  sync.RWMutex
	ready bool
}

func (b *sandbox) isReady() bool {
	b.gate.RLock()
	defer b.gate.RUnlock()
	return b.isReadyLocked()
}

// isReadyLocked asks the kernel, which ends a pause process only after the containers that die with it.
func (b *sandbox) isReadyLocked() bool {
	return b.ready && (b.pause == nil || b.pause.Status().IsAlive())
}

func (b *sandbox) whileReady(do func() error) error {
	b.gate.RLock()
	defer b.gate.RUnlock()
	if !b.isReadyLocked() {
		// These are containerd's words, by which package cri knows that a command never ran.
		return fmt.Errorf("sandbox container %q is not running", b.ID)
	}
	return do()
}

func (b *sandbox) markStopped() error {
	b.gate.Lock()
	defer b.gate.Unlock()
	b.ready = false
	return os.RemoveAll(filepath.Join(b.dirs.memory, readyFile))
}

// RunPodSandbox implements CRI.
func (s *Service) RunPodSandbox(ctx context.Context, request *runtimeapi.RunPodSandboxRequest) (*runtimeapi.RunPodSandboxResponse, error) {
	// The supervisor starts up while the network is made.
	go s.launcher.Prepare()
	box, err := s.newSandbox(request)
	if err != nil {
		return nil, err
	}
	unlock, err := s.addSandbox(ctx, box)
	if err != nil {
		return nil, err
	}
	err = s.setUpSandbox(ctx, box, request.Config)
	unlock()
	if err != nil {
		undo, cancel := context.WithTimeout(s.lifetime, undoTimeout)
		defer cancel()
		// If this fails, it is listed until a later stop succeeds, so that its address is not lost.
		if undoErr := s.removeSandbox(undo, box); undoErr != nil {
			err = fmt.Errorf("%w; and cannot undo that: %w", err, undoErr)
		}
		return nil, err
	}
	return &runtimeapi.RunPodSandboxResponse{PodSandboxId: box.ID}, nil
}

// addSandbox lists a sandbox that is yet to be made, and keeps it busy. A caller that gives up
// then finds it, and does not take the pod for gone while that may hold an address.
func (s *Service) addSandbox(ctx context.Context, box *sandbox) (unlock func(), err error) {
	if unlock, err = s.busy.Lock(ctx, box.ID); err != nil {
		return nil, err
	}
	if _, err := s.reserve(box.name()); err != nil {
		unlock()
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sandboxes[box.ID] = box
	return unlock, nil
}

// newSandbox decides everything about a sandbox, and makes nothing.
func (s *Service) newSandbox(request *runtimeapi.RunPodSandboxRequest) (*sandbox, error) {
	runtime, err := s.runtimeOf(request.RuntimeHandler)
	if err != nil {
		return nil, err
	}
	config := request.Config
	box := &sandbox{sandboxRecord: sandboxRecord{
		common: s.newCommon(config.GetLabels(), config.GetAnnotations()), Metadata: config.GetMetadata(), Handler: request.RuntimeHandler,
		LogDirectory: config.GetLogDirectory(), CgroupParent: config.GetLinux().GetCgroupParent(),
		Modes: config.GetLinux().GetSecurityContext().GetNamespaceOptions(),
	}}
	box.dirs = s.dirsOf(sandboxesDir, box.ID)
	if box.Shared, err = sharedOf(box.dirs, config); err != nil {
		return nil, err
	}
	if path, own := box.Shared.Namespaces[specs.NetworkNamespace]; own {
		box.Network = networkOf(box.ID, path, config)
	}
	if box.Modes.GetPid() == runtimeapi.NamespaceMode_POD {
		box.Pause = &tasks.Task{ID: box.ID, Runtime: runtime, Bundle: box.dirs.memory, Dir: box.dirs.disk}
		box.Pause.Cgroup, _ = s.cgroupOf(box.CgroupParent, box.ID)
	}
	return box, nil
}

func networkOf(id, namespace string, config *runtimeapi.PodSandboxConfig) *podnet.Pod {
	meta, dns := config.GetMetadata(), config.GetDnsConfig()
	pod := &podnet.Pod{
		ID: id, Namespace: meta.GetNamespace(), Name: meta.GetName(), UID: meta.GetUid(), NetNS: namespace,
		Annotations: config.GetAnnotations(), Cgroup: config.GetLinux().GetCgroupParent(),
		DNS: backend.DNS{Servers: dns.GetServers(), Searches: dns.GetSearches(), Options: dns.GetOptions()},
	}
	for _, port := range config.GetPortMappings() {
		mapping := podnet.PortMapping{Protocol: v1.Protocol(port.Protocol.String()), HostIP: port.HostIp, HostPort: port.HostPort, ContainerPort: port.ContainerPort}
		if port.HostPort > 0 && !slices.Contains(pod.Ports, mapping) {
			pod.Ports = append(pod.Ports, mapping)
		}
	}
	return pod
}

func (s *Service) setUpSandbox(ctx context.Context, box *sandbox, config *runtimeapi.PodSandboxConfig) error {
	if err := box.dirs.make(); err != nil {
		return err
	}
	// The record comes before the network, so that whatever happens a Detach follows.
	if err := errors.Join(box.dirs.openTo(box.Shared), writeRecord(box.dirs, &box.sandboxRecord)); err != nil {
		return err
	}
	if err := makeSharedFiles(box, config.GetDnsConfig()); err != nil {
		return err
	}
	if err := makeNamespaces(box.Shared); err != nil {
		return fmt.Errorf("making the pod's namespaces: %w", err)
	}
	if box.Network != nil {
		addresses, err := s.config.Network.Attach(ctx, *box.Network)
		if err != nil {
			return fmt.Errorf("failed to set up the pod's network: %w", err)
		}
		s.mu.Lock()
		box.addresses = addresses
		s.mu.Unlock()
	}
	// These follow the network, since they may name its interface.
	if err := s.setSysctls(box.Shared, config.GetLinux().GetSysctls()); err != nil {
		return err
	}
	if box.Pause != nil {
		if err := s.startPause(ctx, box); err != nil {
			return fmt.Errorf("starting the process that holds the pod's PID namespace: %w", err)
		}
	}
	if err := jsonfile.Write(filepath.Join(box.dirs.memory, readyFile), box.addresses); err != nil {
		return err
	}
	box.gate.Lock()
	defer box.gate.Unlock()
	box.ready = true
	return nil
}

func (s *Service) startPause(ctx context.Context, box *sandbox) error {
	_, group := s.cgroupOf(box.CgroupParent, box.ID)
	spec, err := s.host.PauseSpec(box.Shared, filepath.Join(box.dirs.memory, "rootfs"), group)
	if err != nil {
		return err
	}
	if err := jsonfile.Write(filepath.Join(box.Pause.Bundle, tasks.SpecFile), spec); err != nil {
		return err
	}
	if box.pause, err = s.launcher.Follow(s.lifetime, *box.Pause, s.onPauseChange(box.ID)); err != nil {
		return err
	}
	box.pause.Launch()
	if err := box.pause.AwaitStart(ctx); err != nil {
		return err
	}
	return pinPIDs(box.pause.Status(), box.Shared.Namespaces[specs.PIDNamespace])
}

func (s *Service) onPauseChange(id string) func(tasks.Status) {
	return func(status tasks.Status) {
		if status.Exit != nil {
			s.announceSandbox(id)
		}
	}
}

// StopPodSandbox implements CRI.
func (s *Service) StopPodSandbox(ctx context.Context, request *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error) {
	box, err := s.sandbox(request.PodSandboxId)
	if err != nil {
		return nil, err
	}
	return &runtimeapi.StopPodSandboxResponse{}, s.stopSandbox(ctx, box)
}

func (s *Service) stopSandbox(ctx context.Context, box *sandbox) error {
	unlock, err := s.busy.Lock(ctx, box.ID)
	if err != nil {
		return err
	}
	defer unlock()
	if box.released {
		return nil
	}
	if err := box.markStopped(); err != nil {
		return err
	}
	var processes []*tasks.Process
	for _, c := range s.containersOf(box.ID) {
		processes = append(processes, c.process)
	}
	if box.pause != nil {
		processes = append(processes, box.pause)
	}
	if err := kill(ctx, processes...); err != nil {
		return err
	}
	if box.Network != nil {
		pod := *box.Network
		if !namespaces.IsPinned(pod.NetNS) {
			pod.NetNS = ""
		}
		if err := s.config.Network.Detach(ctx, pod); err != nil {
			return fmt.Errorf("failed to tear down the pod's network: %w", err)
		}
	}
	if err := volume.UnmountAndRemove(filepath.Join(box.dirs.memory, mountsDir)); err != nil {
		return err
	}
	box.released = true
	return nil
}

func kill(ctx context.Context, processes ...*tasks.Process) error {
	for _, p := range processes {
		p.Kill()
	}
	for _, p := range processes {
		if err := p.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// RemovePodSandbox implements CRI.
func (s *Service) RemovePodSandbox(ctx context.Context, request *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error) {
	box, err := s.sandbox(request.PodSandboxId)
	if err != nil {
		return nil, err
	}
	return &runtimeapi.RemovePodSandboxResponse{}, s.removeSandbox(ctx, box)
}

func (s *Service) removeSandbox(ctx context.Context, box *sandbox) error {
	if err := s.stopSandbox(ctx, box); err != nil {
		return err
	}
	for _, c := range s.containersOf(box.ID) {
		if err := s.removeContainer(ctx, c); err != nil {
			return err
		}
	}
	unlock, err := s.busy.Lock(ctx, box.ID)
	if err != nil {
		return err
	}
	defer unlock()
	if err := box.dirs.remove(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sandboxes[box.ID] != nil {
		delete(s.sandboxes, box.ID)
		delete(s.names, box.name())
	}
	return nil
}

// DropSandboxes marks those sandboxes as stopped whose network has died, so that they are replaced.
func (s *Service) DropSandboxes(isDead func(podnet.Pod) bool) {
	for _, box := range selectFrom(s, s.sandboxes, func(b *sandbox) bool { return b.Network != nil }) {
		if box.isReady() && isDead(*box.Network) {
			_ = box.markStopped() // The stop that follows tries again.
			s.announceSandbox(box.ID)
		}
	}
}
