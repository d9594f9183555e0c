//go:build linux

package service

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/internal/backends/oci/bundle"
)

// mountsDir, in a sandbox's directory in memory, holds its namespaces and its /dev/shm.
const mountsDir = "mounts"

// sharedOf says what a sandbox's containers will share, and where.
func sharedOf(d dirs, config *runtimeapi.PodSandboxConfig) (bundle.Sandbox, error) {
	modes := config.GetLinux().GetSecurityContext().GetNamespaceOptions()
	shared := bundle.Sandbox{
		Hostname: config.GetHostname(), Namespaces: map[specs.LinuxNamespaceType]string{}, Shm: "/dev/shm",
		// Containers can write to these, so they are on disk.
		ResolvConf: filepath.Join(d.disk, "resolv.conf"), HostnameFile: filepath.Join(d.disk, "hostname"),
	}
	own := func(kind specs.LinuxNamespaceType) {
		shared.Namespaces[kind] = filepath.Join(d.memory, mountsDir, string(kind))
	}
	if modes.GetNetwork() != runtimeapi.NamespaceMode_NODE {
		own(specs.NetworkNamespace)
		own(specs.UTSNamespace)
	}
	if modes.GetIpc() != runtimeapi.NamespaceMode_NODE {
		own(specs.IPCNamespace)
		shared.Shm = filepath.Join(d.memory, mountsDir, "shm")
	}
	if modes.GetPid() == runtimeapi.NamespaceMode_POD {
		own(specs.PIDNamespace)
	}
	if users := modes.GetUsernsOptions(); users != nil && users.Mode == runtimeapi.NamespaceMode_POD {
		own(specs.UserNamespace)
		shared.UIDs, shared.GIDs = bundle.IDMappings(users.Uids), bundle.IDMappings(users.Gids)
		shared.Sysctls = ipcSysctls(config.GetLinux().GetSysctls())
	}
	var err error
	if shared.Hostname == "" {
		shared.Hostname, err = os.Hostname()
	}
	return shared, err
}

func makeSharedFiles(box *sandbox, dns *runtimeapi.DNSConfig) error {
	resolvConf, err := resolvConfOf(dns)
	if err != nil {
		return err
	}
	mounts := filepath.Join(box.dirs.memory, mountsDir)
	err = errors.Join(
		writeShared(box.Shared, box.Shared.ResolvConf, resolvConf),
		writeShared(box.Shared, box.Shared.HostnameFile, box.Shared.Hostname+"\n"),
		os.Mkdir(mounts, 0o711), os.Chmod(mounts, 0o711),
	)
	if _, own := box.Shared.Namespaces[specs.IPCNamespace]; err != nil || !own {
		return err
	}
	if err := os.Mkdir(box.Shared.Shm, 0o700); err != nil {
		return err
	}
	uid, gid := rootOf(box.Shared)
	options := fmt.Sprintf("mode=1777,size=65536k,uid=%d,gid=%d", uid, gid)
	if err := unix.Mount("shm", box.Shared.Shm, "tmpfs", unix.MS_NOEXEC|unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return &os.PathError{Op: "mount", Path: box.Shared.Shm, Err: err}
	}
	return nil
}

// rootOf returns the IDs that a pod's root has outside it.
func rootOf(shared bundle.Sandbox) (uid, gid int) {
	if len(shared.UIDs) == 0 || len(shared.GIDs) == 0 {
		return 0, 0
	}
	return int(shared.UIDs[0].HostID), int(shared.GIDs[0].HostID)
}

// writeShared writes a file that every user in the pod can read, whatever the umask.
func writeShared(shared bundle.Sandbox, path, text string) error {
	uid, gid := rootOf(shared)
	return errors.Join(os.WriteFile(path, []byte(text), 0o644), os.Chmod(path, 0o644), os.Chown(path, uid, gid))
}

// resolvConfOf gives a pod with no settings the host's.
func resolvConfOf(dns *runtimeapi.DNSConfig) (string, error) {
	var text strings.Builder
	if searches := dns.GetSearches(); len(searches) > 0 {
		fmt.Fprintln(&text, "search", strings.Join(searches, " "))
	}
	for _, server := range dns.GetServers() {
		fmt.Fprintln(&text, "nameserver", server)
	}
	if options := dns.GetOptions(); len(options) > 0 {
		fmt.Fprintln(&text, "options", strings.Join(options, " "))
	}
	if text.Len() > 0 {
		return text.String(), nil
	}
	hosts, err := os.ReadFile("/etc/resolv.conf")
	if errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	return string(hosts), err
}
