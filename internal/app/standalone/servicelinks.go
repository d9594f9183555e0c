package standalone

import (
	"context"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/core/workloads"
)

// serviceLinks adds to the objects the Services that pods have variables for.
type serviceLinks struct {
	podenv.Objects
	current atomic.Pointer[[]workloads.Service]
	// loaded is closed by the first update.
	loaded chan struct{}
	once   sync.Once
}

func (l *serviceLinks) update(services []workloads.Service) {
	l.current.Store(&services)
	l.once.Do(func() { close(l.loaded) })
}

func (l *serviceLinks) Services(ctx context.Context, namespace string) (all []*v1.Service, _ error) {
	select {
	case <-l.loaded:
	case <-ctx.Done():
	}
	current := l.current.Load()
	if current == nil {
		return nil, ctx.Err()
	}
	for _, s := range *current {
		if s.Namespace != namespace {
			continue
		}
		service := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: s.Name}, Spec: v1.ServiceSpec{ClusterIP: s.ClusterIP}}
		for _, port := range s.Ports {
			service.Spec.Ports = append(service.Spec.Ports, v1.ServicePort{Name: port.Name, Protocol: port.Protocol, Port: port.Port})
		}
		all = append(all, service)
	}
	return all, nil
}
