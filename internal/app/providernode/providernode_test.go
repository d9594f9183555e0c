package providernode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/testing/kubetest"
)

var errBusy = errors.New("busy")

func TestDeletedPodGoesOnceStoppedOrMissing(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		r.create("stops")
		r.create("missing")
		r.start()
		r.delete("stops", 40)
		r.after(900*time.Millisecond, "stops", "Running")
		r.after(time.Second, "stops", "gone")
		r.drop("missing")
		r.delete("missing", 40)
		r.after(0, "missing", "gone")
		time.Sleep(time.Minute)
		r.changed("CreatePod missing", "CreatePod stops", "DeletePod missing", "DeletePod stops")
	})
}

func TestOnlyEditsReachTheProviderAndStatusIsRepaired(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		r.create("web")
		r.start()
		r.changed("CreatePod web")
		setGate := func(status v1.ConditionStatus) {
			r.edit("web", func(pod *v1.Pod) {
				pod.Status.Phase, pod.Status.Conditions = v1.PodPending, []v1.PodCondition{{Type: "example.com/gate", Status: status}}
			})
			r.after(100*time.Millisecond, "web", "Running")
		}
		setGate(v1.ConditionFalse)
		r.changed()
		for _, edit := range []func(*v1.Pod){
			func(pod *v1.Pod) { pod.Labels = map[string]string{"a": "b"} },
			func(pod *v1.Pod) { pod.Annotations = map[string]string{"a": "b"} },
			func(pod *v1.Pod) { pod.Spec.Containers[0].Image = "new" },
		} {
			r.edit("web", edit)
			r.after(time.Second, "web", "Running")
			r.changed("UpdatePod web")
		}
		setGate(v1.ConditionTrue)
		r.after(time.Minute, "web", "Running")
		if got := r.get("web").Status.Conditions; len(got) != 1 || got[0].Status != v1.ConditionTrue {
			r.t.Errorf("another writer's condition became %+v", got)
		}

		r.report(r.stored("web"), v1.PodFailed)
		r.after(5*time.Second, "web", "Failed")
		r.report(r.stored("web"), v1.PodSucceeded)
		r.after(time.Minute, "web", "Failed")
	})
}

func TestShorterGraceCancelsADeleteThatBlocks(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		r.create("web")
		r.start()
		r.inject(func(ctx context.Context, _ string) error { <-ctx.Done(); return ctx.Err() })
		r.delete("web", 300)
		r.after(10*time.Second, "web", "Running")
		r.inject(nil)
		r.delete("web", 1)
		r.after(2*time.Second, "web", "gone")
	})
}

func TestErrorsAreRetriedForEverAndAreNotAbsence(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		r.create("running")
		r.start()
		r.changed("CreatePod running")
		r.inject(func(context.Context, string) error { return errBusy })
		r.create("new")
		r.after(10*time.Minute, "new", "Pending ProviderFailed")
		r.after(0, "running", "Running")
		r.changed()
		r.inject(func(_ context.Context, call string) error { return map[string]error{"CreatePod new": errBusy}[call] })
		r.after(30*time.Minute, "new", "Pending ProviderFailed")
		r.inject(nil)
		r.after(31*time.Second, "new", "Running")
		if got := r.api.Logged("pod=default/new"); got != 1 {
			r.t.Errorf("one cause was logged %d times", got)
		}
	})
}

func TestReusedNameWaitsForTheOldPod(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		r.create("web")
		r.start()
		r.api.Delete("pods", "web")
		second := r.create("web")
		r.after(2*time.Second, "web", "Pending NameInUse")
		r.after(5*time.Second, "web", "Running")
		if got := r.get("web").Status.Message; got != string(second.UID) {
			r.t.Errorf("the new pod has the status of %s", got)
		}
	})
}

func TestHangsAndPanicsStayWithTheirPod(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		release := make(chan struct{})
		r.inject(func(_ context.Context, call string) error {
			if call == "CreatePod panics" {
				panic("oh no")
			} else if strings.HasPrefix(call, "CreatePod hangs") {
				<-release
			}
			return nil
		})
		for i := range 20 {
			r.create(fmt.Sprint("hangs", i))
		}
		r.create("panics")
		r.start()
		r.create("web")
		r.after(time.Second, "web", "Running")
		r.after(0, "panics", "Pending ProviderFailed")
		if err := r.stop(); err == nil || !strings.Contains(err.Error(), "CreatePod of default/hangs0") {
			r.t.Errorf("Run gave %v", err)
		}
		close(release)
		r.inject(nil)
		r.start()
		r.after(0, "panics", "Running")
	})
}

