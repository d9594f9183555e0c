package e2e

// Tests in which a call to the runtime hangs, fails or is cut off.

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

// withholdFirstReply lets the first call of a kind take effect, and never answers
// it. The flag is set once that has happened.
func withholdFirstReply[Request, Response any](n *node) *atomic.Bool {
	withheld := new(atomic.Bool)
	lab.Intercept(n.Proxy, func(ctx context.Context, _ *Request, forward func(context.Context) (*Response, error)) (*Response, error) {
		response, err := forward(ctx)
		if err == nil && withheld.CompareAndSwap(false, true) {
			<-ctx.Done()
			return nil, status.FromContextError(ctx.Err()).Err()
		}
		return response, err
	})
	return withheld
}

// containerd#4604
func TestCallThatTimesOutAndStillLands(t *testing.T) {
	t.Parallel()
	for call, withhold := range map[string]func(*node) *atomic.Bool{
		"RunPodSandbox":   withholdFirstReply[cri.RunPodSandboxRequest, cri.RunPodSandboxResponse],
		"CreateContainer": withholdFirstReply[cri.CreateContainerRequest, cri.CreateContainerResponse],
		"StartContainer":  withholdFirstReply[cri.StartContainerRequest, cri.StartContainerResponse],
	} {
		t.Run(call, func(t *testing.T) {
			n := startNode(t, lab.NodeOptions{Runtime: containerd(), Proxy: true, Config: map[string]any{"runtimeRequestTimeout": "3s"}})
			n.Proxy.FilterEvents(func(*cri.ContainerEventResponse, func()) {})
			withheld := withhold(n)
			n.run(n.pod("p", v1.RestartPolicyNever, polite("app")))
			if !withheld.Load() {
				t.Error("no reply was withheld")
			}
			n.sandbox("p")
			if idle := n.containers("p", cri.ContainerState_CONTAINER_CREATED); len(idle) > 0 {
				t.Errorf("left over: %v", idle)
			}
			n.drain()
			n.journalIs("p", "app start", "app TERM")
		})
	}
}

// containerd#12600
func TestRuntimeRestartDuringAStop(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd()})
	for _, pod := range []string{"exits-after", "exits-during"} {
		n.run(n.server(pod, lingering("app", 5)))
		n.delete(pod, 60)
		n.awaitNote(pod, "app TERM", 1)
		n.must(n.Runtime.Stop(syscall.SIGKILL))
		if pod == "exits-during" {
			n.awaitNote(pod, "app exit", 1)
		}
		n.must(n.StartRuntime(n.ctx))
		n.within(10*time.Second, "exit to gone", n.awaitNote(pod, "app exit", 1), n.await(pod, gone).At)
	}
}

// containerd#12600, where the runtime never reports the exit.
func TestStuckStopIsRetriedAndHoldsUpNoOtherPod(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Proxy: true})
	n.run(n.server("p", polite("wedged")))
	id := n.containers("p", cri.ContainerState_CONTAINER_RUNNING)[0].Id
	var tries atomic.Int32
	release := lab.Intercept(n.Proxy, func(ctx context.Context, request *cri.StopContainerRequest, forward func(context.Context) (*cri.StopContainerResponse, error)) (*cri.StopContainerResponse, error) {
		if request.ContainerId != id {
			return forward(ctx)
		}
		tries.Add(1)
		return nil, status.Error(codes.DeadlineExceeded, "the task does not answer")
	})
	n.delete("p", 60)
	n.awaitEvent("p", "FailedKillPod", "wedged")
	n.runCanary()
	n.eventually(func() error {
		if tries.Load() < 3 {
			return errors.New("the stop is not retried")
		}
		return nil
	})
	n.never("p", terminal)
	release()
	n.await("p", gone)
}

// kubernetes#118321
func TestRebootBetweenCreateAndStart(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Proxy: true})
	var held atomic.Bool
	release := lab.Intercept(n.Proxy, func(ctx context.Context, _ *cri.StartContainerRequest, _ func(context.Context) (*cri.StartContainerResponse, error)) (*cri.StartContainerResponse, error) {
		held.Store(true)
		<-ctx.Done()
		return nil, ctx.Err()
	})
	n.create(n.pod("p", v1.RestartPolicyNever, exits("app", 0)))
	n.eventually(func() error {
		if !held.Load() {
			return errors.New("the container is not being started")
		}
		return nil
	})
	release()
	booted := n.reboot()

	end := n.await("p", terminal)
	n.within(30*time.Second, "reboot to terminal phase", booted, end.At)
	if end.Status.Phase == v1.PodSucceeded {
		n.journalIs("p", "app start")
	} else if exit := statusOf(end, "app").State.Terminated; exit == nil || exit.Reason == "" || len(n.notes("p")) > 0 {
		t.Errorf("the pod failed without a reason, or after it ran:\n%s", n.story("p"))
	}
}

// k3s#2290
func TestSandboxThatTheRuntimeListsAndCannotFind(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Proxy: true})
	n.run(n.server("p", polite("app")))
	ghost := n.sandbox("p").Id
	var once sync.Once
	lab.Intercept(n.Proxy, func(ctx context.Context, request *cri.StopPodSandboxRequest, forward func(context.Context) (*cri.StopPodSandboxResponse, error)) (*cri.StopPodSandboxResponse, error) {
		if request.PodSandboxId != ghost {
			return forward(ctx)
		}
		once.Do(func() {
			if _, err := n.CRI.RemovePodSandbox(n.ctx, &cri.RemovePodSandboxRequest{PodSandboxId: ghost}); err != nil {
				t.Error(err)
			}
		})
		return nil, status.Error(codes.NotFound, "no such sandbox")
	})
	booted := n.reboot()
	n.within(30*time.Second, "reboot to running", booted, n.await("p", ready, restarted("app", 1)).At)
	if n.sandbox("p").Id == ghost {
		t.Error("the pod is still in its old sandbox")
	}
}

// kubernetes#60987
func TestTeardownAfterAmnesiaSparesMountedData(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	n.createSecret(&v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "key"}, StringData: map[string]string{"k": "v"}})
	precious := filepath.Join(n.journalDir(), "data", "precious")
	n.writeFile(precious, "intact", 0o644)
	app := polite("app")
	app.VolumeMounts = append(app.VolumeMounts, v1.VolumeMount{Name: "journal", MountPath: "/data", SubPath: "data"})
	pod := mount(n.server("p", app), "secret", v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "key"}})
	uid := n.run(mount(pod, "scratch", v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}})).UID

	// A container with bidirectional propagation leaves mounts such as this one.
	inner := filepath.Join(n.RootDir, "pods", string(uid), "volumes/kubernetes.io~empty-dir/scratch/inner")
	n.must(os.Mkdir(inner, 0o755))
	n.must(syscall.Mount(filepath.Dir(precious), inner, "", syscall.MS_BIND, ""))
	n.must(n.PowerOff(n.ctx))
	n.delete("p", 0)
	n.must(n.StartRuntime(n.ctx))
	n.within(30*time.Second, "start to nothing left", n.startAgent(), n.awaitEmpty())
	n.contains("the mounted data", n.readFile(precious), "intact")
}
