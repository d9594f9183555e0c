// Package guest tests a node agent on the kind of host that users have: Debian 13
// with systemd, cgroup v2, AppArmor, swap and huge pages. QEMU emulates the machine
// inside the lab's namespaces, where it can reach only the lab's API server.
package guest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/keelet/keelet/test/lab"
)

// hostPackages build and run the machine.
func hostPackages() []string { return []string{"qemu-system-x86", "mmdebstrap", "e2fsprogs"} }

// bootstrapArgs decide what the system holds. containerd and the agents come later.
func bootstrapArgs() []string {
	return []string{
		"--variant=apt", "--format=tar", "--dpkgopt=force-unsafe-io",
		"--include=linux-image-cloud-amd64,systemd-sysv,udev,dbus,libpam-systemd,apparmor,openssh-server," +
			"runc,crun,passt,uidmap,containernetworking-plugins,iptables,iproute2,procps,e2fsprogs,nfs-kernel-server,open-iscsi,tgt",
		"trixie",
	}
}

// The files that prepare leaves in the lab's directory.
const (
	systemArchive = "guest-system.tar"
	keeletPackage = "keelet.deb"
)

// prepare does what needs the network or the compiler. It builds the system, unless
// that is cached, and keelet's package, unless one is given.
func prepare(ctx context.Context, checkout, dir, deb string) error {
	if runtime.GOARCH != "amd64" {
		return errors.New("the guest is an amd64 machine that runs the lab's own programs, so it needs an amd64 host")
	}
	name := fmt.Sprintf("guest-%.6x.tar", sha256.Sum256(fmt.Append(nil, bootstrapArgs())))
	system, err := lab.Cached(name, func(partial string) error { return bootstrap(ctx, partial) })
	if err != nil {
		return err
	}
	if deb == "" {
		if _, err := run(ctx, filepath.Join(checkout, "packaging/dist"), "amd64"); err != nil {
			return err
		}
		built, _ := filepath.Glob(filepath.Join(checkout, "dist/keelet_*_amd64.deb"))
		if len(built) != 1 {
			return fmt.Errorf("packaging/dist made %d packages for amd64", len(built))
		}
		deb = built[0]
	}
	if _, err := run(ctx, "cp", "--", deb, filepath.Join(dir, keeletPackage)); err != nil {
		return err
	}
	return os.Symlink(system, filepath.Join(dir, systemArchive))
}

// bootstrap builds the system from the mirror that this machine's apt uses.
func bootstrap(ctx context.Context, archive string) error {
	if _, err := run(ctx, "apt-get", "update", "-qq"); err != nil {
		return err
	}
	mirrors, err := run(ctx, "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
	if err != nil {
		return err
	}
	mirror, _, _ := strings.Cut(mirrors, "\n")
	if mirror == "" {
		return errors.New("apt's configuration names no mirror of Debian")
	}
	_, err = run(ctx, "mmdebstrap", append(bootstrapArgs(), archive, mirror)...)
	return err
}

// run returns a program's output, or an error with what it complained of.
func run(ctx context.Context, program string, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, program, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", fmt.Errorf("%s: %w\n%s", program, err, exit.Stderr)
	}
	return string(out), err
}
