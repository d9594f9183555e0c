package provider_test

import (
	"context"
	"fmt"
	"strings"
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

	"github.com/keelet/keelet/internal/testing/kubetest"
	"github.com/keelet/keelet/provider"
)

// Package providernode has the tests of the behaviour. These are of the adapters.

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

// recorder passes on each pod that it is given, and takes none.
type recorder struct {
	picky
	given chan *v1.Pod
}

func (r *recorder) CreatePod(ctx context.Context, pod *v1.Pod) error {
	r.given <- pod
	return r.picky.CreatePod(ctx, pod)
}

func TestEnvIsResolvedUnlessThatIsSkipped(t *testing.T) {
	for skip, want := range map[bool]string{false: "one", true: ""} {
		synctest.Test(t, func(t *testing.T) {
			api, handler := kubetest.New(t), &recorder{given: make(chan *v1.Pod, 1)}
			name := v1.EnvVar{Name: "NAME", ValueFrom: &v1.EnvVarSource{FieldRef: &v1.ObjectFieldSelector{FieldPath: "metadata.name"}}}
			kubetest.Put(api, "pods", &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "one"}, Spec: v1.PodSpec{
				NodeName: "node", RestartPolicy: v1.RestartPolicyNever, Containers: []v1.Container{{Name: "app", Env: []v1.EnvVar{name}}},
			}})
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			config := provider.Config{Name: "node", API: api.Config(), NewProvider: provider.FromHandler(handler, nil), SkipDownwardAPIResolution: skip, Log: api.Log}
			if err := provider.New(config).Run(ctx); err != nil || len(handler.given) != 1 {
				t.Fatalf("Run gave %v, after %d calls of CreatePod", err, len(handler.given))
			}
			if got := (<-handler.given).Spec.Containers[0].Env[0]; got.Value != want || (got.ValueFrom != nil) != skip {
				t.Errorf("skipping: %t; the variable is %+v", skip, got)
			}
			if api.Logged("too large") != 1 {
				t.Error("the caller's logger did not get the provider's error once")
			}
		})
	}
}

func TestSecretsAndServicesCanBeReadWithinNewProvider(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, meta := kubetest.New(t), metav1.ObjectMeta{Namespace: "default", Name: "one"}
		kubetest.Put(api, "secrets", &v1.Secret{ObjectMeta: meta, Type: "mine"})
		kubetest.Put(api, "services", &v1.Service{ObjectMeta: meta})
		err := provider.New(provider.Config{Name: "node", API: api.Config(), NewProvider: func(given nodeutil.ProviderConfig) (nodeutil.Provider, node.NodeProvider, error) {
			secret, err := given.Secrets.Secrets("default").Get("one")
			if err != nil {
				return nil, nil, err
			}
			services, err := given.Services.Services("default").List(labels.Everything())
			if err != nil {
				return nil, nil, err
			}
			return nil, nil, fmt.Errorf("read %s and %d", secret.Type, len(services))
		}}).Run(t.Context())
		if synctest.Wait(); err == nil || !strings.HasSuffix(err.Error(), "read mine and 1") || api.Watches() != 0 {
			t.Errorf("Run gave %v, and left %d watches", err, api.Watches())
		}
	})
}

func TestWrongConfigIsNamed(t *testing.T) {
	for want, newProvider := range map[string]nodeutil.NewProviderFunc{
		"no NewProvider":       nil,
		"no handler":           provider.FromHandler(nil, nil),
		"returned no provider": func(nodeutil.ProviderConfig) (nodeutil.Provider, node.NodeProvider, error) { return nil, nil, nil },
		`the provider's Node: Labels: "a b"`: func(given nodeutil.ProviderConfig) (nodeutil.Provider, node.NodeProvider, error) {
			given.Node.Labels["key"] = "a b"
			return provider.FromHandler(&picky{}, nil)(given)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			err := provider.New(provider.Config{Name: "node", API: kubetest.New(t).Config(), NewProvider: newProvider}).Run(ctx)
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		})
	}
}
