package runnet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	isolatedVariable = "RUNNET_TEST_ISOLATED"
	// waitLimit ends a wait that has failed.
	waitLimit = 20 * time.Second
)

// onOwnNetwork runs a test again in a process with a user and a network namespace of its own. It
// thus has only an ordinary user's rights, and a host whose ports are all free.
func onOwnNetwork(t *testing.T, test func(*testNetwork)) {
	t.Parallel()
	if os.Getenv(isolatedVariable) == "" {
		cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), isolatedVariable+"=1", "GORACE=atexit_sleep_ms=0")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS") {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	n := &testNetwork{T: t}
	n.must(netlink.LinkSetUp(loopback))
	var err error
	n.network, err = newNetwork()
	n.must(err)
	n.must(n.apply(ServiceUpdate{Complete: true}))
	test(n)
}

type testNetwork struct {
	*testing.T
	network *network
}

func (n *testNetwork) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *testNetwork) is(got, want string) {
	n.Helper()
	if got != want {
		n.Fatalf("got %q, want %q", got, want)
	}
}

// apply also returns the listeners' failures.
func (n *testNetwork) apply(u ServiceUpdate) error {
	u.Subnet, u.Domain = netip.MustParsePrefix("10.96.0.0/16"), "cluster.local"
	failures, err := n.network.services.update(u)
	for _, f := range failures {
		err = errors.Join(err, errors.New(f.Service+": "+f.Cause))
	}
	return err
}

func (n *testNetwork) set(services ...Service) {
	n.Helper()
	n.must(n.apply(ServiceUpdate{Set: services}))
}

// testPod answers each message to port 8080 with its name and the client's address.
type testPod struct {
	*namespace
	address netip.Addr
}

func (n *testNetwork) pod(name string) testPod {
	n.Helper()
	inside, err := newNamespace()
	n.must(err)
	address, err := n.network.attach(request{ID: name}, inside.file, func() bool { return false })
	n.must(err)
	var streams net.Listener
	var datagrams net.PacketConn
	n.must(inside.do(func() (err error) {
		if streams, err = net.Listen("tcp4", ":8080"); err == nil {
			datagrams, err = net.ListenPacket("udp4", ":8080")
		}
		return err
	}))
	answer := func(client net.Addr) []byte {
		return fmt.Append(nil, name, " ", netip.MustParseAddrPort(client.String()).Addr())
	}
	go acceptAll(streams, func(conn net.Conn) {
		defer conn.Close()
		for _, err := conn.Read(make([]byte, 1)); err == nil; _, err = conn.Read(make([]byte, 1)) {
			_, _ = conn.Write(answer(conn.RemoteAddr()))
		}
	})
	go func() {
		for _, client, err := datagrams.ReadFrom(make([]byte, 1)); err == nil; _, client, err = datagrams.ReadFrom(make([]byte, 1)) {
			_, _ = datagrams.WriteTo(answer(client), client)
		}
	}()
	return testPod{inside, address}
}

const (
	webAddress  = "10.96.1.1:80"
	refused     = "refused"
	hostAddress = "127.0.0.1:30080"
)

// web has both protocols.
func web(pods ...testPod) Service { return serviceAt("web", webAddress, pods...) }

func serviceAt(name, address string, pods ...testPod) Service {
	s := Service{Name: name}
	for _, protocol := range []string{"tcp", "udp"} {
		f := Frontend{Protocol: protocol, Address: netip.MustParseAddrPort(address)}
		for _, p := range pods {
			f.Targets = append(f.Targets, netip.AddrPortFrom(p.address, 8080))
		}
		s.Frontends = append(s.Frontends, f)
	}
	return s
}

func describeFailure(err error) string {
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) {
		return refused
	}
	return strings.ReplaceAll(err.Error(), " ", "_")
}

