package provider_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/virtual-kubelet/virtual-kubelet/errdefs"
	"github.com/virtual-kubelet/virtual-kubelet/node"
	"github.com/virtual-kubelet/virtual-kubelet/node/nodeutil"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/keelet/keelet/internal/kube/kubetest"
	"github.com/keelet/keelet/provider"
)

// Package delegate has the tests of the behaviour. These are of the adapters.

// picky has no pod, and takes none. Calls that it does not expect panic.
type picky struct {
	node.PodLifecycleHandler
	subscribed atomic.Bool
}

func (*picky) GetPods(context.Context) ([]*v1.Pod, error) { return nil, nil }

func (*picky) GetPod(context.Context, string, string) (*v1.Pod, error) {
	return nil, fmt.Errorf("wrapped: %w", errdefs.NotFound("no pod"))
}

func (*picky) CreatePod(context.Context, *v1.Pod) error { return errdefs.InvalidInput("too large") }

func (p *picky) NotifyPods(context.Context, func(*v1.Pod)) { p.subscribed.Store(true) }

func TestBareHandlerKeepsItsNotifierErrorsAndListers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, handler := kubetest.New(t), &picky{}
		meta := metav1.ObjectMeta{Namespace: "default", Name: "one"}
		kubetest.Put(api, "pods", &v1.Pod{ObjectMeta: meta, Spec: v1.PodSpec{NodeName: "node", RestartPolicy: v1.RestartPolicyNever}})
		kubetest.Put(api, "configmaps", &v1.ConfigMap{ObjectMeta: meta})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()

		check := func(given nodeutil.ProviderConfig) {
			pods, podsErr := given.Pods.List(labels.Everything())
			_, here := given.ConfigMaps.ConfigMaps("default").Get("one")
			_, elsewhere := given.ConfigMaps.ConfigMaps("other").Get("one")
			if len(pods) != 1 || podsErr != nil || here != nil || !apierrors.IsNotFound(elsewhere) {
				t.Errorf("the listers gave %d pods, %v, %v and %v", len(pods), podsErr, here, elsewhere)
			}
		}
		err := provider.New(provider.Config{Name: "node", API: api.Config(), NewProvider: func(given nodeutil.ProviderConfig) (nodeutil.Provider, node.NodeProvider, error) {
			given.Node.Spec.Taints = []v1.Taint{{Key: "virtual", Effect: v1.TaintEffectNoSchedule}}
			time.AfterFunc(time.Second, func() { check(given) })
			return provider.FromHandler(handler, nil)(given)
		}}).Run(ctx)

		status := kubetest.Get[*v1.Pod](api, "pods", "one").Status
		if err != nil || !handler.subscribed.Load() || status.Phase != v1.PodFailed || status.Message != "too large" {
			t.Errorf("Run gave %v; subscribed: %t; the status is %+v", err, handler.subscribed.Load(), status)
		}
		if n := kubetest.Get[*v1.Node](api, "nodes", "node"); len(n.Spec.Taints) != 1 || n.Labels["type"] != "virtual-kubelet" {
			t.Errorf("the Node is %+v", n)
		}
		if lists := api.Count("secrets", "list"); lists > 0 {
			t.Errorf("Secrets were listed %d times for a provider that reads none", lists)
		}
	})
}
