//go:build linux

package cri

import (
	"context"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

func TestOnlyAnInterruptionBeforeTheCommandIsNoRun(t *testing.T) {
	for message, want := range map[string]bool{
		"failed to create containerd task: failed to create shim task: context canceled":                             true,
		"failed to create containerd task: failed to create shim task: context canceled: unknown":                    true,
		"failed to create containerd task: failed to create shim task: context deadline exceeded":                    true,
		"failed to create containerd task: failed to start shim: start failed: : signal: killed":                     true,
		"failed to wait for containerd task: ttrpc: closed":                                                          true,
		`sandbox container "s1" is not running`:                                                                      true,
		`failed to start containerd task "c1": context canceled`:                                                     false,
		"failed to create containerd task: failed to create shim task: OCI runtime create failed: signal: killed":    false,
		`failed to create containerd task: exec: "x: context canceled": executable file not found in $PATH: unknown`: false,
	} {
		equal(t, message, neverRan(&runtimeapi.ContainerStatus{Reason: "StartError", Message: message}), want)
		equal(t, "with a start time, "+message, neverRan(&runtimeapi.ContainerStatus{Reason: "StartError", Message: message, StartedAt: 1}), false)
	}
}

func TestStoredHookAndGraceAreReadBack(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, `
terminationGracePeriodSeconds: 9223372036854775807
containers:
- ports: [{name: admin, containerPort: 8081}]
  lifecycle: {preStop: {httpGet: {path: /drain, port: admin}}}`)
		r.run(pod)
		got, err := r.open(Options{}).Inspect(t.Context(), backend.PodRef{UID: pod.UID})
		check(t, err)
		equal(t, "hook", got.Containers[0].PreStop, &v1.LifecycleHandler{HTTPGet: &v1.HTTPGetAction{Path: "/drain", Port: intstr.FromInt32(8081)}})
		equal(t, "grace", got.Containers[0].Grace, podspec.MaxDuration)
	})
}

func TestSandboxWithoutAnAddressIsDead(t *testing.T) {
	sandbox := &runtimeapi.PodSandboxStatus{State: runtimeapi.PodSandboxState_SANDBOX_READY, Network: &runtimeapi.PodSandboxNetworkStatus{}}
	equal(t, "ready with a network of its own", detailedSandbox(sandbox).Ready, false)
	sandbox.Linux = &runtimeapi.LinuxPodSandboxStatus{Namespaces: &runtimeapi.Namespace{Options: &runtimeapi.NamespaceOption{Network: runtimeapi.NamespaceMode_NODE}}}
	equal(t, "ready on the host's network", detailedSandbox(sandbox).Ready, true)
}

func TestTimeoutSaysHowLongTheRuntimeStalled(t *testing.T) {
	for name, c := range map[string]struct {
		// frozen are the calls that wait for the thaw, beside the command's own.
		frozen     []string
		thaw, want time.Duration
	}{
		"only the command hangs":    {thaw: time.Hour},
		"a short freeze":            {frozen: []string{"ContainerStatus", "ContainerStats"}, thaw: 1100 * time.Millisecond, want: 600 * time.Millisecond},
		"a freeze beyond the slack": {frozen: []string{"ContainerStatus", "ContainerStats"}, thaw: 10 * time.Second, want: 5500 * time.Millisecond},
		"only the shim is frozen":   {frozen: []string{"ContainerStats"}, thaw: 10 * time.Second, want: 4500 * time.Millisecond},
	} {
		inBubble(t, Options{}, func(t *testing.T, r *rig) {
			pod := podOf(t, "")
			r.run(pod)
			thaw := time.Now().Add(c.thaw)
			awaitThaw := func(ctx context.Context) {
				select {
				case <-ctx.Done():
				case <-time.After(time.Until(thaw)):
				}
			}
			r.fake.on("ExecSync", func(ctx context.Context, _ any, _ grpc.UnaryHandler) (any, error) {
				awaitThaw(ctx)
				return nil, status.Error(codes.DeadlineExceeded, "timeout 1s exceeded")
			})
			for _, method := range c.frozen {
				r.fake.on(method, func(ctx context.Context, request any, next grpc.UnaryHandler) (any, error) {
					awaitThaw(ctx)
					return next(ctx, request)
				})
			}
			result, err := r.Command(t.Context(), firstKey(pod), []string{"probe"}, time.Second)
			check(t, err)
			equal(t, name, result, backend.CommandResult{Code: -1, TimedOut: true, Stalled: c.want})
		})
	}
}

func TestCodeThatContainerdMadeUpIsNotTheContainers(t *testing.T) {
	const booted = 1000
	after, before := int64((booted+1)*time.Second), int64((booted-1)*time.Second)
	for name, c := range map[string]struct {
		status *runtimeapi.ContainerStatus
		code   int32
		reason string
	}{
		"its own 255":     {&runtimeapi.ContainerStatus{StartedAt: after, ExitCode: 255, Reason: "Error"}, 255, "Error"},
		"while it's down": {&runtimeapi.ContainerStatus{StartedAt: after, ExitCode: 255, Reason: "Unknown"}, 137, "ContainerStatusUnknown"},
		"a reboot":        {&runtimeapi.ContainerStatus{StartedAt: before, ExitCode: 255, Reason: "Unknown"}, 255, "Unknown"},
		"a start cut off": {
			&runtimeapi.ContainerStatus{ExitCode: 128, Reason: "StartError", Message: `failed to start containerd task "c1": context canceled`},
			137, "ContainerStatusUnknown",
		},
		"a start that failed": {
			&runtimeapi.ContainerStatus{ExitCode: 128, Reason: "StartError", Message: `failed to start containerd task "c1": OCI runtime start failed`},
			128, "StartError",
		},
	} {
		inBubble(t, Options{}, func(t *testing.T, r *rig) {
			r.write("proc/stat", fmt.Sprintf("cpu 1 2 3\nbtime %d\nprocesses 9\n", booted))
			c.status.State = runtimeapi.ContainerState_CONTAINER_EXITED
			exit := r.exitOf("c1", c.status)
			equal(t, name, fmt.Sprint(exit.Code, exit.Reason), fmt.Sprint(c.code, c.reason))
			equal(t, name+" is explained", exit.Message != "", c.reason != "Error")
		})
	}
}
