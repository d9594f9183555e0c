//go:build linux

package cri

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

// withholdReply lets a call take effect, and never answers it.
func withholdReply(ctx context.Context, request any, next grpc.UnaryHandler) (any, error) {
	_, err := next(ctx, request)
	<-ctx.Done()
	return nil, err
}

func hang(ctx context.Context, _ any, _ grpc.UnaryHandler) (any, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestAPodTakesNoNeedlessCall(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		ctx, pod := t.Context(), podOf(t, "")
		_, err := r.Info(ctx)
		check(t, err)
		r.fake.takeCalls()

		r.run(pod)
		equal(t, "calls to start", r.fake.takeCalls(),
			[]string{"RunPodSandbox", "PodSandboxStatus", "CreateContainer", "StartContainer", "ContainerStatus"})

		_, err = r.StopContainer(ctx, firstKey(pod), time.Now())
		sandbox := sandboxSpec(pod).Key
		check(t, errors.Join(err, r.StopSandbox(ctx, sandbox), r.ReleasePod(ctx, sandbox.Pod), r.RemoveSandbox(ctx, sandbox), r.RemovePod(ctx, sandbox.Pod)))
		equal(t, "calls to delete", r.fake.takeCalls(), []string{"StopContainer", "ContainerStatus", "StopPodSandbox", "RemovePodSandbox"})

		time.Sleep(time.Hour)
		equal(t, "calls when idle", r.fake.takeCalls(), nil)
		pods, err := r.List(ctx)
		check(t, err)
		equal(t, "what is left", pods, []backend.Pod{})
	})
}

func TestALostReplyIsUnknownAndItsRepeatAdopts(t *testing.T) {
	for _, method := range []string{"RunPodSandbox", "CreateContainer", "StartContainer"} {
		t.Run(method, func(t *testing.T) {
			inBubble(t, Options{}, func(t *testing.T, r *rig) {
				pod := podOf(t, "")
				start := func() error {
					_, err := r.create(pod)
					if err == nil {
						_, err = r.StartContainer(t.Context(), firstKey(pod))
					}
					return err
				}
				r.fake.on(method, withholdReply)
				fails(t, start(), backend.ErrUnknown)
				r.fake.on(method, nil)
				check(t, start())
				equal(t, "objects made", r.fake.made, 2)
			})
		})
	}
}

func TestAReservedNameIsWaitedFor(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, "")
		r.fake.refuse("CreateContainer", codes.Unknown, `name "app" is reserved for "abc"`)
		_, err := r.create(pod)
		fails(t, err, backend.ErrUnknown, "is reserved")

		time.AfterFunc(3*time.Second, func() { r.fake.on("CreateContainer", nil) })
		_, err = r.create(pod)
		check(t, err)
	})
}

func TestRefusalsAreClassed(t *testing.T) {
	for _, c := range []struct {
		method  string
		code    codes.Code
		message string
		class   backend.Class
		reason  string
	}{
		{"RunPodSandbox", codes.Unknown, "failed to setup network", backend.ErrRetry, ""},
		{"RunPodSandbox", codes.NotFound, "failed to get sandbox image", backend.ErrRetry, ""},
		{"RunPodSandbox", codes.Unavailable, "connection reset", backend.ErrUnknown, ""},
		{"RunPodSandbox", codes.Unknown, "failed to start task: context deadline exceeded", backend.ErrUnknown, ""},
		{"CreateContainer", codes.Unknown, "no command specified", backend.ErrRetry, "CreateContainerError"},
		{"CreateContainer", codes.NotFound, "seccomp profile not found", backend.ErrRetry, "CreateContainerError"},
		{"CreateContainer", codes.InvalidArgument, "bad mount", backend.ErrPermanent, "CreateContainerError"},
		{"StartContainer", codes.Unknown, "hook failed", backend.ErrRetry, "RunContainerError"},
		{"StartContainer", codes.NotFound, "sandbox not found", backend.ErrRetry, "RunContainerError"},
		{"StartContainer", codes.Unknown, "container is already in starting state", backend.ErrUnknown, "RunContainerError"},
	} {
		t.Run(c.message, func(t *testing.T) {
			inBubble(t, Options{}, func(t *testing.T, r *rig) {
				pod := podOf(t, "")
				r.fake.refuse(c.method, c.code, c.message)
				_, err := r.create(pod)
				if err == nil {
					_, err = r.StartContainer(t.Context(), firstKey(pod))
				}
				fails(t, err, c.class, c.message)
				equal(t, "reason", backend.ReasonOf(err), c.reason)
			})
		})
	}
}

