//go:build linux

package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/moby/sys/signal"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/internal/backends/oci/bundle"
	"github.com/keelet/keelet/internal/backends/oci/tasks"
	"github.com/keelet/keelet/internal/sys/jsonfile"
)

// CreateContainer implements CRI. It makes the bundle, and calls no runtime.
func (s *Service) CreateContainer(_ context.Context, request *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	box, err := s.sandbox(request.PodSandboxId)
	if err != nil {
		return nil, err
	}
	config := request.Config
	c := &container{containerRecord: containerRecord{
		common: s.newCommon(config.GetLabels(), config.GetAnnotations()), Sandbox: box.ID, PodUID: box.Metadata.GetUid(),
		Metadata: config.GetMetadata(), Mounts: config.GetMounts(), Resources: config.GetLinux().GetResources(),
	}}
	c.dirs = s.dirsOf(containersDir, c.ID)
	release, err := s.reserve(c.name())
	if err != nil {
		return nil, err
	}
	err = box.whileReady(func() error { return nil })
	if err == nil {
		err = s.makeBundle(box, c, config)
	}
	if err == nil {
		err = box.whileReady(func() error { return s.addContainer(c) })
	}
	if err != nil {
		s.reportLeftover(c.dirs, s.removeContainerFiles(c.dirs))
		release()
		return nil, err
	}
	return &runtimeapi.CreateContainerResponse{ContainerId: c.ID}, nil
}

func (s *Service) addContainer(c *container) (err error) {
	if err := writeRecord(c.dirs, &c.containerRecord); err != nil {
		return err
	}
	if c.process, err = s.launcher.Follow(s.lifetime, c.Task, func(tasks.Status) { s.announceContainer(c.ID) }); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.containers[c.ID] = c
	return nil
}

// makeBundle also completes the container's record.
func (s *Service) makeBundle(box *sandbox, c *container, config *runtimeapi.ContainerConfig) error {
	runtime, err := s.runtimeOf(box.Handler)
	if err != nil {
		return err
	}
	image, err := s.config.Images.Find(config.GetImage().GetImage())
	if err != nil {
		return err
	}
	c.ImageID, c.ImageName, c.ImageRef = image.ID, nameOf(image, config.Image.UserSpecifiedImage), digestOf(image, config.Image.UserSpecifiedImage)
	if c.StopSignal, err = stopSignal(config.StopSignal, image.Config.StopSignal); err != nil {
		return err
	}
	if err := c.dirs.make(); err != nil {
		return err
	}
	if err := c.dirs.openTo(box.Shared); err != nil {
		return err
	}

	pids := config.GetLinux().GetSecurityContext().GetNamespaceOptions()
	c.Task = tasks.Task{
		ID: c.ID, Runtime: runtime, Bundle: c.dirs.memory, Dir: c.dirs.disk, Log: filepath.Join(box.LogDirectory, config.LogPath),
		TTY: config.Tty, Stdin: config.Stdin, StdinOnce: config.StdinOnce, SharesPIDs: pids.GetPid() != runtimeapi.NamespaceMode_CONTAINER,
	}
	made := bundle.Container{Config: proto.CloneOf(config), Image: image.Config}
	c.Task.Cgroup, made.Cgroup = s.cgroupOf(box.CgroupParent, c.ID)
	if made.Rootfs, err = s.mountRoot(box, c, image.ID); err != nil {
		return err
	}
	if err := s.mountImageVolumes(box, c, made.Config.Mounts); err != nil {
		return err
	}
	for _, path := range bundle.ImageVolumes(config, image.Config) {
		source, err := pinDeclaredVolume(c, made.Rootfs, path, len(made.Config.Mounts))
		if err != nil {
			return fmt.Errorf("the image's volume %q: %w", path, err)
		}
		made.Config.Mounts = append(made.Config.Mounts, &runtimeapi.Mount{ContainerPath: path, HostPath: source})
	}
	if pids.GetPid() == runtimeapi.NamespaceMode_TARGET {
		if made.TargetPIDs, err = s.pinTarget(c, pids.TargetId); err != nil {
			return fmt.Errorf("the target container: %w", err)
		}
	}
	spec, err := s.host.Spec(box.Shared, made)
	if err != nil {
		return err
	}
	c.User = userOf(spec.Process.User)
	for _, variable := range config.Envs {
		c.Variables = append(c.Variables, variable.Key)
	}
	return jsonfile.Write(c.specFile(), spec)
}

func (s *Service) pinTarget(c *container, id string) (string, error) {
	target, err := s.runningContainer(id)
	if err != nil {
		return "", errors.New(err.Error()) // It must not read as if the new container's sandbox had gone.
	}
	path := filepath.Join(c.dirs.memory, "target-pids")
	return path, pinPIDs(target.process.Status(), path)
}

func stopSignal(wanted runtimeapi.Signal, ofImage string) (syscall.Signal, error) {
	name := cmp.Or(ofImage, "SIGTERM")
	if wanted != runtimeapi.Signal_SIGNAL_RUNTIME_DEFAULT {
		name = strings.NewReplacer("SIGNAL_", "", "PLUS", "+", "MINUS", "-").Replace(wanted.String())
	}
	parsed, err := signal.ParseSignal(name)
	if err != nil {
		return 0, fmt.Errorf("the stop signal %q is not known", name)
	}
	return parsed, nil
}

func userOf(user specs.User) *runtimeapi.LinuxContainerUser {
	converted := &runtimeapi.LinuxContainerUser{Uid: int64(user.UID), Gid: int64(user.GID)}
	for _, gid := range user.AdditionalGids {
		converted.SupplementalGroups = append(converted.SupplementalGroups, int64(gid))
	}
	return converted
}
