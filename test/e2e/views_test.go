package e2e

// Tests in which the agent's view of the runtime is stale, misordered or incomplete.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

// tally counts by name, from any goroutine.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

// add returns the new count.
func (t *tally) add(name string, delta int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[name] += delta
	return t.counts[name]
}

func (t *tally) of(name string) int { return t.add(name, 0) }

// countCreations counts the containers that the runtime makes, by pod.
func (n *node) countCreations() *tally {
	created := new(tally)
	lab.Intercept(n.Proxy, func(ctx context.Context, request *cri.CreateContainerRequest, forward func(context.Context) (*cri.CreateContainerResponse, error)) (*cri.CreateContainerResponse, error) {
		response, err := forward(ctx)
		if err == nil {
			created.add(request.SandboxConfig.Metadata.Name, 1)
		}
		return response, err
	})
	return created
}

// kubernetes#124953
func TestStaleNewsCreatesNothingTwice(t *testing.T) {
	n := startNode(t, lab.NodeOptions{Proxy: true, Runtime: lab.Containerd24})
	created := n.countCreations()
	n.Proxy.FilterEvents(func(_ *cri.ContainerEventResponse, send func()) {
		time.AfterFunc(rand.N(500*time.Millisecond), send)
		time.AfterFunc(rand.N(3*time.Second), send)
	})
	lab.Intercept(n.Proxy, func(ctx context.Context, _ *cri.ListContainersRequest, forward func(context.Context) (*cri.ListContainersResponse, error)) (*cri.ListContainersResponse, error) {
		defer time.Sleep(300 * time.Millisecond)
		return forward(ctx)
	})
	names := numbered("batch", 8)
	for _, name := range names {
		n.create(n.batch(name, 0))
	}
	for _, name := range names {
		n.await(name, phase(v1.PodSucceeded))
	}
	time.Sleep(3 * time.Second) // The last repeats arrive.
	for _, name := range names {
		n.ranInOrder(name)
		if got := created.of(name); got != 3 {
			t.Errorf("%s had %d containers created, want 3", name, got)
		}
	}
}

// kubernetes#124953: a start is a fact, and needs no event.
func TestLostEventsCostOnlyLatency(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Proxy: true, Runtime: lab.Containerd24})
	n.Proxy.FilterEvents(func(*cri.ContainerEventResponse, func()) {})
	pod := n.run(n.pod("ends", v1.RestartPolicyNever, exitsOn("app", "end", 3)))
	n.within(time.Second, "start to Ready", n.awaitNote("ends", "app start", 1), pod.At)
	n.raise("end")
	n.within(15*time.Second, "exit to terminal phase", n.awaitNote("ends", "app exit", 1), n.await("ends", phase(v1.PodFailed), exited("app", 3)).At)

	n.run(n.server("deleted", polite("app")))
	n.within(3*time.Second, "delete to gone", n.delete("deleted", 300), n.await("deleted", gone).At)
}

// kubernetes#121003
func TestUpdatesDuringStartUpCreateNothingTwice(t *testing.T) {
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Proxy: true})
	created := n.countCreations()
	edited := numbered("api", 15)
	names := slices.Clone(edited)
	for _, name := range numbered("static", 5) {
		names = append(names, n.writeStatic(n.static(name, httpd("app", "80", "up"))))
	}
	for _, name := range edited {
		n.create(n.server(name, httpd("app", "80", "up")))
	}
	round := 0
	n.eventually(func() (unready error) {
		round++
		for _, name := range edited {
			if pod := n.patch(name, fmt.Sprintf(`{"metadata":{"annotations":{"round":"%d"}}}`, round)); !(lab.Version{Pod: pod}).Ready() {
				unready = fmt.Errorf("%s is not Ready\n%s", name, n.story(name))
			}
		}
		return unready
	})
	for _, name := range names {
		n.awaitHTTP(n.await(name, ready, restarted("app", 0)).Status.PodIP, 80, "up")
		n.journalIs(name, "app start")
		if got := created.of(name); got != 1 {
			t.Errorf("%s had %d containers created, want 1", name, got)
		}
	}
}

// kubernetes#23636
func TestContainerThatCannotStartIsCreatedOnce(t *testing.T) {
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Proxy: true})
	created := n.countCreations()
	names := numbered("p", 50)
	for _, name := range names {
		n.create(n.pod(name, v1.RestartPolicyNever, v1.Container{Name: "app", Image: lab.BusyboxImage, Command: []string{"/no/such/program"}}))
	}
	for _, name := range names {
		n.await(name, phase(v1.PodFailed), exited("app", 128), restarted("app", 0))
	}
	n.drain()
	for _, name := range names {
		if got := created.of(name); got != 1 {
			t.Errorf("%s had %d containers created, want 1", name, got)
		}
	}
}

// removeSandbox takes a pod out of the runtime behind the agent's back.
func (n *node) removeSandbox(id string) {
	n.t.Helper()
	_, err := n.CRI.StopPodSandbox(n.ctx, &cri.StopPodSandboxRequest{PodSandboxId: id})
	n.must(err)
	_, err = n.CRI.RemovePodSandbox(n.ctx, &cri.RemovePodSandboxRequest{PodSandboxId: id})
	n.must(err)
}

// kubernetes#22155
func TestContainerThatVanishesUnseen(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Proxy: true})
	n.run(n.server("deleted", polite("app")))
	n.run(n.pod("kept", v1.RestartPolicyNever, polite("app")))

	n.Proxy.FilterEvents(func(*cri.ContainerEventResponse, func()) {})
	n.Agent.Signal(syscall.SIGSTOP)
	n.delete("deleted", 300)
	n.removeSandbox(n.sandbox("deleted").Id)
	n.removeSandbox(n.sandbox("kept").Id)
	resumed := time.Now()
	n.Agent.Signal(syscall.SIGCONT)

	n.within(10*time.Second, "resume to gone", resumed, n.await("deleted", gone).At)
	for _, pod := range []string{"deleted", "kept"} {
		end := n.await(pod, phase(v1.PodFailed), exited("app", 137))
		n.contains("the reason", statusOf(end, "app").State.Terminated.Reason, "ContainerStatusUnknown")
		n.never(pod, exited("app", 0))
		n.journalIs(pod, "app start")
	}
}
