package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelet/keelet/test/lab"
)

// netDriver calls the packages that make pods' networks and user namespaces.
func netDriver() lab.Tool {
	return lab.Tool{
		Name: "netdriver", Module: ".", Package: "./internal/testing/netdriver",
		Packages: append(lab.RootlessPackages(), "slirp4netns", "systemd"),
	}
}

// netHost is a workstation, and one of its users.
type netHost struct {
	*lab.Workstation
	t    *testing.T
	root bool
	// path replaces the PATH of the user's commands, if it is set.
	path string
}

func newNetHost(t *testing.T, root bool) *netHost {
	t.Helper()
	w, err := cluster.AddWorkstation(t.Context(), netDriver().Name)
	if err != nil {
		t.Fatal(err)
	}
	h := &netHost{Workstation: w, t: t, root: root}
	t.Cleanup(func() {
		for _, pid := range h.processes("keelet-network") {
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may just have ended.
		}
		h.must(w.Close())
	})
	return h
}

// onEveryUplink runs a test for each user and way out.
func onEveryUplink(t *testing.T, test func(*testing.T, *netHost)) {
	onNetHosts(t, test, "user-pasta", "user-slirp4netns", "root-veth", "root-pasta")
}

// withAndWithoutRoot runs a test on the usual way out of each user.
func withAndWithoutRoot(t *testing.T, test func(*testing.T, *netHost)) {
	onNetHosts(t, test, "user-pasta", "root-veth")
}

func onNetHosts(t *testing.T, test func(*testing.T, *netHost), kinds ...string) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			user, uplink, _ := strings.Cut(kind, "-")
			h := newNetHost(t, user == "root")
			switch uplink {
			case "veth":
				h.sudo("echo 1 >/proc/sys/net/ipv4/ip_forward")
				h.uninstall("pasta", "slirp4netns")
			case "pasta":
				h.uninstall("slirp4netns")
			default:
				h.uninstall("pasta")
			}
			test(t, h)
		})
	}
}

func (h *netHost) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *netHost) eventually(try func() error) {
	h.t.Helper()
	h.must(lab.Poll(h.t.Context(), patience, func(context.Context) error { return try() }))
}

func (h *netHost) is(what, got, want string) {
	h.t.Helper()
	if got != want {
		h.t.Errorf("%s is %q, want %q", what, got, want)
	}
}

func (h *netHost) has(what, text string, parts ...string) {
	h.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			h.t.Errorf("%s lacks %q:\n%s", what, part, text)
		}
	}
}

// uninstall gives the user a PATH that has, of the programs that the tests need, all but some.
func (h *netHost) uninstall(programs ...string) {
	h.t.Helper()
	h.path = filepath.Join(h.Home, "path")
	h.sudo(`mkdir -p path; for p in netdriver sh nsenter newuidmap newgidmap pasta slirp4netns iptables iptables-legacy ip \
		unshare mount umount touch mkdir cat id readlink setsid sleep; do ln -sf "$(command -v $p)" path; done
		cd path; rm -f ` + strings.Join(programs, " "))
}

// sudo runs a script as the workstation's root.
func (h *netHost) sudo(script string) string {
	h.t.Helper()
	out, err := h.RootCommand(h.t.Context(), "sh", "-ec", script).CombinedOutput()
	if err != nil {
		h.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (h *netHost) driverCommand(args ...string) *exec.Cmd {
	cmd := h.Command(h.t.Context(), netDriver().Name, args...)
	if h.root {
		cmd = h.RootCommand(h.t.Context(), netDriver().Name, args...)
	}
	if h.path != "" {
		cmd.Env = append(cmd.Env, "PATH="+h.path)
	}
	return cmd
}

// processes returns those on the workstation's network whose command line has a text.
func (h *netHost) processes(text string) (pids []int) {
	own, _ := os.Readlink(h.Network())
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		// Neither can be read of a process that has ended.
		network, _ := os.Readlink(dir + "/ns/net")
		line, _ := os.ReadFile(dir + "/cmdline")
		if network == own && bytes.Contains(line, []byte(text)) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			pids = append(pids, pid)
		}
	}
	return pids
}

// kill kills the one process whose command line has a text, and waits for its end.
func (h *netHost) kill(text string) {
	h.t.Helper()
	pids := h.processes(text)
	if len(pids) != 1 {
		h.t.Fatalf("the processes with %q are %v, want one", text, pids)
	}
	h.must(syscall.Kill(pids[0], syscall.SIGKILL))
	h.eventually(func() error {
		// The first thread is a zombie while the others still hold its files.
		if threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pids[0])); len(threads) > 1 || slices.Contains(h.processes(text), pids[0]) {
			return errors.New(text + " still runs")
		}
		return nil
	})
}

