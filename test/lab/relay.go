package lab

import (
	"context"
	"io"
	"net"
)

// Relay carries one node's connections to the API server, so that a test can
// make the server unreachable for that node alone.
type Relay struct {
	from, to string
	cut      func()
}

// Cut breaks the open connections, and has new ones refused.
func (r *Relay) Cut() { r.cut() }

// Restore accepts connections again.
func (r *Relay) Restore() error {
	listener, err := net.Listen("tcp", r.from)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	r.cut = func() {
		listener.Close()
		cancel()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.carry(ctx, client)
		}
	}()
	return nil
}

func (r *Relay) carry(ctx context.Context, client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", r.to)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	pipe := func(to, from net.Conn) {
		defer hangUp()
		_, _ = io.Copy(to, from) // Either end sees a failure as a closed connection.
	}
	go pipe(client, server)
	go pipe(server, client)
	<-ctx.Done()
}