func talk(conn net.Conn) string {
	data := make([]byte, 64)
	_ = conn.SetDeadline(time.Now().Add(waitLimit)) // The write fails too.
	size, err := io.WriteString(conn, "?")
	if err == nil {
		size, err = conn.Read(data)
	}
	if err != nil {
		return describeFailure(err)
	}
	return string(data[:size])
}

func nameIn(answer string) string { return strings.Fields(answer)[0] }

func (n *testNetwork) call(dial dialFunc, protocol, address string) string {
	conn, err := dial(n.Context(), protocol+"4", address)
	if err != nil {
		return describeFailure(err)
	}
	defer conn.Close()
	return talk(conn)
}

func (n *testNetwork) connect(dial dialFunc, protocol, address string) net.Conn {
	n.Helper()
	conn, err := dial(n.Context(), protocol+"4", address)
	n.must(err)
	return conn
}

// answerers returns who answers many new connections to webAddress.
func (n *testNetwork) answerers(dial dialFunc, protocol string) string {
	names := map[string]bool{}
	for range 100 {
		names[nameIn(n.call(dial, protocol, webAddress))] = true
	}
	return strings.Join(slices.Sorted(maps.Keys(names)), " ")
}

func TestAClusterIPLeadsToEachTargetAndKeepsTheClientsAddress(t *testing.T) {
	onOwnNetwork(t, func(n *testNetwork) {
		client, a, b, c := n.pod("client"), n.pod("a"), n.pod("b"), n.pod("c")
		for _, protocol := range []string{"tcp", "udp"} {
			n.set(web(a))
			n.is(n.call(client.dial, protocol, webAddress), "a "+client.address.String())
			n.set(web(a, b, c))
			n.is(n.answerers(client.dial, protocol), "a b c")
			n.set(web(b, c))
			n.is(n.answerers(client.dial, protocol), "b c")
		}
	})
}

func TestAPodReachesItselfThroughItsService(t *testing.T) {
	onOwnNetwork(t, func(n *testNetwork) {
		a := n.pod("a")
		n.set(web(a))
		for _, protocol := range []string{"tcp", "udp"} {
			n.is(n.call(a.dial, protocol, webAddress), "a "+n.network.pool.gateway().String())
		}
	})
}

func TestWhatHasNoTargetIsRefused(t *testing.T) {
	onOwnNetwork(t, func(n *testNetwork) {
		client, a := n.pod("client"), n.pod("a")
		for _, change := range []ServiceUpdate{{Set: []Service{web()}}, {Remove: []string{"web"}}, {Complete: true}} {
			n.set(web(a))
			n.is(n.call(client.dial, "tcp", "10.96.1.1:81"), refused)
			open := n.connect(client.dial, "tcp", webAddress)
			n.must(n.apply(change))
			n.is(n.answerers(client.dial, "tcp"), refused)
			n.is(n.answerers(client.dial, "udp"), refused)
			n.is(nameIn(talk(open)), "a")
		}
	})
}

func TestSessionAffinity(t *testing.T) {
	onOwnNetwork(t, func(n *testNetwork) {
		client := n.pod("client")
		pods := map[string]testPod{"a": n.pod("a"), "b": n.pod("b"), "c": n.pod("c")}
		set := func(seconds uint32, without string) {
			var chosen []testPod
			for _, name := range []string{"a", "b", "c"} {
				if name != without {
					chosen = append(chosen, pods[name])
				}
			}
			s := web(chosen...)
			s.Frontends[0].AffinitySeconds = seconds
			n.set(s)
		}
		only := func() string {
			name := n.answerers(client.dial, "tcp")
			if _, one := pods[name]; !one {
				n.Fatalf("one client was answered by %q", name)
			}
			return name
		}
		set(3600, "")
		first := only()
		set(3600, first)
		second := only()
		if second == first {
			n.Fatalf("the client stays with %s, which has gone", first)
		}
		set(3600, "")
		n.is(only(), second)

		set(0, "")
		n.is(n.answerers(client.dial, "tcp"), "a b c")
	})
}