func TestNoKindOfCallHoldsUpAnotherPod(t *testing.T) {
	for _, verb := range []string{"GetPod", "GetPodStatus", "UpdatePod", "DeletePod"} {
		for _, fault := range []string{"hangs", "panics"} {
			t.Run(verb+" "+fault, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := newRig(t, false)
					release := make(chan struct{})
					var met atomic.Bool
					r.inject(func(_ context.Context, call string) error {
						if call == verb+" bad" && !met.Swap(true) {
							if fault == "panics" {
								panic("oh no")
							}
							<-release
						}
						return nil
					})
					r.start()
					for _, name := range []string{"bad", "good"} {
						r.create(name)
						time.Sleep(time.Second)
						r.edit(name, func(pod *v1.Pod) { pod.Labels = map[string]string{"a": "b"} })
						time.Sleep(time.Second)
						if name == "good" {
							r.after(0, name, "Running")
						}
						r.delete(name, 30)
					}
					r.after(2*time.Second, "good", "gone")
					close(release)
					r.after(time.Minute, "bad", "gone")
					if err := r.stop(); err != nil || !met.Load() || r.stored("bad") != nil {
						t.Errorf("Run gave %v; the call was made: %t; the provider holds %v", err, met.Load(), r.stored("bad"))
					}
				})
			})
		}
	}
}

func TestCallsAreToldInEvents(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		failed := map[string]bool{}
		r.inject(func(_ context.Context, call string) error {
			if strings.HasPrefix(call, "Get") || failed[call] {
				return nil
			}
			failed[call] = true
			return errBusy
		})
		r.create("web")
		r.start()
		r.edit("web", func(pod *v1.Pod) { pod.Labels = map[string]string{"a": "b"} })
		r.after(time.Second, "web", "Running")
		r.delete("web", 30)
		r.after(time.Minute, "web", "gone")
		var got []string
		for _, event := range kubetest.List[*v1.Event](r.api, "events") {
			if event.InvolvedObject.Name == "web" {
				got = append(got, strings.TrimPrefix(event.Reason, "Provider"))
			}
		}
		slices.Sort(got)
		if want := []string{"CreateFailed", "CreateSuccess", "DeleteFailed", "DeleteSuccess", "UpdateFailed", "UpdateSuccess"}; !slices.Equal(got, want) {
			r.t.Errorf("the events are %q, want %q", got, want)
		}
	})
}

func TestRestartAdoptsUpdatesAndRemovesOrphans(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		for _, name := range []string{"same", "edited", "orphan", "lost", "forgotten"} {
			r.create(name, v1.EnvVar{Name: "Z"}, v1.EnvVar{Name: "A"})
		}
		r.edit("forgotten", func(pod *v1.Pod) { pod.Spec.RestartPolicy = v1.RestartPolicyAlways })
		r.report(&v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "foreign"}, Spec: v1.PodSpec{NodeName: "other"}}, v1.PodRunning)
		r.start()
		r.changed("CreatePod edited", "CreatePod forgotten", "CreatePod lost", "CreatePod orphan", "CreatePod same")
		_ = r.stop()
		before := r.get("same").ResourceVersion
		r.edit("edited", func(pod *v1.Pod) { pod.Labels = map[string]string{"a": "b"} })
		r.api.Delete("pods", "orphan")
		r.drop("lost")
		r.drop("forgotten")
		r.start()
		r.after(time.Minute, "lost", "Failed NotFound")
		r.changed("CreatePod forgotten", "DeletePod orphan", "UpdatePod edited")
		if got := r.stored("edited").Labels; got["a"] != "b" {
			r.t.Errorf("the provider has the labels %v", got)
		}
		if r.get("same").ResourceVersion != before {
			r.t.Errorf("a restart wrote the status %+v", r.get("same").Status)
		}
	})
}

func TestProviderMayDeleteAPod(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		r.create("web")
		r.start()
		pod := r.stored("web")
		pod.DeletionTimestamp = new(metav1.Now())
		r.report(pod, v1.PodRunning)
		r.after(time.Minute, "web", "Running")
		r.report(pod, v1.PodFailed)
		r.after(time.Minute, "web", map[bool]string{true: "gone", false: "Failed"}[r.notifies])
	})
}

