package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelet/keelet/test/lab"
)

func (h *netHost) awaitWayOut(p *netPod, outside string) {
	h.t.Helper()
	h.eventually(func() error {
		_, err := p.network.ask("tcp", outside, []byte{0}, 200*time.Millisecond)
		return err
	})
}

func TestRunNetworkConnectsPods(t *testing.T) {
	onEveryUplink(t, func(t *testing.T, h *netHost) {
		outside := h.outside()
		// No socket's address can hold this path.
		dir := filepath.Join(h.Home, strings.Repeat("long", 40))
		agent := h.start("run", dir)
		a := agent.pod("a")
		h.reaches(a.network, outside, h.IP)
		h.is("the warning", agent.do("warnings", nil), "")

		b := agent.pod("b")
		h.mirror(b.network, ":80")
		h.reaches(a.network, b.ip+":80", a.ip)
		h.reaches(b.network, b.ip+":80", b.ip)
		h.reaches(b.network, "127.0.0.1:80", "127.0.0.1")
		h.is("the address after a second attach", agent.do("attach", b), b.ip)
		h.is("a probe's source", agent.do("dial", nil, "tcp", b.ip+":80"), "10.213.0.1")
		h.is("a datagram's source", agent.do("dial", nil, "udp", b.ip+":80"), "10.213.0.1")
		h.has("a probe of a closed port", agent.send(netRequest{Verb: "dial", Args: []string{"tcp", b.ip + ":81"}}).Error, "connection refused")

		h.mirror(h.place(), h.IP+":7001")
		if _, err := a.network.ask("tcp", h.IP+":7001", []byte{0}, patience); err != nil {
			t.Errorf("a pod does not reach the host's own address: %v", err)
		}
		h.misses(h.place(), "127.0.0.1:80")

		agent.do("detach", b)
		agent.do("detach", b)
		h.is("whether it is held", agent.do("holds", b), "false")
		h.misses(a.network, b.ip+":80")
		if again := agent.do("attach", b); again == b.ip || again == a.ip {
			t.Errorf("the address %s was given again at once", again)
		}

		agent.do("shutdown", nil)
		h.is("the run's directory", h.sudo("ls -A "+dir), "")
		h.awaitNothingLeft()
	})
}

func TestRunNetworkKeepsPodsFromTheHostsLoopback(t *testing.T) {
	onEveryUplink(t, func(_ *testing.T, h *netHost) {
		h.mirror(h.place(), "127.0.0.1:7002")
		agent := h.start("run", "state")
		p := agent.pod("p")
		// These are the pod's gateway, its nameserver, and the gateways of each uplink.
		for _, address := range []string{"127.0.0.1", "10.213.0.1", agent.do("nameserver", nil), "169.254.74.2", "169.254.76.0", h.Gateway} {
			h.misses(p.network, address+":7002")
		}
		h.has("a probe of 127.0.0.1", agent.send(netRequest{Verb: "dial", Args: []string{"tcp", "127.0.0.1:7002"}}).Error, "connection refused")
	})
}

func TestRunNetworkAvoidsTheHostsRoutes(t *testing.T) {
	t.Parallel()
	h := newNetHost(t, false)
	h.sudo("ip route add 10.0.0.0/8 via " + h.Gateway + " table 52")
	h.is("the pod's address", h.start("run", "state").pod("p").ip, "172.29.0.2")
}