func TestCreateWithoutItsImageOrSandboxIsAbsent(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, "")
		_, err := createFirst(t, r.Backend, pod, backend.Image{ID: "sha256:collected"})
		fails(t, err, backend.ErrAbsent, "image not known")

		check(t, r.StopSandbox(t.Context(), sandboxSpec(pod).Key))
		_, err = r.CreateContainer(t.Context(), containerSpec(pod))
		fails(t, err, backend.ErrAbsent, "is not running")
	})
}

func TestAFailedRunThatLeavesASandboxTellsWhy(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.fake.on("RunPodSandbox", func(ctx context.Context, request any, next grpc.UnaryHandler) (any, error) {
			_, _ = next(ctx, request)
			r.fake.change(func() { r.fake.sandboxes["sandbox-1"].status.State = runtimeapi.PodSandboxState_SANDBOX_NOTREADY })
			return nil, errors.New("plugin bridge failed")
		})
		spec := sandboxSpec(podOf(t, ""))
		_, err := r.RunSandbox(t.Context(), spec)
		fails(t, err, backend.ErrUnknown, "plugin bridge failed")

		sandbox, err := r.RunSandbox(t.Context(), spec)
		check(t, err)
		equal(t, "the dead sandbox", sandbox, backend.Sandbox{ID: "sandbox-1", Origin: "api", CreatedAt: time.Now()})
	})
}

func TestAContainerThatTheRuntimeRemovesAtAFailedStartHasExited(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, "")
		_, err := r.create(pod)
		check(t, err)
		r.fake.on("StartContainer", func(context.Context, any, grpc.UnaryHandler) (any, error) {
			r.fake.change(func() { clear(r.fake.containers) })
			return nil, errors.New("no such file")
		})
		c, err := r.StartContainer(t.Context(), firstKey(pod))
		check(t, err)
		equal(t, "exit", c.Exit, &backend.Exit{Code: 128, Reason: "StartError", Message: "no such file", FinishedAt: time.Now()})
	})
}

func TestARemovalComesAfterAnAbandonedCall(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.fake.on("RunPodSandbox", func(ctx context.Context, request any, next grpc.UnaryHandler) (any, error) {
			// As slow as on a node that starts a hundred pods at once.
			if time.Sleep(20 * time.Second); ctx.Err() != nil {
				t.Error("a slow call was cut off, which makes containerd leak")
			}
			return next(ctx, request)
		})
		spec, began := sandboxSpec(podOf(t, "")), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := r.RunSandbox(ctx, spec)
		fails(t, err, backend.ErrUnknown)
		equal(t, "the caller's wait", time.Since(began), time.Millisecond)

		check(t, r.RemoveSandbox(t.Context(), spec.Key))
		time.Sleep(time.Minute)
		equal(t, "sandboxes made and left", []int{r.fake.made, len(r.fake.sandboxes)}, []int{1, 0})
	})
}

func TestAHungCallHoldsUpARemovalOnlyBriefly(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, "")
		_, err := r.create(pod)
		check(t, err)
		r.fake.on("StartContainer", hang)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = r.StartContainer(ctx, firstKey(pod))
		fails(t, err, backend.ErrUnknown)

		began := time.Now()
		check(t, r.RemoveContainer(t.Context(), firstKey(pod)))
		equal(t, "wait", time.Since(began), containerLinger-time.Second)
	})
}

func TestStopsOfWhatHasGone(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, "")
		r.run(pod)
		r.fake.change(func() {
			clear(r.fake.containers)
			clear(r.fake.sandboxes)
		})
		_, err := r.StopContainer(t.Context(), firstKey(pod), time.Now().Add(time.Second))
		fails(t, err, backend.ErrAbsent)
		check(t, r.StopSandbox(t.Context(), sandboxSpec(pod).Key))
	})
}