func TestEnvIsResolvedOnceItsSecretAppears(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		field := func(path string) *v1.EnvVarSource {
			return &v1.EnvVarSource{FieldRef: &v1.ObjectFieldSelector{FieldPath: path}}
		}
		r.create("web",
			v1.EnvVar{Name: "WORD", ValueFrom: &v1.EnvVarSource{SecretKeyRef: &v1.SecretKeySelector{LocalObjectReference: v1.LocalObjectReference{Name: "words"}, Key: "key"}}},
			v1.EnvVar{Name: "HOST", ValueFrom: field("status.hostIP")}, v1.EnvVar{Name: "IP", ValueFrom: field("status.podIP")},
			v1.EnvVar{Name: "BOTH", Value: "$(WORD)@$(HOST)"})
		r.start()
		r.after(5*time.Minute, "web", "Pending ProviderFailed")
		kubetest.Put(r.api, "secrets", &v1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "words"}, Data: map[string][]byte{"key": []byte("word")}})
		r.after(200*time.Millisecond, "web", "Running")
		got := ""
		for _, variable := range r.stored("web").Spec.Containers[0].Env {
			got += fmt.Sprintf("%s=%s,%t ", variable.Name, variable.Value, variable.ValueFrom != nil)
		}
		if want := "IP=,true BOTH=word@192.0.2.1,false HOST=192.0.2.1,false WORD=word,false "; got != want {
			r.t.Errorf("the env is %q, want %q", got, want)
		}
	})
}

type nodeProvider struct {
	down    atomic.Bool
	changed chan func(*v1.Node)
}

func (p *nodeProvider) Ping(context.Context) error {
	return map[bool]error{true: errBusy}[p.down.Load()]
}

func (p *nodeProvider) NotifyNodeStatus(_ context.Context, changed func(*v1.Node)) {
	p.changed <- changed
}

func TestNodeFollowsItsProvider(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		provider := &nodeProvider{changed: make(chan func(*v1.Node), 1)}
		r.node = provider
		r.start()
		expect := func(after time.Duration, want string) {
			r.t.Helper()
			time.Sleep(after)
			node := kubetest.Get[*v1.Node](r.api, "nodes", "node")
			ready := node.Status.Conditions[slices.IndexFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady })]
			if got := fmt.Sprint(ready.Status, " ", ready.Reason, " ", node.Status.Allocatable.Pods(), " ", node.Labels["zone"]); got != want {
				r.t.Errorf("the Node is %q, want %q", got, want)
			}
		}
		expect(0, "  0 ")
		changed := <-provider.changed
		for _, status := range []v1.ConditionStatus{v1.ConditionFalse, v1.ConditionTrue} {
			changed(&v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"zone": "a"}}, Status: v1.NodeStatus{
				Capacity: v1.ResourceList{v1.ResourcePods: resource.MustParse("5")}, Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: status, Reason: "Mine"}},
			}})
			expect(time.Millisecond, string(status)+" Mine 5 a")
		}
		writes := r.api.Count("nodes", "patch")
		if expect(time.Minute, "True Mine 5 a"); r.api.Count("nodes", "patch") != writes {
			r.t.Error("a Node that did not change was written")
		}
		provider.down.Store(true)
		expect(45*time.Second, "False KubeletNotReady 5 a")
		provider.down.Store(false)
		expect(2*time.Second, "True Mine 5 a")
	})
}

func TestListerThatCannotListNeverSaysAbsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := kubetest.New(t)
		ctx, cancel := context.WithCancel(t.Context())
		cache, wait := NewCache(ctx, "secrets", api.Client.Secrets())
		defer wait()
		defer cancel()
		api.Intercept(func(kubetest.Request) error { return apierrors.NewForbidden(v1.Resource("secrets"), "", errBusy) })
		if _, err := cache.In("default").Get("one"); err == nil || apierrors.IsNotFound(err) || !strings.Contains(err.Error(), "forbidden") {
			t.Errorf("without the right to list: %v", err)
		}
		api.Intercept(nil)
		kubetest.Put(api, "secrets", &v1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "one"}})
		time.Sleep(time.Second)
		_, before := cache.In("default").Get("one")
		api.Delete("secrets", "one")
		synctest.Wait()
		if _, after := cache.In("default").Get("one"); before != nil || !apierrors.IsNotFound(after) {
			t.Errorf("before the delete: %v; after it: %v", before, after)
		}
	})
}