func TestRunNetworkOutlivesItsAgent(t *testing.T) {
	withAndWithoutRoot(t, func(t *testing.T, h *netHost) {
		outside := h.outside()
		h.nameserver("127.0.0.53", "192.0.2.1")
		// A script that starts the agent may wait for the end of a pipe that it has left open.
		waiting, inherited, err := os.Pipe()
		h.must(err)
		defer waiting.Close()
		cmd := h.driverCommand("run", "state")
		cmd.ExtraFiles = []*os.File{5: inherited}
		agent, greeting := h.launch(cmd)
		h.is("the error", greeting.Error, "")
		h.must(inherited.Close())
		a := agent.pod("a", netPort{HostPort: 8080, ContainerPort: 80}, netPort{Protocol: "UDP", HostPort: 8080, ContainerPort: 80})
		h.mirror(a.network, ":80")
		dns, namespaces := agent.do("nameserver", nil), agent.do("sh", nil, "readlink /proc/self/ns/user /proc/self/ns/mnt")
		agent.die()
		h.must(waiting.SetReadDeadline(time.Now().Add(patience)))
		_, err = io.ReadAll(waiting)
		h.must(err)
		// A logout does this.
		h.sudo(fmt.Sprint("rm -r /run/user/", lab.UserID))

		h.reaches(a.network, outside, h.IP)
		h.reaches(h.place(), "127.0.0.1:8080", "10.213.0.1")
		h.resolves(a, dns, "192.0.2.1")

		agent = h.start("run", "state")
		h.is("whether it is held", agent.do("holds", a), "true")
		h.is("the namespaces", agent.do("sh", nil, "readlink /proc/self/ns/user /proc/self/ns/mnt"), namespaces)
		b := agent.pod("b")
		if b.ip == a.ip {
			t.Errorf("two pods have %s", a.ip)
		}
		h.reaches(b.network, a.ip+":80", b.ip)
	})
}

func TestRunNetworkRecoversFromAKilledHolder(t *testing.T) {
	onEveryUplink(t, func(_ *testing.T, h *netHost) {
		outside := h.outside()
		agent := h.start("run", "state")
		port := netPort{HostPort: 8080, ContainerPort: 80}
		a := agent.pod("a", port)
		h.kill("keelet-network")
		h.is("the lost pods", agent.do("lost", nil), "a")
		h.is("whether it is held", agent.do("holds", a), "false")
		h.awaitNothingLeft()
		agent.do("detach", a)
		agent.do("ready", nil)
		h.reaches(agent.pod("b", port).network, outside, h.IP)

		// Only the files are left after this, as after a reboot.
		agent.die()
		h.kill("keelet-network")
		h.awaitNothingLeft()
		agent = h.start("run", "state")
		h.is("whether it is held", agent.do("holds", &netPod{ID: "b"}), "false")
		agent.do("detach", &netPod{ID: "b"})
		h.reaches(agent.pod("c", port).network, outside, h.IP)
	})
}

func TestRunNetworkRestartsItsUplink(t *testing.T) {
	onNetHosts(t, func(_ *testing.T, h *netHost) {
		outside := h.outside()
		p := h.start("run", "state").pod("p")
		h.kill("uplink")
		h.awaitWayOut(p, outside)
	}, "user-pasta", "user-slirp4netns")
}

func TestRunNetworksWorkSideBySide(t *testing.T) {
	withAndWithoutRoot(t, func(_ *testing.T, h *netHost) {
		outside := h.outside()
		one, two := h.start("run", "one"), h.start("run", "two")
		a, b := one.pod("a"), two.pod("b")
		h.reaches(a.network, outside, h.IP)
		h.reaches(b.network, outside, h.IP)
		h.mirror(a.network, ":80")
		h.misses(b.network, a.ip+":80")
		one.do("shutdown", nil)
		h.reaches(b.network, outside, h.IP)
		two.do("shutdown", nil)
		h.awaitNothingLeft()
	})
}

func TestRunNetworkEndsWhenNothingNeedsIt(t *testing.T) {
	withAndWithoutRoot(t, func(_ *testing.T, h *netHost) {
		outside := h.outside()
		used, removed := h.start("run", "used"), h.start("run", "removed")
		p := used.pod("p")
		used.die()
		removed.pod("q")
		removed.die()
		h.sudo("rm -r removed")
		h.start("run", "empty").die()
		h.eventually(func() error {
			if pids := h.processes("keelet-network"); len(pids) != 1 {
				return fmt.Errorf("the holders are %v, want one", pids)
			}
			return nil
		})
		h.is("the empty run's directory", h.sudo("ls -A empty"), "")
		h.reaches(p.network, outside, h.IP)
	})
}