// awaitNothingLeft waits until the workstation has no trace of any run.
func (h *netHost) awaitNothingLeft() {
	h.t.Helper()
	h.eventually(func() error {
		for _, text := range []string{"keelet-network", "uplink"} {
			if pids := h.processes(text); len(pids) > 0 {
				return fmt.Errorf("the processes %v with %q are left", pids, text)
			}
		}
		if state := h.sudo("ip -o link; nft list tables"); strings.Contains(state, "keelet") {
			return errors.New("something is left:\n" + state)
		}
		return nil
	})
}

// netAgent is a running netdriver.
type netAgent struct {
	*netHost
	cmd      *exec.Cmd
	requests *json.Encoder
	replies  *json.Decoder
}

type netRequest struct {
	Verb    string
	Pod     *netPod `json:",omitzero"`
	Args    []string
	Timeout time.Duration
}

type netReply struct {
	Text, Error string
	Took        time.Duration
}

type netPod struct {
	ID, Namespace, Name, UID, NetNS string
	Ports                           []netPort
	Annotations                     map[string]string

	ip string
	// network is the lab's path to the pod's namespace.
	network netPlace
}

type netPort struct {
	Protocol, HostIP        string
	HostPort, ContainerPort int
}

func (h *netHost) start(args ...string) *netAgent {
	h.t.Helper()
	a, greeting := h.tryStart(args...)
	if greeting.Error != "" {
		h.t.Fatal(greeting.Error)
	}
	return a
}

func (h *netHost) tryStart(args ...string) (*netAgent, netReply) {
	h.t.Helper()
	return h.launch(h.driverCommand(args...))
}

func (h *netHost) launch(cmd *exec.Cmd) (*netAgent, netReply) {
	h.t.Helper()
	a := &netAgent{netHost: h, cmd: cmd}
	in, inErr := a.cmd.StdinPipe()
	out, outErr := a.cmd.StdoutPipe()
	a.cmd.Stderr, a.cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setsid: true}
	h.must(errors.Join(inErr, outErr, a.cmd.Start()))
	h.t.Cleanup(a.die)
	a.requests, a.replies = json.NewEncoder(in), json.NewDecoder(out)
	var greeting netReply
	h.must(a.replies.Decode(&greeting))
	return a, greeting
}

// die kills the agent's process group, as a terminal that is closed does.
func (a *netAgent) die() {
	if a.cmd.ProcessState == nil {
		_ = syscall.Kill(-a.cmd.Process.Pid, syscall.SIGKILL)
		_ = a.cmd.Wait() // It was killed.
	}
}

func (a *netAgent) send(req netRequest) (reply netReply) {
	a.t.Helper()
	if req.Timeout == 0 {
		req.Timeout = patience
	}
	a.must(a.requests.Encode(req))
	a.must(a.replies.Decode(&reply))
	return reply
}

// do makes a request that must succeed.
func (a *netAgent) do(verb string, pod *netPod, args ...string) string {
	a.t.Helper()
	reply := a.send(netRequest{Verb: verb, Pod: pod, Args: args})
	if reply.Error != "" {
		a.t.Fatalf("%s %q: %s\n%s", verb, args, reply.Error, reply.Text)
	}
	return reply.Text
}

// refuses makes a request that must fail with some words.
func (a *netAgent) refuses(verb string, pod *netPod, words ...string) {
	a.t.Helper()
	a.has("the error of "+verb, a.send(netRequest{Verb: verb, Pod: pod}).Error, words...)
}

// sandbox pins a new network namespace, in the agent's own namespaces.
func (a *netAgent) sandbox(name string, ports ...netPort) *netPod {
	a.t.Helper()
	p := &netPod{ID: name, Namespace: "default", Name: name, UID: "uid-" + name, NetNS: filepath.Join(a.Home, name+".netns"), Ports: ports}
	a.do("sh", nil, fmt.Sprintf("touch %[1]s; unshare --net=%[1]s sh -c :", p.NetNS))
	pinned, err := os.Open(fmt.Sprintf("/proc/%d/root%s", a.cmd.Process.Pid, p.NetNS))
	a.must(err)
	a.t.Cleanup(func() { _ = pinned.Close() })
	p.network = netPlace(fmt.Sprint("/proc/self/fd/", pinned.Fd()))
	return p
}

func (a *netAgent) pod(name string, ports ...netPort) *netPod {
	a.t.Helper()
	p := a.sandbox(name, ports...)
	p.ip = a.do("attach", p)
	return p
}

// netPlace is the path of a network namespace.
type netPlace string