func TestSessionAffinityEndsAfterItsTimeout(t *testing.T) {
	onOwnNetwork(t, func(n *testNetwork) {
		client, a, b := n.pod("client"), n.pod("a"), n.pod("b")
		// Each of many Services makes its own choice, so some choose b once they are free to.
		answerers := func(pods ...testPod) string {
			names := map[string]bool{}
			for i := range 40 {
				address := fmt.Sprintf("10.96.2.%d:80", i)
				s := serviceAt(address, address, pods...)
				s.Frontends, s.Frontends[0].AffinitySeconds = s.Frontends[:1], 1
				n.set(s)
				names[nameIn(n.call(client.dial, "tcp", address))] = true
			}
			return strings.Join(slices.Sorted(maps.Keys(names)), " ")
		}
		n.is(answerers(a), "a")
		time.Sleep(1100 * time.Millisecond)
		n.is(answerers(a, b), "a b")
	})
}

func TestAUDPFlowFollowsItsServicesTargets(t *testing.T) {
	onOwnNetwork(t, func(n *testNetwork) {
		client, a, b := n.pod("client"), n.pod("a"), n.pod("b")
		published := func(pods ...testPod) Service { return withListeners(web(pods...)) }
		n.set(published())
		flow := n.connect(client.dial, "udp", webAddress)
		n.is(talk(flow), refused)
		n.set(published(a))
		fromHost := n.connect(new(net.Dialer).DialContext, "udp", hostAddress)
		both := func() string { return nameIn(talk(flow)) + nameIn(talk(fromHost)) }
		n.is(both(), "aa")
		for range 10 {
			n.set(published(a, b))
			n.is(both(), "aa")
			n.set(published(a))
		}
		n.set(published(b))
		n.is(both(), "bb")
		n.set(published())
		n.is(talk(flow), refused)
	})
}

func withListeners(s Service) Service {
	for _, f := range s.Frontends {
		s.Listeners = append(s.Listeners, Listener{f.Protocol, netip.MustParseAddrPort(hostAddress), f.Address})
	}
	return s
}

func TestAPublishedPortLosesNoConnectionWhileTargetsChange(t *testing.T) {
	onOwnNetwork(t, func(n *testNetwork) {
		dial, pods := new(net.Dialer).DialContext, []testPod{n.pod("a"), n.pod("b")}
		tcpOnly := func(pod testPod) Service {
			return withListeners(Service{Name: "web", Frontends: web(pod).Frontends[:1]})
		}
		n.set(tcpOnly(pods[0]))
		open := n.connect(dial, "tcp", hostAddress)
		n.is(nameIn(talk(open)), "a")
		n.is(n.call(dial, "tcp", "127.0.0.2:30080"), refused)

		var done atomic.Bool
		go func() {
			defer done.Store(true)
			for range 200 {
				if name := nameIn(n.call(dial, "tcp", hostAddress)); name != "a" && name != "b" {
					n.Errorf("a connection got %q", name)
				}
			}
		}()
		for i := 0; !done.Load(); i++ {
			n.must(n.apply(ServiceUpdate{Complete: i%3 == 0, Set: []Service{tcpOnly(pods[i%2])}}))
		}
		n.is(nameIn(talk(open)), "a")

		n.set(withListeners(web()))
		n.is(n.call(dial, "tcp", hostAddress), refused)
		n.must(n.apply(ServiceUpdate{Remove: []string{"web"}}))
		_, err := net.Listen("tcp4", hostAddress)
		n.must(err)
	})
}

