package drivers

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/keelet/keelet/internal/core/volumes"
)

// nfsDriver mounts an export once for each pod, with the host's mount.nfs.
type nfsDriver struct{ builtIn }

func (d nfsDriver) publish(_ context.Context, a volumes.Publish, _ map[string]string) error {
	server := a.Spec.Spec.NFS.Server
	if strings.HasPrefix(server, "-") {
		return fmt.Errorf("%q is no name of an NFS server", server) // mount would take it for an option.
	}
	if address, err := netip.ParseAddr(server); err == nil && address.Is6() {
		server = "[" + server + "]"
	}
	target := d.target(a.Pod, a.Volume)
	return d.mountOnce(target, func() error {
		return d.mounter().MountSensitiveWithoutSystemd(server+":"+a.Spec.Spec.NFS.Path, target, "nfs", flagsOf(a.Options), nil)
	})
}

func (d nfsDriver) unpublish(_ context.Context, a volumes.Unpublish) error {
	return d.unmountAndRemove(d.target(a.Pod, a.Volume))
}

func (d nfsDriver) scan(found *volumes.Found) error { return d.scanNamed(found) }

func (nfsDriver) stagingPath(volumes.Volume) string { return "" }
