package keelet_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet"
	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

func podWithImage(name, image string) *v1.Pod {
	pod := podOn("one")
	pod.Name, pod.Spec.InitContainers = name, nil
	pod.Spec.Containers[0].Image, pod.Spec.Containers[0].ImagePullPolicy = image, v1.PullIfNotPresent
	return pod
}

func phaseAfter(api *kubetest.Server, d time.Duration, name string) v1.PodPhase {
	time.Sleep(d)
	return kubetest.Get[*v1.Pod](api, "pods", name).Status.Phase
}

// private pulls only with a login.
type private struct{ *hollow.Backend }

func (p private) PullImage(ctx context.Context, spec backend.ImageSpec) (backend.Image, error) {
	if spec.Credential == nil {
		return backend.Image{}, backend.Errorf(backend.ErrRetry, "unauthorized")
	}
	return p.Backend.PullImage(ctx, spec)
}

func TestImagePulledWithOnePodsLoginIsKeptFromOthers(t *testing.T) {
	for name, stateDir := range map[string]string{"in memory": "", "with a StateDir": t.TempDir()} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := kubetest.New(t)
				node := keelet.New(keelet.Config{Name: "one", API: api.Config(), Backend: private{hollow.New(hollow.Options{})}, StateDir: stateDir})
				kubetest.Put(api, "secrets", &v1.Secret{
					ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "login"}, Type: v1.SecretTypeDockerConfigJson,
					Data: map[string][]byte{v1.DockerConfigJsonKey: []byte(`{"auths":{"registry.test":{"username":"u","password":"p"}}}`)},
				})
				owner := podWithImage("owner", "registry.test/app:1")
				owner.Spec.ImagePullSecrets = []v1.LocalObjectReference{{Name: "login"}}
				kubetest.Put(api, "pods", owner)
				stop := start(t, node)
				if phase := phaseAfter(api, time.Minute, "owner"); phase != v1.PodRunning {
					t.Errorf("the pod with the login is %s", phase)
				}
				for _, name := range []string{"before-a-restart", "after-a-restart"} {
					kubetest.Put(api, "pods", podWithImage(name, "registry.test/app:1"))
					if phase := phaseAfter(api, time.Minute, name); phase != v1.PodPending {
						t.Errorf("the pod %s, which lacks it, is %s", name, phase)
					}
					stop()
					stop = start(t, node)
				}
				defer stop()
				owner.Name, owner.UID = "second-owner", ""
				kubetest.Put(api, "pods", owner)
				if phase := phaseAfter(api, time.Minute, owner.Name); phase != v1.PodRunning {
					t.Errorf("after a restart, a pod with the login is %s", phase)
				}
			})
		})
	}
}

// slowPulls counts the pulls that have begun, and makes each take a time.
type slowPulls struct {
	*hollow.Backend
	takes time.Duration
	begun *atomic.Int32
}

func (s slowPulls) PullImage(ctx context.Context, spec backend.ImageSpec) (backend.Image, error) {
	s.begun.Add(1)
	select {
	case <-time.After(s.takes):
	case <-ctx.Done():
	}
	return s.Backend.PullImage(ctx, spec)
}

func TestPullsAreBoundedInNumberAndPace(t *testing.T) {
	for takes, want := range map[time.Duration]int32{time.Minute: 8, 0: 10 + 5} {
		synctest.Test(t, func(t *testing.T) {
			api, runtime := kubetest.New(t), slowPulls{hollow.New(hollow.Options{}), takes, new(atomic.Int32)}
			for i := range 40 {
				kubetest.Put(api, "pods", podWithImage(fmt.Sprint("p", i), fmt.Sprint("app:", i)))
			}
			defer start(t, keelet.New(keelet.Config{Name: "one", API: api.Config(), Backend: runtime}))()
			if time.Sleep(1100 * time.Millisecond); runtime.begun.Load() != want {
				t.Errorf("of pulls that take %v, %d began in the first second, want %d", takes, runtime.begun.Load(), want)
			}
			if time.Sleep(10 * time.Minute); runtime.begun.Load() != 40 {
				t.Errorf("%d pulls began in all", runtime.begun.Load())
			}
		})
	}
}

// metered is a machine with 1 GiB of memory, where each container has written 10 MiB.
type metered struct {
	*hollow.Backend
	mu   sync.Mutex
	used uint64
}

func (m *metered) Stats(ctx context.Context, _ backend.StatsOptions) (stats backend.Stats, _ error) {
	m.mu.Lock()
	stats.Node.Memory = &backend.MemoryStats{Limit: 1 << 30, WorkingSet: m.used}
	m.mu.Unlock()
	pods, err := m.List(ctx)
	for _, pod := range pods {
		stats.Pods = append(stats.Pods, backend.PodStats{
			Ref: pod.Ref, Containers: []backend.ContainerStats{{Name: "app", Rootfs: &backend.FilesystemStats{Used: 10 << 20}}},
		})
	}
	return stats, err
}

func TestMeasuredNodeEvicts(t *testing.T) {
	for noReclaim, want := range map[bool]v1.PodPhase{false: v1.PodFailed, true: v1.PodRunning} {
		synctest.Test(t, func(t *testing.T) {
			api, runtime := kubetest.New(t), &metered{Backend: hollow.New(hollow.Options{})}
			limited := podWithImage("limited", "app")
			limited.Spec.Containers[0].Resources.Limits = v1.ResourceList{v1.ResourceEphemeralStorage: resource.MustParse("5Mi")}
			kubetest.Put(api, "pods", limited)
			kubetest.Put(api, "pods", podWithImage("plain", "app"))
			defer start(t, keelet.New(keelet.Config{Name: "one", API: api.Config(), Backend: runtime, NoReclaim: noReclaim}))()
			if limited, plain := phaseAfter(api, time.Minute, "limited"), phaseAfter(api, 0, "plain"); limited != v1.PodFailed || plain != v1.PodRunning {
				t.Errorf("NoReclaim %t: the pod over its limit is %s, and the other %s", noReclaim, limited, plain)
			}

			runtime.mu.Lock()
			runtime.used = 1000 << 20
			runtime.mu.Unlock()
			phase := phaseAfter(api, time.Minute, "plain")
			pressed := slices.ContainsFunc(kubetest.Get[*v1.Node](api, "nodes", "one").Status.Conditions, func(c v1.NodeCondition) bool {
				return c.Type == v1.NodeMemoryPressure && c.Status == v1.ConditionTrue
			})
			if phase != want || pressed == noReclaim {
				t.Errorf("NoReclaim %t: with memory short the pod is %s, and MemoryPressure %t", noReclaim, phase, pressed)
			}
		})
	}
}
