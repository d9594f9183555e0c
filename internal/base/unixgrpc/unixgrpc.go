// Package unixgrpc has the two ends of a gRPC connection on a Unix socket.
package unixgrpc

import (
	"context"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
)

const greetingTimeout = 10 * time.Second

// Conn is one connection, which is not made again if it breaks.
type Conn struct {
	*grpc.ClientConn
	socket net.Conn
}

// Dial connects at once. So a caller can tell a server that is not there, which has done
// nothing, from one that fails during a call.
func Dial(ctx context.Context, path string) (*Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	unused := make(chan net.Conn, 1)
	unused <- socket
	client, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithIdleTimeout(0),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			select {
			case socket := <-unused:
				return socket, nil
			default:
				return nil, errors.New("the server has closed the connection")
			}
		}))
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return &Conn{client, socket}, nil
}

// AwaitReady reports whether the server has answered the first greeting.
func (c *Conn) AwaitReady(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	c.Connect()
	c.WaitForStateChange(ctx, connectivity.Idle)
	c.WaitForStateChange(ctx, connectivity.Connecting)
	return c.GetState() == connectivity.Ready
}

// AwaitBroken waits until a connection that was ready has broken, or the context ends.
func (c *Conn) AwaitBroken(ctx context.Context) { c.WaitForStateChange(ctx, connectivity.Ready) }

// Close closes the connection, even if no call was made.
func (c *Conn) Close() {
	_, _ = c.ClientConn.Close(), c.socket.Close() // Nothing is waiting to be sent.
}