func TestAPortInUseIsNamedAndOpensOnceItIsFree(t *testing.T) {
	onOwnNetwork(t, func(n *testNetwork) {
		other, err := net.Listen("tcp4", hostAddress)
		n.must(err)
		err = n.apply(ServiceUpdate{Set: []Service{withListeners(web(n.pod("a")))}})
		n.is(fmt.Sprint(err), "web: host port 127.0.0.1:30080/TCP is in use; `ss -lnp --tcp sport = 30080` shows by what")
		n.must(other.Close())
		n.set()
		n.is(nameIn(n.call(new(net.Dialer).DialContext, "tcp", hostAddress)), "a")

		second := withListeners(serviceAt("second", "10.96.1.2:80"))
		second.Listeners = second.Listeners[:1]
		n.is(fmt.Sprint(n.apply(ServiceUpdate{Set: []Service{second}})), "second: host port 127.0.0.1:30080/TCP is in use by Service web")
		n.must(n.apply(ServiceUpdate{Remove: []string{"web"}}))
	})
}

func TestOnlyACompleteUpdateMayFollowAFailure(t *testing.T) {
	onOwnNetwork(t, func(n *testNetwork) {
		client, a := n.pod("client"), n.pod("a")
		n.set(web(a))
		err := n.apply(ServiceUpdate{Remove: []string{"web"}, Set: []Service{serviceAt("stray", "10.97.0.1:80", a)}})
		if err == nil || !strings.Contains(err.Error(), "10.97.0.1:80 must be in 10.96.0.0/16") {
			n.Fatalf("a frontend outside the subnet gives %v", err)
		}
		n.is(fmt.Sprint(n.apply(ServiceUpdate{})), errIncomplete.Error())
		n.must(n.apply(ServiceUpdate{Complete: true}))
		n.is(n.call(client.dial, "tcp", webAddress), refused)
	})
}

func TestManyServicesFitAndAChangeRewritesOnlyItsOwnRules(t *testing.T) {
	onOwnNetwork(t, func(n *testNetwork) {
		client, a, b := n.pod("client"), n.pod("a"), n.pod("b")
		var all []Service
		for i := range 1000 {
			all = append(all, serviceAt(fmt.Sprint("s", i), fmt.Sprintf("10.96.%d.%d:80", 1+i/250, i%250), a, b))
		}
		n.set(all...)
		for _, s := range all {
			if name := nameIn(n.call(client.dial, "tcp", s.Frontends[0].Address.String())); name != "a" && name != "b" {
				n.Fatalf("%s gives %q", s.Name, name)
			}
		}
		before := n.ruleHandles()
		all[7] = serviceAt("s7", "10.96.1.7:80", b)
		n.must(n.apply(ServiceUpdate{Complete: true, Set: all}))
		after := n.ruleHandles()
		maps.DeleteFunc(after, func(handle string, _ bool) bool { return before[handle] })
		n.is(fmt.Sprint(len(before), len(after)), "4003 2")
	})
}

// ruleHandles tells the kernel's rules apart. A rule that is written again has a new handle.
func (n *testNetwork) ruleHandles() map[string]bool {
	handles := map[string]bool{}
	n.must(n.network.namespace.do(func() error {
		rules, err := nftRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP, unix.NFPROTO_IPV4).Execute(unix.NETLINK_NETFILTER, 0)
		for _, rule := range rules {
			handles[string(attributesOf(rule[nl.SizeofNfgenmsg:])[unix.NFTA_RULE_HANDLE])] = true
		}
		return err
	}))
	return handles
}

func TestAPodResolvesAServiceOverUDPAndTCP(t *testing.T) {
	onOwnNetwork(t, func(n *testNetwork) {
		client := n.pod("client")
		n.set(Service{Name: "web", Records: []Record{addressRecord("web.default.svc.cluster.local.", "10.96.1.1")}})
		for _, protocol := range []string{"udp4", "tcp4"} {
			resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return client.dial(ctx, protocol, netip.AddrPortFrom(nameserver, 53).String())
			}}
			addresses, err := resolver.LookupHost(n.Context(), "web.default.svc.cluster.local.")
			n.must(err)
			n.is(fmt.Sprint(addresses), "[10.96.1.1]")
		}
	})
}
