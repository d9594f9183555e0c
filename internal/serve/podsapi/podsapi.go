// Package podsapi serves the kubelet's Pods API, from which programs on the node learn
// its pods without asking the API server.
package podsapi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	podsv1alpha1 "k8s.io/kubelet/pkg/apis/pods/v1alpha1"
)

// The kubelet's bound on lists and gets.
const (
	callsPerSecond = 100
	callBurst      = 10
)

// Server answers on ROOT/pods-api/pods-api.sock.
type Server struct {
	// RootDir must be locked, so that an existing socket can only be from an agent that died.
	RootDir string
	Pods    Pods
	// Served is told of each call as it ends, with the names of its method and its code.
	Served func(method, code string)
}

// Run serves until the context ends.
func (s Server) Run(ctx context.Context) error {
	socket := filepath.Join(s.RootDir, "pods-api", "pods-api.sock")
	listener, err := listen(socket)
	if err != nil {
		return fmt.Errorf("the Pods API's socket %s: %w", socket, err)
	}
	defer os.Remove(socket)

	limiter := rate.NewLimiter(callsPerSecond, callBurst)
	server := grpc.NewServer(
		grpc.WaitForHandlers(true),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
			defer func() { s.count(info.FullMethod, err) }()
			if allowed := limiter.Allow(); !allowed {
				return nil, status.Error(codes.ResourceExhausted, "rejected by rate limit")
			}
			return handle(ctx, request)
		}),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			err := handle(service, stream)
			s.count(info.FullMethod, err)
			return err
		}),
	)
	podsv1alpha1.RegisterPodsServer(server, service{pods: s.Pods})
	defer server.Stop()
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

func (s Server) count(fullMethod string, err error) {
	s.Served(path.Base(fullMethod), status.Code(err).String())
}

// listen opens a socket that only its owner can use, since specs contain the values of variables.
func listen(socket string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(socket), 0o750); err != nil {
		return nil, err
	}
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
