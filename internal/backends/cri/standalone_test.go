//go:build linux

package cri

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

func TestEachOwnerSeesAndTouchesOnlyItsOwn(t *testing.T) {
	inBubble(t, Options{Standalone: true, Owner: "one"}, func(t *testing.T, r *rig) {
		ctx, pod := t.Context(), podOf(t, "")
		container := r.run(pod)
		equal(t, "label", container.config.Labels[labelOwner], "one")
		equal(t, "cgroup", r.fake.sandboxes["sandbox-1"].config.Linux.CgroupParent, "/keelet7692c3ad3540/besteffort/pod1234-abcd")

		for _, owner := range []string{"two", ""} {
			other, sandbox := r.open(Options{Standalone: owner != "", Owner: owner}), sandboxSpec(pod).Key
			pods, err := other.List(ctx)
			check(t, errors.Join(err, other.RemoveContainer(ctx, firstKey(pod)), other.StopSandbox(ctx, sandbox),
				other.RemoveSandbox(ctx, sandbox), other.RemovePod(ctx, sandbox.Pod)))
			equal(t, "pods seen by "+owner, pods, []backend.Pod{})
		}
		mine, err := r.Inspect(ctx, backend.RefOf(pod))
		check(t, err)
		equal(t, "state", mine.Containers[0].State, backend.Running)
		equal(t, "ready", mine.Sandboxes[0].Ready, true)
	})
}

func TestAStandaloneBackendRefusesANodesRuntime(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		standalone := r.open(Options{Standalone: true, Owner: "run"})
		check(t, standalone.CheckAlone(t.Context()))

		pod := podOf(t, "")
		pod.Labels = map[string]string{labelOwner: "run"} // It cannot pose as a standalone backend's.
		r.run(pod)
		visitor := podOf(t, "")
		visitor.UID = "5678"
		_, err := standalone.RunSandbox(t.Context(), sandboxSpec(visitor))
		fails(t, err, backend.ErrRetry, "default/web", "--container-runtime-endpoint")
		equal(t, "ErrNodeAgent", errors.Is(err, ErrNodeAgent), true)
		equal(t, "sandboxes", len(r.fake.sandboxes), 1)
	})
}

func TestAStandaloneBackendWithoutARuntimeExplainsAndCanTidyUp(t *testing.T) {
	for advice, breakIt := range map[string]func(*fakeRuntime){
		"install and start containerd": (*fakeRuntime).stop,
		"disabled_plugins":             func(f *fakeRuntime) { f.refuse("Version", codes.Unimplemented, "unknown service") },
	} {
		inBubble(t, Options{Standalone: true, Owner: "run"}, func(t *testing.T, r *rig) {
			breakIt(r.fake)
			ctx, pod := t.Context(), podOf(t, "volumes: [{name: data, emptyDir: {}}]")
			_, err := r.create(pod)
			fails(t, err, backend.ErrRetry, advice)
			_, err = r.FindImage(ctx, backend.ImageSpec{Name: "busybox"})
			fails(t, err, backend.ErrRetry, advice)

			watch, cancel := context.WithCancel(ctx)
			defer cancel()
			if err := r.Watch(watch, cancel, func(backend.Change) {}); !errors.Is(err, context.Canceled) {
				t.Errorf("Watch would leave the agent to poll: %v", err)
			}
			check(t, errors.Join(r.RemoveSandbox(ctx, sandboxSpec(pod).Key), r.RemovePod(ctx, backend.RefOf(pod))))
			pods, err := r.List(ctx)
			check(t, err)
			equal(t, "pods", pods, []backend.Pod{})
		})
	}
}

func TestAStandaloneBackendWithPodsDoesNotAnswerForAnAbsentRuntime(t *testing.T) {
	inBubble(t, Options{Standalone: true, Owner: "run"}, func(t *testing.T, r *rig) {
		r.run(podOf(t, ""))
		r.fake.stop()
		_, err := r.open(Options{Standalone: true, Owner: "run"}).List(t.Context())
		fails(t, err, backend.ErrRetry)
	})
}

func TestWithoutANetworkOnlyHostPodsRun(t *testing.T) {
	inBubble(t, Options{Standalone: true, Owner: "run"}, func(t *testing.T, r *rig) {
		network := &runtimeapi.RuntimeCondition{Type: runtimeapi.NetworkReady, Message: "cni plugin not initialized"}
		r.fake.change(func() { r.fake.health.Status.Conditions[1] = network })
		pod := podOf(t, "")
		_, err := r.create(pod)
		fails(t, err, backend.ErrRetry, "/etc/cni/net.d", "hostNetwork: true", "cni plugin not initialized")
		equal(t, "sandboxes", len(r.fake.sandboxes), 0)

		onHost := podOf(t, "hostNetwork: true")
		onHost.UID = "5678"
		r.run(onHost)

		time.Sleep(time.Second)
		r.fake.change(func() { network.Status = true })
		r.run(pod)
	})
}

func TestOnlyAStandaloneBackendOpensWithoutLinux(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := inspectMachine(t.TempDir())
		m.goos = "darwin"
		_, err := open(Options{RootDir: m.path("node")}, m)
		fails(t, err, backend.ErrUnsupported, "containers need Linux")

		b, err := open(Options{RootDir: m.path("run"), Standalone: true, Owner: "run"}, m)
		check(t, err)
		defer func() { check(t, b.Close()) }()
		pods, err := b.List(t.Context())
		check(t, err)
		equal(t, "pods", pods, []backend.Pod{})
		pod := podOf(t, "")
		_, err = b.RunSandbox(t.Context(), sandboxSpec(pod))
		fails(t, err, backend.ErrRetry, "containers need Linux, and this is darwin")
		check(t, b.RemovePod(t.Context(), backend.RefOf(pod)))
	})
}