func TestRunNetworkStartsWithNoWayOut(t *testing.T) {
	withAndWithoutRoot(t, func(_ *testing.T, h *netHost) {
		outside := h.outside()
		h.sudo("ip route del default")
		agent := h.start("run", "state")
		a, b := agent.pod("a"), agent.pod("b")
		h.has("the warning", agent.do("warnings", nil), "no way out", "default route")
		h.mirror(b.network, ":80")
		h.reaches(a.network, b.ip+":80", a.ip)

		h.sudo("ip route add default via " + h.Gateway)
		h.awaitWayOut(a, outside)
		h.eventually(func() error {
			if warning := agent.do("warnings", nil); warning != "" {
				return errors.New(warning)
			}
			return nil
		})
	})
}

func TestRunNetworkNamesWhatItsUplinkLacks(t *testing.T) {
	t.Parallel()
	const forward = "echo 1 >/proc/sys/net/ipv4/ip_forward; "
	for _, c := range []struct {
		name, setUp string
		root, pasta bool
		words       []string
	}{
		{name: "pasta", setUp: ":", words: []string{"neither pasta nor slirp4netns", "apt-get install passt"}},
		{name: "tun", setUp: "chmod 600 /dev/net/tun", pasta: true, words: []string{"chmod 666 /dev/net/tun"}},
		{name: "forwarding", setUp: ":", root: true, words: []string{"net.ipv4.ip_forward=1", "install passt"}},
		{name: "iptables", setUp: forward + "iptables-nft -P FORWARD DROP", root: true, words: []string{"FORWARD policy of iptables "}},
		{name: "iptables-legacy", setUp: forward + "iptables-legacy -P FORWARD DROP", root: true, words: []string{"FORWARD policy of iptables-legacy"}},
		{
			name: "nftables", root: true, words: []string{"inet wall through"},
			setUp: forward + "nft 'add table inet wall; add chain inet wall through { type filter hook forward priority 0; policy drop; }'",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			h := newNetHost(t, c.root)
			outside := h.outside()
			h.sudo(c.setUp)
			if !c.pasta {
				h.uninstall("pasta", "slirp4netns")
			}
			checked, err := h.driverCommand("check").Output()
			h.must(err)
			h.has("the check", string(checked), append(c.words, "fatal=false")...)
			agent := h.start("run", "state")
			p := agent.pod("p")
			warning := agent.do("warnings", nil)
			h.has("the warning", warning, append(c.words, "no way out")...)
			h.misses(p.network, outside)

			if c.name == "pasta" {
				h.uninstall("slirp4netns")
			} else {
				_, cure, _ := strings.Cut(warning, "run: ")
				cure, _, _ = strings.Cut(cure, ")")
				h.sudo(`sudo() { "$@"; }; sysctl() { echo "${1#*=}" >"/proc/sys/$(echo "${1%=*}" | tr . /)"; }; ` + cure)
			}
			h.awaitWayOut(p, outside)
		})
	}
}

func TestRunNetworkLeavesTheHostsFirewallAlone(t *testing.T) {
	t.Parallel()
	h := newNetHost(t, true)
	outside := h.outside()
	h.sudo("echo 1 >/proc/sys/net/ipv4/ip_forward")
	routed := h.start("run", "routed").pod("a")
	h.sudo("nft flush ruleset")
	h.reaches(routed.network, outside, h.IP)

	// Docker does this, and pasta's packets are not forwarded.
	h.sudo("iptables -P FORWARD DROP")
	before := h.sudo("nft -s list ruleset")
	agent := h.start("run", "translated")
	h.reaches(agent.pod("b").network, outside, h.IP)
	h.is("the warning", agent.do("warnings", nil), "")
	h.is("the host's rules", h.sudo("nft -s list ruleset"), before)
}

