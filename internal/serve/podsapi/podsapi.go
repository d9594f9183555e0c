// Package podsapi serves the kubelet's Pods API, from which programs on the node learn
// its pods without asking the API server.
package podsapi

import (
	"context"
	"fmt"
	"path"
	"path/filepath"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	podsv1alpha1 "k8s.io/kubelet/pkg/apis/pods/v1alpha1"

	"github.com/keelet/keelet/internal/base/unixgrpc"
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
	server := grpc.NewServer(
		grpc.WaitForHandlers(true),
		unixgrpc.Limited(s.count),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			err := handle(service, stream)
			s.count(info.FullMethod, err)
			return err
		}),
	)
	podsv1alpha1.RegisterPodsServer(server, service{pods: s.Pods})
	socket := filepath.Join(s.RootDir, "pods-api", "pods-api.sock")
	if err := unixgrpc.Serve(ctx, socket, server); err != nil {
		return fmt.Errorf("the Pods API's socket %s: %w", socket, err)
	}
	return nil
}

func (s Server) count(fullMethod string, err error) {
	s.Served(path.Base(fullMethod), status.Code(err).String())
}
