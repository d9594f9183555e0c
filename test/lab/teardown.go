package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Leftovers lists all that the node holds of pods: containers, sandboxes, mounts,
// cgroups, directories and addresses.
func (n *Node) Leftovers(ctx context.Context) ([]string, error) {
	containers, containersErr := n.CRI.ListContainers(ctx, &cri.ListContainersRequest{})
	sandboxes, sandboxesErr := n.CRI.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	mounts, mountsErr := mountsBelow(filepath.Join(n.RootDir, "pods"), filepath.Join(n.RootDir, "plugins"), n.runtimeState(), n.ociContainers())
	left := loopsBelow(n.RootDir)
	if n.Kind == OCI {
		left = append(left, n.ociLeftovers()...)
	}
	for _, c := range containers.GetContainers() {
		left = append(left, fmt.Sprintf("container %s of %s", c.Metadata.Name, c.Labels["io.kubernetes.pod.name"]))
	}
	for _, s := range sandboxes.GetItems() {
		left = append(left, "sandbox of "+s.Metadata.Name)
	}
	for _, mount := range mounts {
		left = append(left, "mount "+mount)
	}
	for _, top := range CgroupDirs(filepath.Join(n.Cgroup, "kubepods")) {
		for _, dir := range subdirectories(top) {
			if strings.HasPrefix(filepath.Base(dir), "pod") {
				left = append(left, "cgroup "+dir)
			}
		}
	}
	for _, pattern := range []string{n.RootDir + "/pods/*", n.LogDir + "/*", "/var/lib/cni/networks/" + n.Name + "/10.*"} {
		paths, _ := filepath.Glob(pattern)
		left = append(left, paths...)
	}
	return left, errors.Join(containersErr, sandboxesErr, mountsErr)
}

func mountsBelow(dirs ...string) ([]string, error) {
	mounts, err := mountinfo.GetMounts(nil)
	var points []string
	for _, m := range mounts {
		if slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(m.Mountpoint, dir+"/") }) {
			points = append(points, m.Mountpoint)
		}
	}
	return points, err
}

// PowerOff kills the agent, the runtime, its shims or supervisors and every container, and
// drops the runtime's mounts, as a loss of power would.
func (n *Node) PowerOff(ctx context.Context) error {
	if err := n.Agent.Stop(unix.SIGKILL); err != nil {
		return err
	}
	if n.Runtime != nil {
		if err := n.Runtime.Stop(unix.SIGKILL); err != nil {
			return err
		}
	}
	if err := Poll(ctx, startTimeout, func(context.Context) error {
		pids := n.processes()
		for _, pid := range pids {
			_ = unix.Kill(pid, unix.SIGKILL) // It may have died since.
		}
		if len(pids) > 0 {
			return fmt.Errorf("processes %v are alive", pids)
		}
		return nil
	}); err != nil {
		return err
	}
	if n.Kind == OCI {
		return n.dropOCIMounts()
	}
	return unmountBelow(n.runtimeState())
}

// Shims returns the process IDs of the node's shims, or on [OCI] of its supervisors.
func (n *Node) Shims() (pids []int) {
	mark := "\x00-address\x00" + n.Socket + "\x00"
	if n.Kind == OCI {
		mark = "keelet-containers\x00" + n.RuntimeDir + "\x00"
	}
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range commands {
		if argv, _ := os.ReadFile(file); bytes.Contains(argv, []byte(mark)) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// Overhead returns the processes that the node needs besides its containers: the agent, the
// runtime, the shims or supervisors, and containerd's pause processes.
func (n *Node) Overhead() []int {
	pids := n.Shims()
	for _, p := range []*Process{n.Agent, n.Runtime} {
		if p != nil && p.Running() {
			pids = append(pids, p.PID())
		}
	}
	for _, pid := range n.processes() {
		if argv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); string(argv) == strings.Join(pauseCommand(), "\x00")+"\x00" {
			pids = append(pids, pid)
		}
	}
	return pids
}

// processes returns the node's shims, and then all that runs in its pods.
func (n *Node) processes() []int {
	pids := n.Shims()
	for _, dir := range subdirectories(CgroupDirs(filepath.Join(n.Cgroup, "kubepods"))[0]) {
		members, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		for member := range strings.FieldsSeq(string(members)) {
			if pid, _ := strconv.Atoi(member); pid > 1 {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

func unmountBelow(dirs ...string) error {
	mounts, err := mountsBelow(dirs...)
	for _, mount := range slices.Backward(mounts) {
		// Unmounting one may have taken a propagated copy with it.
		if failure := unix.Unmount(mount, unix.MNT_DETACH); failure != nil && !errors.Is(failure, unix.EINVAL) && !errors.Is(failure, unix.ENOENT) {
			err = errors.Join(err, fmt.Errorf("unmount %s: %w", mount, failure))
		}
	}
	return err
}

// Remove takes the node out of the lab, so that it no longer slows the others.
// Its files stay until the lab ends.
func (n *Node) Remove(ctx context.Context) error {
	err := errors.Join(n.PowerOff(ctx), freeLoops(n.RootDir), unmountBelow(n.RootDir))
	if n.Name != standardNode {
		err = errors.Join(err, RemoveCgroup(n.Cgroup))
	}
	if n.Proxy != nil {
		n.Proxy.server.Stop()
	}
	if n.Relay != nil {
		n.Relay.Cut()
	}
	if _, absent := os.Stat("/sys/class/net/" + n.bridge()); absent == nil {
		err = errors.Join(err, run(exec.CommandContext(ctx, "ip", "link", "delete", n.bridge())))
	}
	if failure := n.lab.Client.CoreV1().Nodes().Delete(ctx, n.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(failure) {
		err = errors.Join(err, failure)
	}
	return errors.Join(err, n.conn.Close())
}
