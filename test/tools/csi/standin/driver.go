package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"k8s.io/kubernetes/test/e2e/storage/drivers/csi-test/driver"
	"k8s.io/kubernetes/test/e2e/storage/drivers/csi-test/mock/service"
)

// proxy joins each caller of the driver's socket to a connection from the specs, which serve the driver themselves.
func proxy(socket, port string) error {
	callers, callersErr := listen(socket)
	specs, specsErr := listen(port)
	if err := errors.Join(callersErr, specsErr); err != nil {
		return err
	}
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // Each side sees an error as the end.
		to.Close()
	}
	for {
		caller, callerErr := callers.Accept()
		server, serverErr := specs.Accept()
		if err := errors.Join(callerErr, serverErr); err != nil {
			return err
		}
		go pass(caller, server)
		go pass(server, caller)
	}
}

// directories is upstream's mock driver, with a real directory behind each volume.
type directories struct{ service.Service }

func serveDriver(o options) error {
	listener, err := listen(o.endpoint)
	if err != nil {
		return err
	}
	d := directories{service.New(service.Config{
		DriverName: o.name, DisableAttach: !o.attach, AttachLimit: o.attachLimit, EnableTopology: o.topology, NodeExpansionRequired: o.expand,
	})}
	return driver.NewCSIDriver(&driver.CSIDriverServers{Controller: d, Identity: d, Node: d}).Start(listener, nil)
}

// NodeStageVolume needs no attachment, as with the driver that this stands in for.
func (directories) NodeStageVolume(context.Context, *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	return &csi.NodeStageVolumeResponse{}, nil
}

func (directories) NodeUnstageVolume(context.Context, *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, nil
}

func (directories) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	data := filepath.Join("/tmp/volumes", r.VolumeId)
	_ = syscall.Unmount(r.TargetPath, 0) // It may be a repeat.
	err := errors.Join(os.MkdirAll(data, 0o777), os.Chmod(data, 0o777), os.MkdirAll(r.TargetPath, 0o750), syscall.Mount(data, r.TargetPath, "", syscall.MS_BIND, ""))
	if err == nil && r.Readonly {
		err = syscall.Mount("", r.TargetPath, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, "")
	}
	return &csi.NodePublishVolumeResponse{}, err
}

func (directories) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	_ = syscall.Unmount(r.TargetPath, 0) // The removal fails if this has.
	if err := os.Remove(r.TargetPath); !errors.Is(err, os.ErrNotExist) {
		return &csi.NodeUnpublishVolumeResponse{}, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}
