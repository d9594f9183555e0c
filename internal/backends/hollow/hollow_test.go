package hollow_test

// The contract suite runs on this backend in package backendtest.

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sandboxOf(uid types.UID, annotations map[string]string) backend.SandboxSpec {
	hook := func() *v1.LifecycleHandler { return &v1.LifecycleHandler{Exec: &v1.ExecAction{}} }
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: uid, Annotations: annotations},
		Spec: v1.PodSpec{
			InitContainers: []v1.Container{{Name: "init"}, {Name: "sidecar", RestartPolicy: new(v1.ContainerRestartPolicyAlways)}},
			Containers:     []v1.Container{{Name: "a", Lifecycle: &v1.Lifecycle{PostStart: hook(), PreStop: hook()}}, {Name: "b"}},
		},
	}
	return backend.SandboxSpec{Key: backend.SandboxKey{Pod: backend.RefOf(pod)}, Pod: pod}
}

// started returns a backend with one pod, all of whose containers have been started.
func started(t *testing.T, annotations map[string]string) (*hollow.Backend, backend.SandboxSpec) {
	b, sandbox := hollow.New(hollow.Options{}), sandboxOf("uid", annotations)
	_, err := b.RunSandbox(t.Context(), sandbox)
	must(t, err)
	for _, c := range append(sandbox.Pod.Spec.InitContainers, sandbox.Pod.Spec.Containers...) {
		_, err := b.CreateContainer(t.Context(), backend.ContainerSpec{Key: key(c.Name), Sandbox: sandbox, Container: &c})
		must(t, err)
		_, err = b.StartContainer(t.Context(), key(c.Name))
		must(t, err)
	}
	return b, sandbox
}

func key(name string) backend.ContainerKey {
	return backend.ContainerKey{Pod: backend.PodRef{UID: "uid"}, Name: name}
}

func expectStates(t *testing.T, b *hollow.Backend, want string) {
	t.Helper()
	synctest.Wait()
	pod, err := b.Inspect(t.Context(), key("").Pod)
	must(t, err)
	var got []string
	for _, c := range pod.Containers {
		if c.Exit != nil {
			c.State = backend.State(c.Exit.Reason)
		}
		got = append(got, c.Name+":"+string(c.State))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestRunTimeAndExitCode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := started(t, map[string]string{hollow.RunFor: "5s", hollow.ExitCode: "2", hollow.RunFor + ".b": "7s", hollow.ExitCode + ".b": "0"})
		expectStates(t, b, "init:Completed sidecar:running a:running b:running")
		time.Sleep(5 * time.Second)
		expectStates(t, b, "init:Completed sidecar:running a:Error b:running")
		time.Sleep(time.Hour)
		expectStates(t, b, "init:Completed sidecar:running a:Error b:Completed")
	})
}

func TestProbesAndHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, sandbox := started(t, map[string]string{hollow.ReadinessProbe: "fail 2s pass 1s fail", hollow.PostStart: "fail", hollow.PreStop: "3s"})
		passes := func(kind backend.ProbeKind) bool {
			result, err := b.Probe(t.Context(), key("a"), kind, nil)
			must(t, err)
			return result.Passed
		}
		for age, want := range []bool{false, false, true, false} {
			if passes(backend.Readiness) != want || !passes(backend.Liveness) {
				t.Errorf("at %d s: want readiness %t and liveness true", age, want)
			}
			time.Sleep(time.Second)
		}
		if b.SetProbe(key("a"), backend.Readiness, true); !passes(backend.Readiness) {
			t.Error("SetProbe did not overrule the script")
		}

		// Both hooks may have the same handler.
		hook, began := sandbox.Pod.Spec.Containers[0].Lifecycle.PostStart, time.Now()
		if err := b.Hook(t.Context(), key("a"), backend.PostStart, hook); !errors.Is(err, backend.ErrPermanent) {
			t.Errorf("postStart gave %v", err)
		}
		if err := b.Hook(t.Context(), key("a"), backend.PreStop, hook); err != nil || time.Since(began) != 3*time.Second {
			t.Errorf("preStop gave %v after %v", err, time.Since(began))
		}
	})
}

func TestMalformedScriptsAreRefusedByName(t *testing.T) {
	for name, value := range map[string]string{
		hollow.RunFor: "-1s", hollow.ExitCode + ".init": "256", hollow.StartupProbe: "pass 1s", hollow.LivenessProbe: "yes", hollow.Pull: "",
	} {
		err := hollow.New(hollow.Options{}).Admit(sandboxOf("uid", map[string]string{name: value}).Pod)
		if !errors.Is(err, backend.ErrPermanent) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: %q gave %v", name, value, err)
		}
	}
}

func TestFaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, sandbox := started(t, nil)
		var changes []backend.Change
		watch := make(chan error)
		go func() {
			watch <- b.Watch(context.Background(), func() {}, func(c backend.Change) { changes = append(changes, c) })
		}()
		synctest.Wait()

		b.Vanish(key("a"))
		b.SetMuted(true)
		b.KillSandbox(sandbox.Key)
		if len(changes) != 1 || changes[0].Suspect == "" || len(changes[0].Pod.Containers) > 0 {
			t.Errorf("got %+v, want only a suspect", changes)
		}

		b.SetUnreachable(true)
		b.Exit(key("b"), backend.Exit{Code: 137, Reason: "OOMKilled"})
		if _, err := b.List(t.Context()); !errors.Is(err, backend.ErrRetry) || !errors.Is(<-watch, backend.ErrRetry) {
			t.Errorf("an outage gave %v", err)
		}
		b.SetUnreachable(false)
		expectStates(t, b, "init:Completed sidecar:running b:OOMKilled")
		pod, _ := b.Inspect(t.Context(), sandbox.Key.Pod)
		if _, traced := pod.Traces["a"]; !traced || pod.Sandboxes[0].Ready {
			t.Errorf("got %+v, want a trace and a dead sandbox", pod)
		}
	})
}

func TestBackendsShareAPool(t *testing.T) {
	opts := hollow.Options{Addresses: hollow.NewAddressPool(netip.MustParsePrefix("192.0.2.0/31"))}
	one, other, sandbox := hollow.New(opts), hollow.New(opts), sandboxOf("uid", nil)
	_, err := one.RunSandbox(t.Context(), sandbox)
	must(t, err)
	if _, err := other.RunSandbox(t.Context(), sandbox); !errors.Is(err, backend.ErrRetry) {
		t.Fatalf("an exhausted pool gave %v", err)
	}
	must(t, one.StopSandbox(t.Context(), sandbox.Key))
	if got, err := other.RunSandbox(t.Context(), sandbox); err != nil || got.IPs[0] != "192.0.2.1" {
		t.Errorf("got %+v, %v", got, err)
	}
}