func TestRunNetworkPublishesHostPorts(t *testing.T) {
	withAndWithoutRoot(t, func(t *testing.T, h *netHost) {
		both := func(ip string, port int) []netPort {
			return []netPort{{"TCP", ip, port, 80}, {"UDP", ip, port, 80}}
		}
		agent := h.start("run", "state")
		p := agent.pod("p", slices.Concat(both("", 8080), both("0.0.0.0", 8081), both("::1", 8082), []netPort{{HostPort: 8083, ContainerPort: 81}})...)

		// A client that starts before its server gets through once that listens.
		early, err := h.place().dial("udp", "127.0.0.1:8080", patience)
		h.must(err)
		defer early.Close()
		_, err = early.Write([]byte{0})
		h.must(err)
		h.misses(h.place(), "127.0.0.1:8080")
		h.mirror(p.network, ":80")
		answered := func() {
			t.Helper()
			_, err = early.Write([]byte{0})
			h.must(err)
			_, err = early.Read(make([]byte, 64))
			h.must(err)
		}
		answered()

		const gateway = "10.213.0.1"
		h.reaches(h.place(), "127.0.0.1:8080", gateway)
		h.misses(labNetwork, h.IP+":8080")
		h.reaches(labNetwork, h.IP+":8081", gateway)
		h.reaches(h.place(), "127.0.0.9:8081", gateway)
		h.misses(h.place(), "[::1]:8081")
		h.reaches(h.place(), "[::1]:8082", gateway)
		h.echo(p.network, ":81")
		h.roundTrip(h.place(), "127.0.0.1:8083", 8<<20)

		h.mirror(h.place(), "0.0.0.0:9000")
		q := agent.sandbox("q")
		for want, port := range map[string]netPort{
			"127.0.0.1:8080/TCP is in use by pod default/p": {"TCP", "", 8080, 80},
			"127.0.0.1:8081/UDP is in use by pod default/p": {"UDP", "", 8081, 80},
			"127.0.0.1:9000/TCP is in use;":                 {"TCP", "", 9000, 80},
			"127.0.0.1:9000/UDP is in use;":                 {"UDP", "", 9000, 80},
			"192.0.2.7:9001/TCP: this host does not have":   {"TCP", "192.0.2.7", 9001, 80},
		} {
			// The first port must be free again after each failure.
			q.Ports = []netPort{{"TCP", "", 8090, 80}, port}
			agent.refuses("attach", q, want)
		}
		q.Ports = both("", 80)
		if h.root {
			agent.do("attach", q)
		} else {
			agent.refuses("attach", q, "127.0.0.1:80/TCP needs root", "ip_unprivileged_port_start=80")
		}

		open, err := h.place().dial("tcp", "127.0.0.1:8080", patience)
		h.must(err)
		defer open.Close()
		agent.do("detach", p)
		if _, err := open.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("a connection to a detached pod gives %v, want a reset", err)
		}
		// The same client reaches the pod that has the port next.
		h.mirror(agent.pod("next", both("", 8080)...).network, ":80")
		answered()
	})
}

func TestRunNetworkLimitsBandwidth(t *testing.T) {
	t.Parallel()
	h := newNetHost(t, false)
	agent := h.start("run", "state")
	client, limited := agent.pod("client"), agent.sandbox("limited")
	limited.Annotations = map[string]string{"kubernetes.io/ingress-bandwidth": "8M", "kubernetes.io/egress-bandwidth": "4M"}
	limited.ip = agent.do("attach", limited)
	h.echo(limited.network, ":80")
	// At those rates these bytes take 0.4 s and 0.8 s, less a first burst.
	if there, back := h.roundTrip(client.network, limited.ip+":80", 400_000); there < 300*time.Millisecond || back < 600*time.Millisecond {
		t.Errorf("400 kB took %v in and %v out", there, back)
	}
}

// The parts of a DNS message that the tests look at.
const (
	dnsA, dnsAAAA              = 1, 28
	dnsNoError, dnsFailure     = 0, 2
	dnsCodeByte, dnsAnswerByte = 3, 7
)

