package agent_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/agent/source"
	"github.com/keelet/keelet/internal/agent/worker"
	"github.com/keelet/keelet/internal/backends/hollow"
	"github.com/keelet/keelet/internal/base/podspec"
)

// These tests run the whole shell (agent, workers, PLEG, probes) on the in-memory
// backend, with a fake clock.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a node, its one source and its publisher.
type rig struct {
	t       *testing.T
	backend *hollow.Backend
	config  agent.Config
	agent   *agent.Agent
	stop    func()
	pods    []*v1.Pod

	mu        sync.Mutex
	sink      source.Sink
	failure   error
	published map[types.UID][]*v1.PodStatus
	forgotten []types.UID
}

func test(t *testing.T, body func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, backend: hollow.New(hollow.Options{}), published: map[types.UID][]*v1.PodStatus{}}
		r.config = agent.Config{
			Backends: map[string]backend.Backend{"": r.backend}, Sources: []source.Source{r},
			Env: podenv.New(podenv.Config{}), Store: record.NewMemory(), Publisher: r,
			Clock: worker.Clock{Boot: "boot", At: time.Now(), Uptime: time.Hour},
		}
		r.start()
		defer func() { r.stop() }()
		body(t, r)
	})
}

func (r *rig) start() {
	a, err := agent.New(r.config)
	if err != nil {
		r.t.Fatal(err)
	}
	a.SetNode(&v1.Node{})
	ctx, cancel := context.WithCancel(r.t.Context())
	done := make(chan error)
	go func() { done <- a.Run(ctx) }()
	r.agent, r.stop = a, func() {
		cancel()
		if err := <-done; err != nil {
			r.t.Error(err)
		}
	}
	synctest.Wait()
}

func (r *rig) Kind() podspec.Source { return podspec.SourceFile }

func (r *rig) Run(ctx context.Context, sink source.Sink) error {
	r.mu.Lock()
	r.sink = sink
	pods, err := r.pods, r.failure
	r.mu.Unlock()
	if err == nil {
		sink.Replace(pods)
		<-ctx.Done()
	}
	return err
}

func (r *rig) Expect(*v1.Pod, podspec.Source) {}
func (r *rig) Listed(podspec.Source)          {}

func (r *rig) Publish(pod *v1.Pod, _ podspec.Source, status *v1.PodStatus, _ bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.published[pod.UID] = append(r.published[pod.UID], status)
}

func (r *rig) Forget(uid types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgotten = append(r.forgotten, uid)
}

// add starts a pod. The script holds pairs of hollow's annotations and their values.
func (r *rig) add(name, spec string, script ...string) {
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name), Annotations: map[string]string{}},
		Spec:       v1.PodSpec{RestartPolicy: v1.RestartPolicyAlways, DNSPolicy: v1.DNSDefault, Containers: []v1.Container{{Name: "app", Image: "busybox"}}},
	}
	if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
		r.t.Fatal(err)
	}
	for pair := range slices.Chunk(script, 2) {
		pod.Annotations[pair[0]] = pair[1]
	}
	r.pods = append(r.pods, pod)
	r.sink.Put(pod)
	synctest.Wait()
}

func (r *rig) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) statuses(uid types.UID) []*v1.PodStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.published[uid]
}

func (r *rig) gone() []types.UID {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.forgotten
}

func (r *rig) last(uid types.UID) *v1.PodStatus {
	r.t.Helper()
	all := r.statuses(uid)
	if len(all) == 0 {
		r.t.Fatalf("nothing was published of %s", uid)
	}
	return all[len(all)-1]
}

func (r *rig) expect(uid types.UID, want string) {
	r.t.Helper()
	status := r.last(uid)
	c := status.ContainerStatuses[0]
	if got := fmt.Sprintf("%s ready=%v restarts=%d", status.Phase, c.Ready, c.RestartCount); got != want {
		r.t.Errorf("%s is %q, want %q", uid, got, want)
	}
}

func key(name string, attempt uint32) backend.ContainerKey {
	return backend.ContainerKey{Pod: backend.PodRef{UID: types.UID(name), Namespace: "ns", Name: name}, Name: "app", Attempt: attempt}
}

const probed = "containers: [{name: app, image: busybox, readinessProbe: {tcpSocket: {port: 80}}}]"

func TestNothingOnTheWayWaitsForTime(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		began := time.Now()
		r.add("web", "initContainers: [{name: a, image: busybox}, {name: b, image: busybox}]\n"+probed)
		r.expect("web", "Running ready=true restarts=0")
		r.sink.Gone("web")
		synctest.Wait()
		r.expect("web", "Succeeded ready=false restarts=0")
		left, _ := r.backend.List(t.Context())
		records, _ := r.config.Store.Load()
		if len(left)+len(records) != 0 || !slices.Equal(r.gone(), []types.UID{"web"}) || !r.agent.Idle() || time.Since(began) != 0 {
			t.Errorf("after %v: pods %v, records %v, forgotten %v", time.Since(began), left, records, r.gone())
		}
	})
}

// clinging cannot remove a sandbox.
type clinging struct{ *hollow.Backend }

func (clinging) RemoveSandbox(context.Context, backend.SandboxKey) error {
	return backend.Errorf(backend.ErrRetry, "device or resource busy")
}

func TestAFailedRemovalIsLogged(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		r.stop()
		var log strings.Builder
		r.config.Backends[""], r.config.Log = clinging{r.backend}, slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
		r.start()
		r.add("web", "")
		r.sink.Gone("web")
		synctest.Wait()
		if !strings.Contains(log.String(), "device or resource busy") {
			t.Errorf("the log is %q", &log)
		}
	})
}

