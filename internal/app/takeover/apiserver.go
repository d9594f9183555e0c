package takeover

import (
	"context"
	"log/slog"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/keelet/keelet/internal/kube"
)

// apiTimeout bounds the wait for the API server, which may be one of this node's own pods, and down.
const apiTimeout = 5 * time.Second

// APIServer implements [API] with the credentials that the kubelet left. It connects
// only when it is asked something, and is not safe for concurrent use.
type APIServer struct {
	Kubeconfig, Node string

	client *kube.Client
}

func (a *APIServer) connect() error {
	if a.client != nil {
		return nil
	}
	rest, err := kube.LoadConfig(a.Kubeconfig)
	if err == nil {
		a.client, err = kube.New(rest, slog.New(slog.DiscardHandler))
	}
	return err
}

// Pods implements [API].
func (a *APIServer) Pods(ctx context.Context) ([]*v1.Pod, error) {
	if err := a.connect(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	return a.client.Pods("").List(ctx, fields.OneTermEqualSelector("spec.nodeName", a.Node))
}

// Close ends its connections.
func (a *APIServer) Close() {
	if a.client != nil {
		a.client.Disconnect()
	}
}
