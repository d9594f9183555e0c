package dra

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	healthv1 "k8s.io/kubelet/pkg/apis/dra-health/v1"
	healthv1alpha1 "k8s.io/kubelet/pkg/apis/dra-health/v1alpha1"
	drav1 "k8s.io/kubelet/pkg/apis/dra/v1"
	drav1beta1 "k8s.io/kubelet/pkg/apis/dra/v1beta1"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/unixgrpc"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/claims"
	"github.com/keelet/keelet/internal/core/plugins"
)

// healthRetry is the pause before a stream of health reports is opened again.
const healthRetry = 5 * time.Second

type endpoint struct {
	plugins.Endpoint
	stop context.CancelFunc
	// client is that of the last connection.
	client drav1.DRAPluginClient
}

func (e *endpoint) ref() claims.Endpoint { return claims.Endpoint{ID: e.Registration, Driver: e.Name} }

// SetRegistered gives the drivers' endpoints. It does not block.
func (m *Manager) SetRegistered(registered plugins.Registered) {
	m.steps.Lock()
	defer m.steps.Unlock()
	if m.steps.Context().Err() != nil {
		return
	}
	in, old := claims.Endpoints{Complete: registered.Complete}, m.endpoints
	m.endpoints = map[uint64]*endpoint{}
	for _, listed := range registered.DRA {
		e := old[listed.Registration]
		delete(old, listed.Registration)
		if e == nil {
			ctx, stop := context.WithCancel(m.steps.Context())
			e = &endpoint{Endpoint: listed, stop: stop}
			m.steps.Go(func() { m.keepConnected(ctx, e) })
		}
		m.endpoints[listed.Registration], in.All = e, append(in.All, e.ref())
	}
	for _, gone := range old {
		gone.stop()
	}
	m.steps.Step(in)
}

// keepConnected is how a driver that has died, and left its socket, is told from one that works.
func (m *Manager) keepConnected(ctx context.Context, e *endpoint) {
	delays := backoff.Sequence{First: 20 * time.Millisecond, Max: 2 * time.Second}
	for again := true; again; again = wait.For(ctx, delays.Next()) {
		conn, err := unixgrpc.Dial(ctx, e.Path)
		if err != nil {
			continue
		}
		if ready := conn.AwaitReady(ctx); ready {
			delays.Reset()
			m.use(ctx, e, conn)
		}
		conn.Close()
	}
}

// use offers a connection to the machine until it breaks.
func (m *Manager) use(ctx context.Context, e *endpoint, conn *unixgrpc.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	m.steps.Lock()
	e.client = drav1.NewDRAPluginClient(conn)
	if !slices.Contains(e.Versions, plugins.DRAV1) {
		e.client = drav1beta1.V1Beta1ClientWrapper{DRAPluginClient: drav1beta1.NewDRAPluginClient(conn)}
	}
	m.steps.Step(claims.Connected{Endpoint: e.Registration, Is: true})
	m.steps.Unlock()

	watched := make(chan struct{})
	go func() {
		defer close(watched)
		m.watchHealth(ctx, e, conn)
	}()
	conn.AwaitBroken(ctx)
	cancel()
	<-watched
	m.steps.Send(claims.Connected{Endpoint: e.Registration})
}

func (m *Manager) watchHealth(ctx context.Context, e *endpoint, conn *unixgrpc.Conn) {
	client := healthv1.NewDRAResourceHealthClient(conn)
	if !slices.Contains(e.Versions, healthv1.DRAResourceHealthService) {
		if !slices.Contains(e.Versions, healthv1alpha1.DRAResourceHealthService) {
			return
		}
		client = healthv1.V1Alpha1ClientWrapper{Client: healthv1alpha1.NewDRAResourceHealthClient(conn)}
	}
	for again := true; again; {
		stream, err := client.NodeWatchResources(ctx, &healthv1.NodeWatchResourcesRequest{})
		for err == nil {
			var message *healthv1.NodeWatchResourcesResponse
			if message, err = stream.Recv(); err == nil {
				m.steps.Send(claims.Health{Endpoint: e.ref(), Reports: reportsOf(message)})
			}
		}
		m.steps.Send(claims.Health{Endpoint: e.ref(), Ended: true})
		again = status.Code(err) != codes.Unimplemented && wait.For(ctx, healthRetry)
	}
}

func reportsOf(message *healthv1.NodeWatchResourcesResponse) (reports []claims.Report) {
	for _, d := range message.GetDevices() {
		report := claims.Report{
			Pool: d.GetDevice().GetPoolName(), Device: d.GetDevice().GetDeviceName(), Health: v1.ResourceHealthStatusUnknown,
			Message: d.GetMessage(), Lasts: podspec.Seconds(d.GetHealthCheckTimeoutSeconds()),
		}
		switch d.GetHealth() {
		case healthv1.HealthStatus_HEALTHY:
			report.Health = v1.ResourceHealthStatusHealthy
		case healthv1.HealthStatus_UNHEALTHY:
			report.Health = v1.ResourceHealthStatusUnhealthy
		}
		reports = append(reports, report)
	}
	return reports
}