func TestIdlePodsPublishNothing(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		r.add("web", probed)
		before := len(r.statuses("web"))
		r.sleep(time.Hour)
		if after := len(r.statuses("web")); after != before {
			t.Errorf("%d statuses in an idle hour", after-before)
		}
	})
}

func TestEarlyProbesAndTheirSwitch(t *testing.T) {
	test(t, func(_ *testing.T, r *rig) {
		r.add("early", probed, hollow.ReadinessProbe, "fail 1.5s pass")
		r.sleep(1700 * time.Millisecond)
		r.expect("early", "Running ready=true restarts=0")

		r.stop()
		r.config.Options.NoEarlyProbes = true
		r.start()
		r.add("late", probed, hollow.ReadinessProbe, "fail 1.5s pass")
		r.sleep(9 * time.Second)
		r.expect("late", "Running ready=false restarts=0")
		r.sleep(time.Second)
		r.expect("late", "Running ready=true restarts=0")
	})
}

func TestLostEventCostsAtMostFifteenSeconds(t *testing.T) {
	test(t, func(_ *testing.T, r *rig) {
		r.add("job", "restartPolicy: Never")
		r.backend.SetMuted(true)
		r.backend.Exit(key("job", 0), backend.Exit{Code: 3})
		r.sleep(15 * time.Second)
		r.expect("job", "Failed ready=false restarts=0")
	})
}

func TestRuntimeOutage(t *testing.T) {
	test(t, func(_ *testing.T, r *rig) {
		r.add("web", "containers: [{name: app, image: busybox, livenessProbe: {exec: {command: [ok]}, failureThreshold: 1}}]")
		r.add("job", "restartPolicy: Never", hollow.RunFor, "10s")
		r.backend.SetUnreachable(true)
		r.add("new", "")
		r.sleep(time.Hour)
		r.backend.SetUnreachable(false)
		r.sleep(time.Second)
		r.expect("web", "Running ready=true restarts=0")
		r.expect("job", "Succeeded ready=false restarts=0")
		r.expect("new", "Running ready=true restarts=0")
	})
}

func TestRestartIsInvisible(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		r.add("web", probed)
		r.add("sick", probed, hollow.ReadinessProbe, "fail")
		r.add("loop", "", hollow.RunFor, "1s", hollow.ExitCode, "1")
		r.sleep(5 * time.Second)
		r.stop()
		before := map[types.UID]*v1.PodStatus{"web": r.last("web"), "sick": r.last("sick"), "loop": r.last("loop")}
		clear(r.published)
		r.start()
		r.sleep(6900 * time.Millisecond)
		for uid, want := range before {
			r.last(uid)
			for _, got := range r.statuses(uid) {
				if diff := cmp.Diff(want, got); diff != "" {
					t.Errorf("%s (-before +after):\n%s", uid, diff)
				}
			}
		}
		r.sleep(100 * time.Millisecond)
		r.expect("loop", "Running ready=true restarts=2")
	})
}

func TestDeletionPreemptsAndNoNeighbourWaits(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		r.add("hook", "containers: [{name: app, image: busybox, lifecycle: {postStart: {exec: {command: [x]}}}}]", hollow.PostStart, "never")
		r.add("pull", "containers: [{name: app, image: huge}]", hollow.Pull, "never")
		r.add("stubborn", "terminationGracePeriodSeconds: 7", hollow.StopAfter, "never")
		r.sink.Gone("stubborn")
		r.add("web", "")
		r.expect("web", "Running ready=true restarts=0")
		r.sink.Gone("hook")
		r.sink.Gone("pull")
		r.sleep(6999 * time.Millisecond)
		if len(r.gone()) != 2 {
			t.Errorf("gone before the deadline: %v", r.gone())
		}
		r.sleep(time.Millisecond)
		r.expect("stubborn", "Failed ready=false restarts=0")
	})
}

func TestStoppingTheAgentCancelsItsCallsAndLeavesThePods(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		r.add("web", "")
		r.add("pull", "containers: [{name: app, image: huge}]", hollow.Pull, "never")
		r.stop()
		r.stop = func() {}
		found, err := r.backend.Inspect(t.Context(), key("web", 0).Pod)
		if err != nil || len(found.Containers) != 1 || found.Containers[0].State != backend.Running {
			t.Errorf("found %+v, error %v", found, err)
		}
	})
}

func TestReadingAndRestartingPods(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		changes := r.agent.Changes(t.Context())
		r.add("web", "")
		<-changes
		if err := r.agent.Restart("web", "app"); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		pod, _ := r.agent.Find("ns", "web")
		current, _ := pod.Container("app", false)
		previous, _ := pod.Container("app", true)
		if current != key("web", 1) || previous != key("web", 0) || !strings.Contains(pod.Why.Exits[0].Explanation, "operator") {
			t.Errorf("keys %v and %v, and why: %+v", current, previous, pod.Why)
		}
		if _, err := pod.Container("other", false); !errors.Is(err, backend.ErrAbsent) {
			t.Errorf("an unknown container gives %v", err)
		}
		if r.agent.Restart("web", "other") == nil || r.agent.Restart("other", "app") == nil {
			t.Error("a restart of nothing was accepted")
		}
	})
}

func TestFailedSourceStopsTheAgent(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		r.failure = errors.New("broken")
		a, err := agent.New(r.config)
		if err != nil {
			t.Fatal(err)
		}
		if err := a.Run(t.Context()); !errors.Is(err, r.failure) {
			t.Errorf("Run returned %v", err)
		}
	})
}