func TestAStopThatTheRuntimeOnlyClaimsIsUnknown(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, "")
		r.run(pod)
		r.fake.on("StopContainer", func(context.Context, any, grpc.UnaryHandler) (any, error) {
			return &runtimeapi.StopContainerResponse{}, nil
		})
		_, err := r.StopContainer(t.Context(), firstKey(pod), time.Now().Add(time.Second))
		fails(t, err, backend.ErrUnknown, "still reports it as running")
	})
}

func TestAStopThatIsAnsweredBeforeTheExitIsRecordedSucceeds(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, "")
		r.run(pod)
		r.fake.on("StopContainer", func(_ context.Context, request any, next grpc.UnaryHandler) (any, error) {
			go func() { _, _ = next(t.Context(), request) }() // The fake's container takes the whole timeout to exit.
			return &runtimeapi.StopContainerResponse{}, nil
		})
		c, err := r.StopContainer(t.Context(), firstKey(pod), time.Now().Add(time.Second))
		check(t, err)
		equal(t, "state", c.State, backend.Exited)
	})
}

func TestStopKillsAtTheDeadlineExactly(t *testing.T) {
	for _, grace := range []time.Duration{0, 300 * time.Millisecond, 2 * time.Second, 10*time.Minute + 1} {
		inBubble(t, Options{}, func(t *testing.T, r *rig) {
			pod := podOf(t, "")
			r.run(pod)
			deadline := time.Now().Add(grace)
			c, err := r.StopContainer(t.Context(), firstKey(pod), deadline)
			check(t, err)
			equal(t, fmt.Sprint("exit after ", grace), c.Exit, &backend.Exit{Code: 137, Reason: "Error", FinishedAt: deadline})
		})
	}
}

// cri-o#8030. On the real clock, because it waits for a real process.
func TestAShorterDeadlineIsMetWhenStopsAreSerial(t *testing.T) {
	t.Parallel()
	r, pod := newRig(t, Options{}), podOf(t, "")
	container := r.run(pod)
	process := exec.CommandContext(t.Context(), "sleep", "600")
	check(t, process.Start())
	r.fake.change(func() { container.pid = process.Process.Pid })
	go func() {
		_ = process.Wait()
		r.fake.exit(container, 137)
	}()

	// A process that is not the container's is never killed.
	r.write(fmt.Sprintf("proc/%d/cgroup", process.Process.Pid), "0::/system.slice/other.service")
	if err := r.killProcess(t.Context(), container.status.Id); err == nil {
		t.Fatal("killed a process in another cgroup")
	}
	r.write(fmt.Sprintf("proc/%d/cgroup", process.Process.Pid), "0::/kubepods/crio-"+container.status.Id)

	var serial sync.Mutex
	first, abandon := context.WithCancel(t.Context())
	r.fake.on("StopContainer", func(ctx context.Context, request any, next grpc.UnaryHandler) (any, error) {
		serial.Lock()
		defer serial.Unlock()
		abandon()
		return next(context.WithoutCancel(ctx), request)
	})
	_, err := r.StopContainer(first, firstKey(pod), time.Now().Add(time.Hour))
	fails(t, err, backend.ErrUnknown)
	c, err := r.StopContainer(t.Context(), firstKey(pod), time.Now().Add(10*time.Millisecond))
	check(t, err)
	equal(t, "state", c.State, backend.Exited)
}

func TestARestartedRuntimeIsBackWithinASecond(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, "")
		r.run(pod)
		r.fake.stop()
		for range 10 {
			time.Sleep(time.Minute)
			_, err := r.List(t.Context())
			fails(t, err, backend.ErrRetry, "no container runtime")
			fails(t, r.StopSandbox(t.Context(), sandboxSpec(pod).Key), backend.ErrRetry)
		}
		r.fake.start()
		time.Sleep(time.Second + time.Millisecond)
		pods, err := r.List(t.Context())
		check(t, err)
		equal(t, "pods", len(pods), 1)
	})
}

