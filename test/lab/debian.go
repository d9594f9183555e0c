package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

func basePackages() []string {
	return []string{"runc", "containernetworking-plugins", "busybox-static", "iptables", "iproute2"}
}

// install installs those of some Debian packages that are missing.
func install(ctx context.Context, packages []string) error {
	missing := slices.DeleteFunc(packages, func(name string) bool {
		status, _ := exec.CommandContext(ctx, "dpkg-query", "--show", "--showformat=${db:Status-Status}", name).Output()
		return string(status) == "installed"
	})
	if len(missing) == 0 {
		return nil
	}
	fmt.Fprintln(os.Stderr, "lab: installing", strings.Join(missing, " "))
	return apt(ctx, "", append([]string{"install", "--yes", "--no-install-recommends"}, missing...)...)
}

func apt(ctx context.Context, dir string, args ...string) error {
	if err := run(exec.CommandContext(ctx, "apt-get", "update", "-qq")); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "apt-get", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
	return run(cmd)
}

// unpackContainerd16 links the programs of Debian 12's containerd to a path.
func unpackContainerd16(ctx context.Context, link string) error {
	bin, err := unpackPackage(ctx, "containerd-1.6", "containerd=1.6.*")
	if err != nil {
		return fmt.Errorf("containerd 1.6 comes from Debian 12: %w", err)
	}
	return os.Symlink(bin, link)
}

// unpackPackage caches a package's files under a name, and returns the directory of its programs.
// To install the package would start a daemon.
func unpackPackage(ctx context.Context, name, wanted string) (string, error) {
	dir, err := Cached(name, func(partial string) error {
		if err := os.Mkdir(partial, 0o755); err != nil {
			return err
		}
		if err := apt(ctx, partial, "download", wanted); err != nil {
			return err
		}
		archives, _ := filepath.Glob(filepath.Join(partial, "*.deb"))
		return run(exec.CommandContext(ctx, "dpkg-deb", slices.Concat([]string{"--extract"}, archives, []string{partial})...))
	})
	return filepath.Join(dir, "usr", "bin"), err
}
