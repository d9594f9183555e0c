package status_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/kube/status"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type rig struct {
	*kubetest.Server
	*status.Publisher
	events eventCount
}

type eventCount struct {
	atomic.Int32
	forgotten []types.UID
}

func (c *eventCount) Pod(*v1.Pod, string, string, string, string) { c.Add(1) }
func (c *eventCount) Forget(uid types.UID)                        { c.forgotten = append(c.forgotten, uid) }

func (r *rig) stored(name string) *v1.Pod {
	synctest.Wait()
	return kubetest.Get[*v1.Pod](r.Server, "pods", name)
}

func withPublisher(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Server: kubetest.New(t)}
		r.Publisher = status.New(r.Client, "node", &r.events, r.Log)
		var loops sync.WaitGroup
		t.Cleanup(loops.Wait)
		r.Start(t.Context(), &loops)
		loops.Go(func() {
			r.Client.Pods("").Follow(t.Context(), kube.Follower[*v1.Pod]{
				Selector: fields.Everything(), MaxRetry: time.Second,
				Replace: r.SawAll, Put: r.Saw, Delete: r.SawGone, Listed: func(error) {},
			})
		})
		test(t, r)
	})
}

func newPod(name string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name},
		Spec:       v1.PodSpec{RestartPolicy: v1.RestartPolicyNever, Containers: []v1.Container{{Name: "app"}}},
		Status:     v1.PodStatus{Phase: v1.PodPending},
	}
}

func inPhase(phase v1.PodPhase) *v1.PodStatus {
	return &v1.PodStatus{Phase: phase, ContainerStatuses: []v1.ContainerStatus{{Name: "app"}}}
}

func TestFromDelayedStatusToFinalDelete(t *testing.T) {
	withPublisher(t, func(t *testing.T, r *rig) {
		pod := kubetest.Put(r.Server, "pods", newPod("web"))
		r.Publish(pod, podspec.SourceAPI, inPhase(v1.PodPending), false)
		if len(r.stored("web").Status.ContainerStatuses) != 0 {
			t.Error("a Pending status was not held")
		}
		time.Sleep(time.Second)
		pod = r.stored("web")
		pod.Status.ContainerStatuses[0].State.Terminated = &v1.ContainerStateTerminated{}
		pod.DeletionTimestamp = new(metav1.Now())
		kubetest.Put(r.Server, "pods", pod)
		if synctest.Wait(); r.events.Load() != 1 {
			t.Errorf("%d events for a foreign terminated", r.events.Load())
		}

		time.AfterFunc(time.Second, func() { r.Publish(pod, podspec.SourceAPI, inPhase(v1.PodFailed), true) })
		r.Drain(t.Context())
		if r.stored("web") != nil || r.Count("pods", "patch", "delete") != 3 {
			t.Errorf("left %v after %d writes", r.stored("web"), r.Count("pods", "patch", "delete"))
		}
	})
}

func TestWritesAreParallelAndBounded(t *testing.T) {
	withPublisher(t, func(t *testing.T, r *rig) {
		r.Intercept(func(req kubetest.Request) error {
			switch {
			case req.Name == "pod-1":
				time.Sleep(30 * time.Second) // An admission webhook that times out.
			case req.Name == "pod-0":
				<-req.Context.Done()
				return req.Context.Err()
			case req.Verb == "patch":
				time.Sleep(time.Second)
			}
			return nil
		})
		for i := range 50 {
			r.Publish(kubetest.Put(r.Server, "pods", newPod(fmt.Sprint("pod-", i))), podspec.SourceAPI, inPhase(v1.PodRunning), false)
			synctest.Wait()
		}
		if n := r.Count("pods", "patch"); n != 32 {
			t.Errorf("%d writes in flight", n)
		}
		time.Sleep(2 * time.Second)
		if r.stored("pod-49").Status.Phase != v1.PodRunning {
			t.Error("one hanging write held up the others")
		}
		r.Intercept(nil)
		time.Sleep(28 * time.Second)
		if r.stored("pod-1").Status.Phase != v1.PodRunning || r.Count("pods", "patch") != 50 {
			t.Error("a slow write was given up")
		}
		time.Sleep(11 * time.Second)
		if r.stored("pod-0").Status.Phase != v1.PodRunning {
			t.Error("the hanging write was not repeated")
		}
	})
}

func TestMirrorOutlastsRefusalAndOutage(t *testing.T) {
	withPublisher(t, func(t *testing.T, r *rig) {
		r.Intercept(func(req kubetest.Request) error {
			if req.Verb == "create" {
				return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("violates PodSecurity"))
			}
			return nil
		})
		pod := newPod("etcd")
		pod.UID = "static"
		r.Publish(pod, podspec.SourceFile, inPhase(v1.PodRunning), false)
		r.SetNodeUID("node-uid")
		time.Sleep(time.Minute)
		if n := r.Logged("violates PodSecurity"); n != 1 {
			t.Errorf("logged the refusal %d times", n)
		}
		r.Intercept(nil)
		time.Sleep(10 * time.Second)
		first := r.stored("etcd")

		r.SetDown(true)
		r.Delete("pods", "etcd")
		time.Sleep(time.Minute)
		r.SetDown(false)
		time.Sleep(time.Second)
		if second := r.stored("etcd"); second.UID == first.UID || second.Status.Phase != v1.PodRunning {
			t.Errorf("got %+v", second)
		}
		r.Forget("static")
		if got := r.events.forgotten; len(got) != 1 || got[0] != "static" {
			t.Errorf("the events of %v were forgotten", got)
		}
		if r.stored("etcd") != nil {
			t.Error("the mirror outlived its pod")
		}
	})
}
