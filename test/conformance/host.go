package conformance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/test/lab"
)

func output(ctx context.Context, program string, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return string(out), nil
}

// routeToAPIServer lets pods reach the API server at its Service's address, as kube-proxy would.
func routeToAPIServer(ctx context.Context) error {
	_, err := output(ctx, "iptables", "-t", "nat", "-A", "PREROUTING", "-d", lab.APIServiceIP, "-p", "tcp", "--dport", "443",
		"-j", "DNAT", "--to-destination", lab.HostIP+":6443")
	return err
}

// nameAgentKubelet starts the agent through a link, since a spec looks for a process of that name.
func nameAgentKubelet(node *lab.Node) error {
	program, err := exec.LookPath(node.Agent.Argv[0])
	if err != nil {
		return err
	}
	node.Agent.Argv[0] = filepath.Join(node.Dir, "kubelet")
	return os.Symlink(program, node.Agent.Argv[0])
}

// replaceTmp gives the node a /tmp of its own, since the volume specs write to it. It
// makes another for the specs' processes, as if they ran on another machine: each
// HostPath spec removes a file from its /tmp that another's pod may be reading on the node.
func replaceTmp(l *lab.Lab, reports string) error {
	node := filepath.Join(l.Dir, "tmp")
	cache, err := lab.CacheDir()
	if err != nil {
		return err
	}
	kept := []string{l.Dir, reports, cache}
	if err := errors.Join(os.MkdirAll(reports, 0o755), makeTmp(node, kept), makeTmp(specsTmp, kept)); err != nil {
		return err
	}
	return unix.Mount(node, "/tmp", "", unix.MS_BIND|unix.MS_REC, "")
}

const specsTmp = "/run/specs-tmp"

// withSpecsTmp returns a command that sees specsTmp as its /tmp.
func withSpecsTmp(ctx context.Context, argv ...string) *exec.Cmd {
	wrapper := []string{"--mount", "--propagation=slave", "sh", "-c", `mount --rbind "$0" /tmp && exec "$@"`, specsTmp}
	return exec.CommandContext(ctx, "unshare", append(wrapper, argv...)...)
}

// makeTmp makes a stand-in for /tmp, in which some directories keep their paths.
func makeTmp(tmp string, kept []string) error {
	if err := errors.Join(os.Mkdir(tmp, 0o777), unix.Chmod(tmp, 0o1777)); err != nil {
		return err
	}
	for _, dir := range kept {
		if rest, inTmp := strings.CutPrefix(dir, "/tmp/"); inTmp {
			target := filepath.Join(tmp, rest)
			if err := errors.Join(os.MkdirAll(target, 0o755), unix.Mount(dir, target, "", unix.MS_BIND, ""), unix.Mount("", target, "", unix.MS_PRIVATE, "")); err != nil {
				return fmt.Errorf("keep %s: %w", dir, err)
			}
		}
	}
	return nil
}

// freeLoopDevices frees those that a failed spec left. They belong to the machine, and would outlast the lab.
func freeLoopDevices(ctx context.Context) error {
	files, _ := filepath.Glob("/tmp/local-*/file") // The pattern is sound.
	var errs []error
	for _, file := range files {
		devices, err := output(ctx, "losetup", "--noheadings", "--output=NAME", "--associated", file)
		errs = append(errs, err)
		for device := range strings.FieldsSeq(devices) {
			_, err := output(ctx, "losetup", "--detach", device)
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
