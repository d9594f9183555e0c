package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/keelet/keelet/test/lab"
)

const (
	podsPerHollowNode = 10
	// hollowPrefix is the default of `keelet hollow`, and kwok's nodes get it too.
	hollowPrefix = "hollow"
)

// simulator is a program that stands in for many nodes.
type simulator struct {
	name    string
	command func(l *lab.Lab, nodes int) []string
	// node is nil if the program registers its own Nodes.
	node func(name string) *v1.Node
}

// hollowCost is what one load has cost.
type hollowCost struct {
	peak int
	// cpu is the simulator's, and controlPlane that of the cluster. Both include the hold.
	cpu, controlPlane time.Duration
	// registered and running count from the simulator's start.
	registered, running time.Duration
}

// hollowLoad is a number of nodes, with ten pods for each.
type hollowLoad struct {
	lab   *lab.Lab
	nodes int
	hold  time.Duration
}

// measure runs the load on an empty cluster, so that no run pays for what another left.
func (h hollowLoad) measure(ctx context.Context, s simulator) (cost hollowCost, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	if err := h.lab.ResetCluster(ctx); err != nil {
		return cost, err
	}
	// The controllers are still busy with their own start.
	time.Sleep(3 * time.Second)
	var controlPlane []int
	for _, process := range h.lab.ControlPlane {
		controlPlane = append(controlPlane, process.PID())
	}
	before, err := usageOfAll(controlPlane)
	if err != nil {
		return cost, err
	}

	command := s.command(h.lab, h.nodes)
	process := h.lab.Process(strings.ReplaceAll(s.name, " ", ""), command[0], command[1:]...)
	began := time.Now()
	if err := process.Start(); err != nil {
		return cost, err
	}
	defer func() { err = errors.Join(err, process.Stop(syscall.SIGKILL)) }()
	if err := h.register(ctx, s); err != nil {
		return cost, fmt.Errorf("the nodes did not register: %w\n%s", err, process.Tail(5))
	}
	cost.registered = time.Since(began)
	if err := h.fill(ctx); err != nil {
		return cost, err
	}
	cost.running = time.Since(began)

	time.Sleep(h.hold)
	own, ownErr := usageOf(process)
	after, afterErr := usageOfAll(controlPlane)
	cost.cpu, cost.controlPlane = own.cpu, after.cpu-before.cpu
	cost.peak, err = peakResident(process.PID())
	return cost, errors.Join(err, ownErr, afterErr)
}

func hollowName(i int) string { return fmt.Sprint(hollowPrefix, "-", i) }

// register waits until every node is Ready.
func (h hollowLoad) register(ctx context.Context, s simulator) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	nodes := h.lab.Client.CoreV1().Nodes()
	list, err := nodes.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	create := func(ctx context.Context, i int) (err error) {
		if s.node != nil {
			_, err = nodes.Create(ctx, s.node(hollowName(i)), metav1.CreateOptions{})
		}
		return err
	}
	return createAndAwait(ctx, h.nodes, create, nodes.Watch, list.ResourceVersion, func(node *v1.Node) bool {
		return slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
			return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue
		})
	})
}

// fill waits until ordinary pods run on every node.
func (h hollowLoad) fill(ctx context.Context) error {
	pods := h.lab.Client.CoreV1().Pods(metav1.NamespaceDefault)
	list, err := pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	create := func(ctx context.Context, i int) error {
		_, err := pods.Create(ctx, &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("pod", i)}, Spec: v1.PodSpec{
			NodeName: hollowName(i % h.nodes), Containers: []v1.Container{{Name: "app", Image: lab.BusyboxImage, Command: workload()}},
		}}, metav1.CreateOptions{})
		return err
	}
	return createAndAwait(ctx, h.nodes*podsPerHollowNode, create, pods.Watch, list.ResourceVersion, func(pod *v1.Pod) bool {
		return pod.Status.Phase == v1.PodRunning
	})
}

// createAndAwait creates objects and waits until all are done. As with a scheduler, a bounded number is on its way at a time.
func createAndAwait[T metav1.Object](
	ctx context.Context, total int, create func(ctx context.Context, i int) error,
	follow func(context.Context, metav1.ListOptions) (watch.Interface, error), version string, isDone func(T) bool,
) error {
	// A busy server drops a watch that falls behind.
	changes, err := watchtools.NewRetryWatcherWithContext(ctx, version, &cache.ListWatch{WatchFuncWithContext: follow})
	if err != nil {
		return err
	}
	defer changes.Stop()
	ctx, fail := context.WithCancelCause(ctx)
	var creates sync.WaitGroup
	defer creates.Wait()
	defer fail(nil)

	const onTheirWay = 64
	done := map[types.UID]bool{}
	for made := 0; len(done) < total; {
		for ; made < min(total, len(done)+onTheirWay); made++ {
			i := made
			creates.Go(func() {
				if err := create(ctx, i); err != nil {
					fail(err)
				}
			})
		}
		select {
		case event := <-changes.ResultChan():
			object, ok := event.Object.(T)
			if !ok {
				return fmt.Errorf("the watch ended with %d of %d done: %v", len(done), total, event.Object)
			}
			if isDone(object) {
				done[object.GetUID()] = true
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// peakResident returns the most memory that a process has ever had resident.
func peakResident(pid int) (bytes int, _ error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &bytes)
	return bytes << 10, err
}
