package runnet

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"
)

type countedConn struct {
	net.Conn
	open *atomic.Int32
}

func (c countedConn) Close() error {
	err := c.Conn.Close()
	if err == nil {
		c.open.Add(-1)
	}
	return err
}

func TestManyUDPClientsGetTheirOwnRepliesWithBoundedSockets(t *testing.T) {
	local := netip.MustParseAddr("127.0.0.1")
	server, err := net.ListenUDP("udp4", &net.UDPAddr{IP: local.AsSlice()})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	go func() {
		data := make([]byte, 64)
		for n, client, err := server.ReadFromUDP(data); err == nil; n, client, err = server.ReadFromUDP(data) {
			_, _ = server.WriteToUDP(data[:n], client)
		}
	}()
	var open, made atomic.Int32
	port := hostPort{"udp", netip.AddrPortFrom(local, 0), server.LocalAddr().(*net.UDPAddr).AddrPort().Port()}
	p, err := publish(port, local, func(ctx context.Context, network, address string) (net.Conn, error) {
		open.Add(1)
		made.Add(1)
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return countedConn{conn, &open}, err
	})
	if err != nil {
		t.Fatal(err)
	}
	defer p.close()
	newClient := func() net.Conn {
		client, err := net.Dial("udp4", p.socket.(*net.UDPConn).LocalAddr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	echo := func(client net.Conn) {
		sent, got := client.LocalAddr().String(), make([]byte, 64)
		_, writeErr := client.Write([]byte(sent))
		deadlineErr := client.SetReadDeadline(time.Now().Add(time.Minute))
		n, readErr := client.Read(got)
		if err := errors.Join(writeErr, deadlineErr, readErr); err != nil || string(got[:n]) != sent {
			t.Fatalf("%s got %q: %v", sent, got[:n], err)
		}
	}
	busy := newClient()
	for range maxFlows + 10 {
		echo(busy)
		echo(newClient())
	}
	// The busy client's flow was never the one to be forgotten.
	if open.Load() != maxFlows || made.Load() != maxFlows+11 {
		t.Errorf("%d sockets were made and %d are open, want %d and %d", made.Load(), open.Load(), maxFlows+11, maxFlows)
	}
}
