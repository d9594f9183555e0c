package runnet

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const programTimeout = 10 * time.Second

// uplinkCommands returns the programs that can be an uplink, the better first. Each has the
// namespace as its standard input, which needs no mount and no right to look into the holder.
func uplinkCommands() [][]string {
	const namespace = "/proc/self/fd/0"
	return [][]string{
		{
			"pasta", "--foreground", "--quiet", "--stderr", "--ipv4-only", "--config-net", "--ns-ifname", uplinkName,
			"--netns", namespace, "--no-netns-quit",
			// As "nobody" it could not enter the namespace.
			"--runas", "0:0",
			// By default it takes the host's address, which pods then cannot reach.
			"--address", nth(tapSubnet, 100).String(), "--netmask", strconv.Itoa(tapSubnet.Bits()), "--gateway", nth(tapSubnet, 2).String(),
			// By default each of these joins the run to the host's loopback, or opens ports of the host.
			"--no-map-gw", "--tcp-ports", "none", "--udp-ports", "none", "--tcp-ns", "none", "--udp-ns", "none",
		},
		{
			"slirp4netns", "--configure", "--mtu=65520", "--cidr=" + tapSubnet.String(), "--disable-host-loopback", "--disable-dns",
			"--netns-type=path", namespace, uplinkName,
		},
	}
}

func (u *uplink) connectProgram() (ended <-chan error, err error) {
	if p, missing := missingUplink(); missing {
		return nil, fmt.Errorf("%s (run: %s)", p.What, p.Cure)
	}
	var failures error
	for _, argv := range uplinkCommands() {
		if ended, err = u.start(argv); err == nil {
			return ended, nil
		}
		if !errors.Is(err, exec.ErrNotFound) {
			failures = errors.Join(failures, err)
		}
	}
	return nil, failures
}

// start returns once the program has added its route. Packets wait in the tap device until it reads them.
func (u *uplink) start(argv []string) (<-chan error, error) {
	changes, err := u.routeChanges()
	if err != nil {
		return nil, err
	}
	defer changes.Close()
	var output lastOutput
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = u.namespace.file, &output, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := u.adopt(cmd); err != nil {
		return nil, err
	}
	ended := make(chan error, 1)
	go func() {
		_ = cmd.Wait() // Its state says the same.
		ended <- fmt.Errorf("%s ended with %s%s", argv[0], cmd.ProcessState, output.summary())
		_ = changes.Close()
	}()
	err = changes.SetReadDeadline(time.Now().Add(programTimeout))
	for err == nil {
		if _, err = changes.Read(make([]byte, 1)); err == nil && u.hasDefaultRoute() {
			return ended, nil
		}
	}
	_ = cmd.Process.Kill() // It has probably ended.
	if failure := <-ended; !errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, failure
	}
	return nil, fmt.Errorf("%s did not start within %v%s", argv[0], programTimeout, output.summary())
}

func (u *uplink) adopt(cmd *exec.Cmd) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.stopped {
		return errGone
	}
	err := cmd.Start()
	u.program = cmd.Process
	return err
}

// routeChanges returns a socket that gets a message for each change of the run's routes.
func (u *uplink) routeChanges() (*os.File, error) {
	var fd int
	err := u.namespace.do(func() (err error) {
		fd, err = unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_NO_ENOBUFS, 1),
		unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_IPV4_ROUTE}),
	); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "route changes"), nil
}

func (u *uplink) hasDefaultRoute() bool {
	routes, _ := u.links.RouteList(nil, unix.AF_INET) // A dump that a change interrupts is followed by another.
	return slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Gw != nil })
}

// lastOutput keeps the end of what a program writes.
type lastOutput struct{ text []byte }

func (o *lastOutput) Write(p []byte) (int, error) {
	o.text = append(o.text, p...)
	o.text = o.text[max(0, len(o.text)-16<<10):]
	return len(p), nil
}

// summary returns the last lines that could be the reason for an exit, after a colon.
func (o *lastOutput) summary() string {
	// Debian 12's pasta follows a complaint with its usage, and each line with one about syslog.
	text, _, _ := strings.Cut(string(o.text), "Usage:")
	var lines []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasSuffix(line, "to syslog") {
			lines = append(lines, line)
		}
	}
	if len(lines) == 0 {
		return ""
	}
	return ": " + strings.Join(lines[max(0, len(lines)-3):], "; ")
}
