package kube

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// services holds every Service of the cluster, and so only what a container's
// environment needs of each.
type services struct {
	listed chan struct{}

	mu          sync.Mutex
	byNamespace map[string]map[string]*v1.Service
}

func newServices() *services { return &services{listed: make(chan struct{})} }

func (s *services) run(ctx context.Context, c *Client) {
	listed := sync.OnceFunc(func() { close(s.listed) })
	trouble := ErrorLog{Log: c.log, Task: "watch Services"}
	Resource[*v1.Service]{c, core, "services", ""}.Follow(ctx, Follower[*v1.Service]{
		Selector: fields.OneTermNotEqualSelector("spec.clusterIP", v1.ClusterIPNone),
		MaxRetry: maxObjectRetry,
		Replace: func(all []*v1.Service) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.byNamespace = map[string]map[string]*v1.Service{}
			for _, service := range all {
				s.putLocked(service)
			}
			listed()
		},
		Put: func(service *v1.Service) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.putLocked(service)
		},
		Delete: func(service *v1.Service) {
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.byNamespace[service.Namespace], service.Name)
			if len(s.byNamespace[service.Namespace]) == 0 {
				delete(s.byNamespace, service.Namespace)
			}
		},
		Listed: trouble.Note,
	})
}

func (s *services) putLocked(service *v1.Service) {
	if s.byNamespace[service.Namespace] == nil {
		s.byNamespace[service.Namespace] = map[string]*v1.Service{}
	}
	spec := &service.Spec
	s.byNamespace[service.Namespace][service.Name] = &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: service.Namespace, Name: service.Name},
		Spec:       v1.ServiceSpec{Type: spec.Type, ClusterIP: spec.ClusterIP, ClusterIPs: spec.ClusterIPs, Ports: spec.Ports},
	}
}

func (s *services) in(ctx context.Context, namespace string) ([]*v1.Service, error) {
	if err := await(ctx, s.listed); err != nil {
		return nil, fmt.Errorf("no list of Services has been read yet: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.byNamespace[namespace]), func(a, b *v1.Service) int { return cmp.Compare(a.Name, b.Name) }), nil
}
