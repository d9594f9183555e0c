package probe

import (
	"cmp"
	"context"
	"net"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/keelet/keelet/backend"
)

func (t Target) healthCheck(ctx context.Context, action *v1.GRPCAction) (backend.ProbeResult, error) {
	address, err := t.address("", intstr.FromInt32(action.Port))
	if err != nil {
		return backend.ProbeResult{}, err
	}
	security := insecure.NewCredentials()
	if action.Mode != nil && *action.Mode == v1.GRPCProbeModeTLS {
		security = credentials.NewTLS(unverified())
	}
	// gRPC keeps only the text of a dialer's error.
	var dialErr atomic.Pointer[error]
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(security),
		grpc.WithUserAgent(probeAgent),
		grpc.WithNoProxy(),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := t.dial(ctx, "tcp", address)
			if err != nil {
				dialErr.Store(&err)
			}
			return conn, err
		}))
	if err != nil {
		return backend.ProbeResult{}, backend.Errorf(backend.ErrPermanent, "grpc: %w", err)
	}
	defer conn.Close()

	answer, err := health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{Service: *cmp.Or(action.Service, new(""))})
	switch code := status.Code(err); {
	case err != nil && dialErr.Load() != nil:
		return unreachable(*dialErr.Load())
	case code == codes.Unimplemented:
		return failure("%s does not serve grpc.health.v1.Health", address), nil
	case code == codes.DeadlineExceeded:
		return failure("timeout: %s did not answer the health check in time", address), nil
	case err != nil:
		return failure("the health check failed: %v", err), nil
	case answer.GetStatus() != health.HealthCheckResponse_SERVING:
		return failure("service unhealthy (responded with %q)", answer.GetStatus()), nil
	}
	return backend.ProbeResult{Passed: true}, nil
}
