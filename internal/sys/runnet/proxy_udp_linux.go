package runnet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxDatagram = 65535
	// A flow is forgotten after flowTimeout without a datagram, or when a port has maxFlows
	// that were used later.
	flowTimeout = 2 * time.Minute
	maxFlows    = 512
)

// listenUDP returns a socket that tells to which address each datagram was sent. On 0.0.0.0 a
// reply could otherwise come from another, which the client would ignore.
func listenUDP(network string, address netip.AddrPort) (*net.UDPConn, error) {
	level, option := unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO
	if address.Addr().Is4() {
		level, option = unix.IPPROTO_IP, unix.IP_PKTINFO
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		if failure := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), level, option, 1) }); failure != nil {
			return failure
		}
		return err
	}}
	socket, err := config.ListenPacket(context.Background(), network, address.String())
	if err != nil {
		return nil, err
	}
	return socket.(*net.UDPConn), nil
}

// flowKey tells one client's datagrams from another's.
type flowKey struct {
	client netip.AddrPort
	// arrival is the control message with the local address, which is also valid for a reply.
	arrival string
}

// flow has a socket of its own, by which the pod's replies find their client.
type flow struct {
	conn net.Conn
	// used is the time since the relay began.
	used atomic.Int64
}

type datagramRelay struct {
	*proxy
	socket *net.UDPConn
	began  time.Time

	mu    sync.Mutex
	flows map[flowKey]*flow
}

func (p *proxy) relayDatagrams(ctx context.Context, socket *net.UDPConn) {
	r := &datagramRelay{proxy: p, socket: socket, began: time.Now(), flows: map[flowKey]*flow{}}
	data, control := make([]byte, maxDatagram), make([]byte, unix.CmsgSpace(unix.SizeofInet6Pktinfo))
	for {
		n, controlSize, _, client, err := socket.ReadMsgUDPAddrPort(data, control)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(failurePause)
			continue
		}
		f, err := r.flowOf(ctx, flowKey{client, string(control[:controlSize])})
		if err != nil {
			continue
		}
		r.touch(f)
		// A write fails in place of an earlier one that the pod refused.
		if _, err := f.conn.Write(data[:n]); errors.Is(err, syscall.ECONNREFUSED) {
			_, _ = f.conn.Write(data[:n])
		}
	}
}

func (r *datagramRelay) touch(f *flow) {
	f.used.Store(int64(time.Since(r.began)))
	_ = f.conn.SetReadDeadline(time.Now().Add(flowTimeout)) // A closed flow has ended anyway.
}

func (r *datagramRelay) flowOf(ctx context.Context, key flowKey) (*flow, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if f := r.flows[key]; f != nil {
		return f, nil
	}
	if len(r.flows) >= maxFlows {
		oldest := slices.MinFunc(slices.Collect(maps.Keys(r.flows)), func(a, b flowKey) int {
			return cmp.Compare(r.flows[a].used.Load(), r.flows[b].used.Load())
		})
		_ = r.flows[oldest].conn.Close()
		delete(r.flows, oldest)
	}
	conn, err := r.dial(ctx, "udp4", r.target)
	if err != nil {
		return nil, err
	}
	f := &flow{conn: conn}
	r.flows[key] = f
	go r.returnReplies(ctx, key, f)
	return f, nil
}

func (r *datagramRelay) returnReplies(ctx context.Context, key flowKey, f *flow) {
	defer context.AfterFunc(ctx, func() { _ = f.conn.Close() })()
	data := make([]byte, maxDatagram)
	for {
		n, err := f.conn.Read(data)
		if errors.Is(err, net.ErrClosed) || errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		// Any other error is that of one datagram, which may have come before the pod listened.
		if err == nil {
			r.touch(f)
			_, _, _ = r.socket.WriteMsgUDPAddrPort(data[:n], []byte(key.arrival), key.client)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = f.conn.Close()
	if r.flows[key] == f {
		delete(r.flows, key)
	}
}