// labNetwork is the outside world of every workstation.
const labNetwork netPlace = "/proc/1/ns/net"

func (h *netHost) place() netPlace { return netPlace(h.Network()) }

func (p netPlace) dial(network, address string, timeout time.Duration) (conn net.Conn, err error) {
	err = lab.WithinNetwork(string(p), func() error {
		if conn, err = net.DialTimeout(network, address, timeout); err != nil {
			return err
		}
		return conn.SetDeadline(time.Now().Add(timeout))
	})
	return conn, err
}

// ask sends one message and returns the answer. It tries once, so a lost datagram is a failure.
func (p netPlace) ask(network, address string, message []byte, timeout time.Duration) (string, error) {
	conn, err := p.dial(network, address, timeout)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if _, err := conn.Write(message); err != nil {
		return "", err
	}
	answer := make([]byte, 4096)
	n, err := conn.Read(answer)
	return string(answer[:n]), err
}

// serve answers each message, over TCP and UDP, until the test ends.
func (h *netHost) serve(at netPlace, address string, answer func(network string, client net.Addr, message []byte) []byte) {
	h.t.Helper()
	var listener net.Listener
	var socket net.PacketConn
	h.must(lab.WithinNetwork(string(at), func() (err error) {
		if listener, err = net.Listen("tcp", address); err == nil {
			socket, err = net.ListenPacket("udp", address)
		}
		return err
	}))
	h.t.Cleanup(func() { _, _ = listener.Close(), socket.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				message := make([]byte, 4096)
				for n, err := conn.Read(message); err == nil; n, err = conn.Read(message) {
					_, _ = conn.Write(answer("tcp", conn.RemoteAddr(), message[:n]))
				}
			}()
		}
	}()
	go func() {
		message := make([]byte, 4096)
		for n, client, err := socket.ReadFrom(message); err == nil; n, client, err = socket.ReadFrom(message) {
			if reply := answer("udp", client, message[:n]); reply != nil {
				_, _ = socket.WriteTo(reply, client)
			}
		}
	}()
}

// mirror tells each client the address that it came from.
func (h *netHost) mirror(at netPlace, address string) {
	h.t.Helper()
	h.serve(at, address, func(_ string, client net.Addr, _ []byte) []byte {
		host, _, _ := net.SplitHostPort(client.String())
		return []byte(host)
	})
}

// outside starts a mirror beyond the workstation, and returns its address.
func (h *netHost) outside() string {
	h.t.Helper()
	h.mirror(labNetwork, h.Gateway+":7000")
	return h.Gateway + ":7000"
}

// reaches checks that a mirror answers at once over UDP and TCP, and sees a source.
func (h *netHost) reaches(from netPlace, address, source string) {
	h.t.Helper()
	for _, network := range []string{"udp", "tcp"} {
		got, err := from.ask(network, address, []byte{0}, 15*time.Second)
		if err != nil || got != source {
			h.t.Errorf("%s to %s came from %q (%v), want %s", network, address, got, err, source)
		}
	}
}

// misses checks that no mirror answers.
func (h *netHost) misses(from netPlace, address string) {
	h.t.Helper()
	for _, network := range []string{"udp", "tcp"} {
		if got, err := from.ask(network, address, []byte{0}, 250*time.Millisecond); err == nil {
			h.t.Errorf("%s to %s was answered with %q", network, address, got)
		}
	}
}

// echo serves one TCP connection, and answers only once the client has finished.
func (h *netHost) echo(at netPlace, address string) {
	h.t.Helper()
	var listener net.Listener
	h.must(lab.WithinNetwork(string(at), func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	h.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			all, _ := io.ReadAll(conn) // The client compares what comes back.
			_, _ = conn.Write(all)
		}
	}()
}

// roundTrip sends some bytes to an echo, and returns how long each direction took.
func (h *netHost) roundTrip(from netPlace, address string, size int) (there, back time.Duration) {
	h.t.Helper()
	conn, err := from.dial("tcp", address, patience)
	h.must(err)
	defer conn.Close()
	sent := make([]byte, size)
	_, _ = rand.Read(sent)
	began := time.Now()
	_, err = conn.Write(sent)
	h.must(errors.Join(err, conn.(*net.TCPConn).CloseWrite()))
	first := make([]byte, 1)
	_, err = conn.Read(first)
	h.must(err)
	there = time.Since(began)
	rest, err := io.ReadAll(conn)
	if err != nil || !bytes.Equal(slices.Concat(first, rest), sent) {
		h.t.Errorf("%d bytes went to %s, and %d came back or they differ: %v", size, address, 1+len(rest), err)
	}
	return there, time.Since(began) - there
}