// nameserver knows every name by one IPv4 address.
func (h *netHost) nameserver(at, address string) {
	h.t.Helper()
	h.serve(h.place(), at+":53", func(network string, _ net.Addr, query []byte) []byte {
		if network == "tcp" {
			query = query[2:]
		}
		answer := slices.Clone(query)
		answer[2] |= 0x80
		if query[len(query)-3] == dnsA {
			answer[dnsAnswerByte] = 1
			answer = append(append(answer, 0xc0, 12, 0, dnsA, 0, 1, 0, 0, 0, 30, 0, 4), net.ParseIP(address).To4()...)
		}
		return dnsFramed(network, answer)
	})
}

func dnsFramed(network string, message []byte) []byte {
	if network == "tcp" {
		return append([]byte{0, byte(len(message))}, message...)
	}
	return message
}

func (h *netHost) lookUp(p *netPod, network, server string, kind byte) (code byte, address string) {
	h.t.Helper()
	query := append([]byte("id\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x03www\x04test\x00\x00"), kind, 0, 1)
	answer, err := p.network.ask(network, server+":53", dnsFramed(network, query), patience)
	h.must(err)
	if network == "tcp" {
		answer = answer[2:]
	}
	h.is("the answer's ID", answer[:2], "id")
	if answer[dnsAnswerByte] > 0 {
		address = net.IP(answer[len(answer)-4:]).String()
	}
	return answer[dnsCodeByte] & 0xf, address
}

func (h *netHost) resolves(p *netPod, server, want string) {
	h.t.Helper()
	for _, network := range []string{"udp", "tcp"} {
		_, got := h.lookUp(p, network, server, dnsA)
		h.is("the answer over "+network, got, want)
	}
}

func TestRunNetworkForwardsDNSByTheHostsPresentServers(t *testing.T) {
	withAndWithoutRoot(t, func(t *testing.T, h *netHost) {
		agent := h.start("run", "state")
		p, server := agent.pod("p"), agent.do("nameserver", nil)
		if code, _ := h.lookUp(p, "udp", server, dnsA); code != dnsFailure {
			t.Errorf("with no server the code is %d, want SERVFAIL", code)
		}
		h.nameserver("127.0.0.53", "192.0.2.1")
		h.resolves(p, server, "192.0.2.1")
		if code, address := h.lookUp(p, "udp", server, dnsAAAA); code != dnsNoError || address != "" {
			t.Errorf("an AAAA query for an IPv4 name gets code %d and %q, want an empty answer", code, address)
		}

		// The host changes networks, and its first server is silent.
		h.serve(h.place(), "127.0.0.54:53", func(string, net.Addr, []byte) []byte { return nil })
		h.nameserver("127.0.0.55", "192.0.2.2")
		h.sudo(`printf 'nameserver 127.0.0.54\nnameserver 127.0.0.55\n' >/etc/resolv.new; mv /etc/resolv.new /etc/resolv.conf`)
		h.resolves(p, server, "192.0.2.2")
	})
}

func TestRunNetworkRefusesWhatItDoesNotUnderstand(t *testing.T) {
	t.Parallel()
	h := newNetHost(t, false)
	agent := h.start("run", "state")
	socket := filepath.Join(h.Home, "state", "holder.sock")
	for request, want := range map[string]string{
		`{"version":1,"verb":"hello","later":true}`: `"verbs":["hello","attach","detach","socket","warnings","shutdown","services"]`,
		`{"version":1,"verb":"later"}`:              "held by an older keelet",
		`{"version":2,"verb":"shutdown"}`:           "protocol 1, not 2",
		`{"version":1,"verb":"attach","id":"p"}`:    "namespace did not arrive",
	} {
		got, err := labNetwork.ask("unix", socket, []byte(request), patience)
		h.must(err)
		h.has("the reply to "+request, got, want)
	}
	p := agent.sandbox("p")
	agent.refuses("attach", &netPod{ID: "p", NetNS: "/etc/passwd"}, "entering the network namespace")
	agent.refuses("attach", &netPod{ID: "p", NetNS: "/proc/self/ns/net"}, "is the host's")
	agent.do("attach", p)

	h.root = true
	_, greeting := h.tryStart("run", "state")
	h.has("root's error", greeting.Error, "belongs to a run of another user")
	if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v (%v), want mode 0600", info, err)
	}
}
