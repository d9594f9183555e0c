package runnet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"
)

const (
	connectTimeout = 10 * time.Second
	// failurePause keeps a loop from spinning while the process has no descriptor to spare.
	failurePause = 50 * time.Millisecond
)

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// proxy passes on what arrives at a port of the host. Its target may be any address of the run's network.
type proxy struct {
	port   hostPort
	target string
	dial   dialFunc
	socket io.Closer
	// cancel ends its connections.
	cancel context.CancelFunc
}

func publish(port hostPort, to netip.Addr, dial dialFunc) (*proxy, error) {
	p := &proxy{port: port, target: netip.AddrPortFrom(to, port.Target).String(), dial: dial}
	// Without the family, Go would take 0.0.0.0 to mean every IPv6 address too.
	network := port.Protocol + "6"
	if port.Host.Addr().Is4() {
		network = port.Protocol + "4"
	}
	var serve func(context.Context)
	if port.Protocol == "udp" {
		socket, err := listenUDP(network, port.Host)
		if err != nil {
			return nil, err
		}
		p.socket, serve = socket, func(ctx context.Context) { p.relayDatagrams(ctx, socket) }
	} else {
		listener, err := net.ListenTCP(network, net.TCPAddrFromAddrPort(port.Host))
		if err != nil {
			return nil, err
		}
		p.socket, serve = listener, func(ctx context.Context) {
			acceptAll(listener, func(client net.Conn) { p.relayStream(ctx, client.(*net.TCPConn)) })
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	p.cancel = cancel
	go serve(ctx)
	return p, nil
}

// close frees the port before it returns.
func (p *proxy) close() {
	p.cancel()
	_ = p.socket.Close()
}

func (p hostPort) conflicts(other hostPort) bool {
	a, b := p.Host.Addr(), other.Host.Addr()
	return p.Protocol == other.Protocol && p.Host.Port() == other.Host.Port() && (a == b || a.IsUnspecified() || b.IsUnspecified())
}

func (p hostPort) String() string {
	return fmt.Sprintf("host port %s/%s", p.Host, strings.ToUpper(p.Protocol))
}

// explainPortError says why a port cannot be had. publisher is the run's pod that has it, if any.
func explainPortError(port hostPort, err error, publisher string) error {
	name := port.String()
	switch {
	case errors.Is(err, syscall.EADDRINUSE) && publisher != "":
		return fmt.Errorf("%s is in use by pod %s", name, publisher)
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%s is in use; `ss -lnp --%s sport = %d` shows by what", name, port.Protocol, port.Host.Port())
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%s needs root; use a port from 1024 up, or run: sudo sysctl net.ipv4.ip_unprivileged_port_start=%d", name, port.Host.Port())
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%s: this host does not have that address", name)
	}
	return fmt.Errorf("%s: %w", name, err)
}

// acceptAll serves each connection in a goroutine, until the listener is closed.
func acceptAll(listener net.Listener, serve func(net.Conn)) {
	for {
		switch conn, err := listener.Accept(); {
		case err == nil:
			go serve(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(failurePause)
		}
	}
}

func (p *proxy) relayStream(ctx context.Context, client *net.TCPConn) {
	defer client.Close()
	dialing, cancel := context.WithTimeout(ctx, connectTimeout)
	conn, err := p.dial(dialing, "tcp4", p.target)
	cancel()
	if err != nil {
		reset(client)
		return
	}
	server := conn.(*net.TCPConn)
	defer server.Close()
	abort := func() { reset(client); reset(server) }
	defer context.AfterFunc(ctx, abort)()
	pass := func(to, from *net.TCPConn) {
		if _, err := io.Copy(to, from); err != nil {
			abort()
		}
		_ = to.CloseWrite() // If it has gone, the other direction ends too.
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		pass(server, client)
	}()
	pass(client, server)
	<-done
}

// reset closes a connection so that its peer cannot take a failure for the end of the data.
func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}
