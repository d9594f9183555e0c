package provider

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/virtual-kubelet/virtual-kubelet/node"
	"github.com/virtual-kubelet/virtual-kubelet/node/api"
	"github.com/virtual-kubelet/virtual-kubelet/node/nodeutil"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/keelet/keelet/internal/app/providernode"
	"github.com/keelet/keelet/internal/base/tunnel"
)

// routes uses virtual-kubelet's own handlers, so that a provider gets its options
// and streams exactly as it always has.
func routes(p nodeutil.Provider, pods *providernode.Cache[*v1.Pod], log *slog.Logger) http.Handler {
	config := api.PodHandlerConfig{
		GetContainerLogs: p.GetContainerLogs, RunInContainer: p.RunInContainer, AttachToContainer: p.AttachToContainer,
		GetStatsSummary: p.GetStatsSummary, GetMetricsResource: p.GetMetricsResource,
		GetPods:               p.GetPods,
		GetPodsFromKubernetes: func(context.Context) ([]*v1.Pod, error) { return pods.In("").List(labels.Everything()) },
		// The library swaps the two for port-forward, so both are as long as a session may idle.
		StreamIdleTimeout: 4 * time.Hour, StreamCreationTimeout: 4 * time.Hour,
	}
	shared := api.PodHandler(config, true)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/portForward/") {
			shared.ServeHTTP(w, r)
			return
		}
		// The library makes this call with a context that never ends, and in a
		// goroutine where a panic would end the program.
		session := config
		session.PortForward = func(_ context.Context, namespace, pod string, port int32, stream io.ReadWriteCloser) error {
			return tunnel.Serve(stream, func(conn io.ReadWriteCloser) error {
				return providernode.Recovered(log, func() error { return p.PortForward(r.Context(), namespace, pod, port, conn) })
			})
		}
		api.PodHandler(session, true).ServeHTTP(w, r)
	})
}

var errNotOffered = errors.New("this node's provider does not offer that")

// handlerOnly refuses all that a PodLifecycleHandler lacks.
type handlerOnly struct{ node.PodLifecycleHandler }

func (handlerOnly) GetContainerLogs(context.Context, string, string, string, api.ContainerLogOpts) (io.ReadCloser, error) {
	return nil, errNotOffered
}

func (handlerOnly) RunInContainer(context.Context, string, string, string, []string, api.AttachIO) error {
	return errNotOffered
}

func (handlerOnly) AttachToContainer(context.Context, string, string, string, api.AttachIO) error {
	return errNotOffered
}

func (handlerOnly) PortForward(context.Context, string, string, int32, io.ReadWriteCloser) error {
	return errNotOffered
}

func (handlerOnly) GetStatsSummary(context.Context) (*stats.Summary, error) {
	return nil, errNotOffered
}

func (handlerOnly) GetMetricsResource(context.Context) ([]*dto.MetricFamily, error) {
	return nil, errNotOffered
}