func TestCommandResults(t *testing.T) {
	after := func(d time.Duration, reply *runtimeapi.ExecSyncResponse, err error) hook {
		return func(context.Context, any, grpc.UnaryHandler) (any, error) {
			time.Sleep(d)
			return reply, err
		}
	}
	timedOut := backend.CommandResult{Code: -1, TimedOut: true}
	for name, c := range map[string]struct {
		exec, status hook
		want         backend.CommandResult
		class        backend.Class
	}{
		"exit": {
			exec: after(0, &runtimeapi.ExecSyncResponse{ExitCode: 3, Stdout: []byte("a"), Stderr: []byte("b")}, nil),
			want: backend.CommandResult{Code: 3, Output: []byte("ab")},
		},
		"containerd's timeout":    {exec: after(time.Second, nil, status.Error(codes.DeadlineExceeded, "timeout 1s exceeded")), want: timedOut},
		"CRI-O's timeout":         {exec: after(time.Second, &runtimeapi.ExecSyncResponse{ExitCode: -1, Stderr: []byte("command timed out")}, nil), want: timedOut},
		"a child holds the pipes": {exec: hang, want: timedOut},
		"the runtime hangs":       {exec: hang, status: hang, class: backend.ErrUnknown},
		"no such command":         {exec: after(0, nil, errors.New("executable file not found")), class: backend.ErrPermanent},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, Options{}, func(t *testing.T, r *rig) {
				pod := podOf(t, "")
				r.run(pod)
				r.fake.on("ExecSync", c.exec)
				r.fake.on("ContainerStatus", c.status)
				result, err := r.Command(t.Context(), firstKey(pod), []string{"probe"}, time.Second)
				if c.class != "" {
					fails(t, err, c.class)
					return
				}
				check(t, err)
				equal(t, "result", result, c.want)
			})
		})
	}
}

func TestImages(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		image, err := r.FindImage(t.Context(), backend.ImageSpec{Name: "busybox"})
		check(t, err)
		equal(t, "an image that names no user", image, backend.Image{ID: "sha256:busybox", UID: new(int64)})

		_, err = r.FindImage(t.Context(), backend.ImageSpec{Name: "Bad Name"})
		fails(t, err, backend.ErrPermanent, "Bad Name")
		equal(t, "reason", backend.ReasonOf(err), "InvalidImageName")

		private := backend.ImageSpec{Name: "registry.test/app:1", Sandbox: sandboxSpec(podOf(t, "")), Credential: &backend.Credential{Password: "key"}}
		_, err = r.FindImage(t.Context(), private)
		fails(t, err, backend.ErrAbsent)
		r.fake.on("PullImage", func(_ context.Context, request any, _ grpc.UnaryHandler) (any, error) {
			if request.(*runtimeapi.PullImageRequest).Auth.GetPassword() != "key" {
				return nil, errNotFound
			}
			time.Sleep(time.Hour) // The request timeout does not bound a pull.
			r.fake.change(func() { r.fake.images["sha256:app"] = &runtimeapi.Image{Id: "sha256:app", Username: "www", Size: 7} })
			return &runtimeapi.PullImageResponse{ImageRef: "sha256:app"}, nil
		})
		image, err = r.PullImage(t.Context(), private)
		check(t, err)
		equal(t, "pulled", image, backend.Image{ID: "sha256:app", Username: "www", Size: 7})

		private.Credential = nil
		_, err = r.PullImage(t.Context(), private)
		fails(t, err, backend.ErrRetry)
	})
}

func TestCallsAreObservedUnderTheKubeletsNames(t *testing.T) {
	seen := map[string]bool{}
	observe := func(operation string, _ time.Duration, _ error) { seen[operation] = true }
	inBubble(t, Options{Observe: observe}, func(t *testing.T, r *rig) {
		r.run(podOf(t, ""))
		for _, operation := range []string{"run_podsandbox", "podsandbox_status", "create_container", "start_container"} {
			equal(t, operation, seen[operation], true)
		}
	})
}
