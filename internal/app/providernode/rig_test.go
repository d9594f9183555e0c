package providernode

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/app/apinode"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type notFoundError struct{}

func (notFoundError) Error() string  { return "no such pod" }
func (notFoundError) NotFound() bool { return true }

// rig is an API server, and a provider whose pods run at once and take a second to stop.
type rig struct {
	t        *testing.T
	api      *kubetest.Server
	notifies bool
	node     NodeProvider
	template *v1.Node
	// stop ends the node that start began.
	stop func() error

	mu     sync.Mutex
	pods   map[string]*v1.Pod
	notify func(*v1.Pod)
	calls  []string
	// fault is shown each call first, as in "CreatePod web".
	fault func(ctx context.Context, call string) error
}

func newRig(t *testing.T, notifies bool) *rig {
	template := &v1.Node{Status: v1.NodeStatus{
		Addresses:  []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "192.0.2.1"}},
		Conditions: []v1.NodeCondition{{Type: v1.NodeReady}, {Type: v1.NodeNetworkUnavailable}},
	}}
	return &rig{t: t, template: template, api: kubetest.New(t), notifies: notifies, pods: map[string]*v1.Pod{}, notify: func(*v1.Pod) {}}
}

// onBothKinds runs a test on a provider that notifies and on one that is polled.
func onBothKinds(t *testing.T, test func(*rig)) {
	for name, notifies := range map[string]bool{"notifier": true, "polled": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, notifies)
				test(r)
				if err := r.stop(); err != nil {
					t.Error(err)
				}
			})
		})
	}
}

func (r *rig) start() {
	config := Config{
		Self: apinode.Virtual{Name: "node", Log: r.api.Log}, Client: r.api.Client, Pods: NewPodCache(), Provider: r, NodeProvider: r.node,
		Node: r.template,
	}
	if r.notifies {
		config.NotifyPods = func(_ context.Context, notify func(*v1.Pod)) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.notify = notify
		}
	}
	ctx, cancel := context.WithCancel(r.t.Context())
	ended := make(chan error, 1)
	go func() { ended <- Run(ctx, config) }()
	r.stop = func() error { cancel(); return <-ended }
	time.Sleep(time.Second)
}

func (r *rig) inject(fault func(ctx context.Context, call string) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = fault
}

func (r *rig) enter(ctx context.Context, verb, name string) (*v1.Pod, error) {
	r.mu.Lock()
	r.calls = append(r.calls, verb+" "+name)
	fault, pod := r.fault, r.pods[name].DeepCopy()
	r.mu.Unlock()
	if fault != nil {
		if err := fault(ctx, verb+" "+name); err != nil {
			return nil, err
		}
	}
	if pod == nil && verb != "CreatePod" {
		return nil, fmt.Errorf("wrapped: %w", notFoundError{})
	}
	return pod, nil
}

func (r *rig) report(pod *v1.Pod, phase v1.PodPhase) {
	pod = pod.DeepCopy()
	state := v1.ContainerState{Running: &v1.ContainerStateRunning{}}
	if phase != v1.PodRunning {
		state = v1.ContainerState{Terminated: &v1.ContainerStateTerminated{}}
	}
	pod.Status.Phase, pod.Status.Message = phase, string(pod.UID)
	pod.Status.ContainerStatuses = []v1.ContainerStatus{{Name: "app", State: state}}
	r.mu.Lock()
	r.pods[pod.Name] = pod
	notify := r.notify
	r.mu.Unlock()
	notify(pod)
}

func (r *rig) stored(name string) *v1.Pod {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pods[name].DeepCopy()
}

func (r *rig) drop(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.pods, name)
}

func (r *rig) CreatePod(ctx context.Context, pod *v1.Pod) error {
	_, err := r.enter(ctx, "CreatePod", pod.Name)
	if err == nil {
		r.report(pod, v1.PodRunning)
	}
	return err
}

func (r *rig) UpdatePod(ctx context.Context, pod *v1.Pod) error {
	stored, err := r.enter(ctx, "UpdatePod", pod.Name)
	if err == nil {
		r.report(pod, stored.Status.Phase)
	}
	return err
}

func (r *rig) DeletePod(ctx context.Context, pod *v1.Pod) error {
	stored, err := r.enter(ctx, "DeletePod", pod.Name)
	if err == nil {
		time.AfterFunc(time.Second, func() { r.report(stored, v1.PodSucceeded) })
		time.AfterFunc(3*time.Second, func() { r.drop(pod.Name) })
	}
	return err
}

func (r *rig) GetPod(ctx context.Context, _, name string) (*v1.Pod, error) {
	return r.enter(ctx, "GetPod", name)
}

func (r *rig) GetPodStatus(ctx context.Context, _, name string) (*v1.PodStatus, error) {
	pod, err := r.enter(ctx, "GetPodStatus", name)
	if err != nil {
		return nil, err
	}
	return &pod.Status, nil
}

func (r *rig) GetPods(context.Context) ([]*v1.Pod, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.pods)), nil
}

// changed checks the calls that changed something since the last check, in any order.
func (r *rig) changed(want ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	got := slices.DeleteFunc(r.calls, func(call string) bool { return strings.HasPrefix(call, "Get") })
	if slices.Sort(got); !slices.Equal(got, want) {
		r.t.Errorf("the calls were %q, want %q", got, want)
	}
	r.calls = nil
}

func (r *rig) create(name string, env ...v1.EnvVar) *v1.Pod {
	return kubetest.Put(r.api, "pods", &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, CreationTimestamp: metav1.Now()},
		Spec:       v1.PodSpec{NodeName: "node", RestartPolicy: v1.RestartPolicyNever, Containers: []v1.Container{{Name: "app", Env: env}}},
		Status:     v1.PodStatus{Phase: v1.PodPending},
	})
}

func (r *rig) get(name string) *v1.Pod { return kubetest.Get[*v1.Pod](r.api, "pods", name) }

func (r *rig) edit(name string, change func(*v1.Pod)) {
	pod := r.get(name)
	change(pod)
	kubetest.Put(r.api, "pods", pod)
}

func (r *rig) delete(name string, grace int64) {
	r.edit(name, func(pod *v1.Pod) { pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.Now()), &grace })
}

// after waits, and checks a pod's phase and reason, or that it is "gone".
func (r *rig) after(d time.Duration, name, want string) {
	r.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	got := "gone"
	if pod := r.get(name); pod != nil {
		got = strings.TrimSpace(string(pod.Status.Phase) + " " + pod.Status.Reason)
	}
	if got != want {
		r.t.Errorf("%s is %s, want %s", name, got, want)
	}
}
