package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/keelet/keelet/test/lab"
)

const (
	podsPerHollowNode = 10
	// hollowBudget is what a node and its pods may take: 1 GiB for a thousand.
	hollowBudget = (1 << 30) / 1000
)

// Hollow is the command "lab hollow". It measures the memory of `keelet hollow` at a
// load and at a tenth of it, and returns an exit code.
func Hollow(args []string) int {
	flags := flag.NewFlagSet("lab hollow", flag.ExitOnError)
	program := flags.String("agent", keeletName, "keelet, or the path of another build of it")
	nodes := flags.Int("nodes", 1000, "the nodes of the full load, each with ten pods")
	hold := flags.Duration("hold", 30*time.Second, "how long to watch the memory once all pods run")
	logs := flags.String("logs", "", "a `directory` to keep the logs in")
	_ = flags.Parse(args) // It exits on an error.
	if *nodes < 10 {
		fmt.Fprintln(os.Stderr, "lab: -nodes must be at least 10")
		return 2
	}
	keelet := lab.Agent(*program)
	keelet.Name = keeletName
	return lab.Main(lab.Options{Tools: []lab.Tool{keelet}, Logs: *logs}, func(ctx context.Context, l *lab.Lab) error {
		fmt.Println("| Hollow nodes | Running pods | Peak RSS, MiB | KiB for a node and its pods | Registered, s | Running, s |\n|---|---|---|---|---|---|")
		var peaks []int
		for _, size := range []int{*nodes / 10, *nodes} {
			f := hollowFleet{lab: l, name: fmt.Sprint("of", size), nodes: size}
			if err := f.measure(ctx, *hold); err != nil {
				return fmt.Errorf("%d nodes: %w", size, err)
			}
			fmt.Printf("| %d | %d | %d | %d | %.0f | %.0f |\n", size, size*podsPerHollowNode, f.peak>>20, f.peak/size>>10, f.registered.Seconds(), f.running.Seconds())
			peaks = append(peaks, f.peak)
		}
		// The smaller load also pays for the program itself.
		each := (peaks[1] - peaks[0]) / (*nodes - *nodes/10)
		fmt.Printf("\nTen times the load takes %.1f times the memory. Each further node takes %d KiB, of a budget of %d.\n", float64(peaks[1])/float64(peaks[0]), each>>10, hollowBudget>>10)
		return checkHollow(*nodes, peaks[0], peaks[1])
	})
}

// checkHollow takes the peaks at a tenth of the load and at all of it.
func checkHollow(nodes, tenth, full int) error {
	switch allowed := max(nodes, 1000) * hollowBudget; {
	case full > allowed:
		return fmt.Errorf("%d MiB is over the budget of %d", full>>20, allowed>>20)
	case full > 10*tenth:
		return errors.New("memory grows faster than the load")
	}
	return nil
}

// hollowFleet is one run of `keelet hollow`. Its name is that of its namespace and
// the prefix of its nodes.
type hollowFleet struct {
	lab   *lab.Lab
	name  string
	nodes int

	peak                int
	registered, running time.Duration
}

func (f *hollowFleet) measure(ctx context.Context, hold time.Duration) (err error) {
	if err := f.lab.AddNamespace(ctx, f.name); err != nil {
		return err
	}
	process := f.lab.Process(f.name, keeletName, "hollow", "--kubeconfig="+f.lab.Kubeconfig, fmt.Sprint("--nodes=", f.nodes), "--name-prefix="+f.name)
	began := time.Now()
	if err := process.Start(); err != nil {
		return err
	}
	// Its nodes stay, or the removal of their pods would load the next run.
	defer func() { err = errors.Join(err, process.Stop(syscall.SIGKILL)) }()
	if err := lab.Poll(ctx, 10*time.Minute, func(context.Context) error {
		if process.Running() && !strings.Contains(process.Output(), fmt.Sprintf("registered %d of", f.nodes)) {
			return errors.New(process.Tail(5))
		}
		return nil
	}); err != nil || !process.Running() {
		return fmt.Errorf("the nodes did not register:\n%s", process.Tail(5))
	}
	f.registered = time.Since(began)
	if err := f.fill(ctx); err != nil {
		return err
	}
	f.running = time.Since(began) - f.registered
	time.Sleep(hold)
	f.peak, err = peakResident(process.PID())
	return err
}

// fill runs ordinary pods, a bounded number at a time as a scheduler would.
func (f *hollowFleet) fill(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	pods := f.lab.Client.CoreV1().Pods(f.name)
	list, err := pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	// A busy server drops a watch that falls behind.
	watch, err := watchtools.NewRetryWatcherWithContext(ctx, list.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: pods.Watch})
	if err != nil {
		return err
	}
	defer watch.Stop()
	total, room := f.nodes*podsPerHollowNode, make(chan struct{}, 64)
	ctx, fail := context.WithCancelCause(ctx)
	var creates sync.WaitGroup
	defer creates.Wait()
	defer fail(nil)

	running := map[types.UID]bool{}
	for made := 0; len(running) < total; {
		next := room
		if made == total {
			next = nil
		}
		select {
		case next <- struct{}{}:
			pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("pod", made)}, Spec: v1.PodSpec{
				NodeName: fmt.Sprint(f.name, "-", made%f.nodes), Containers: []v1.Container{{Name: "app", Image: lab.BusyboxImage, Command: workload()}},
			}}
			made++
			creates.Go(func() {
				if _, err := pods.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
					fail(err)
				}
			})
		case event := <-watch.ResultChan():
			pod, ok := event.Object.(*v1.Pod)
			if !ok {
				return fmt.Errorf("the watch ended with %d pods running: %v", len(running), event.Object)
			}
			if pod.Status.Phase == v1.PodRunning && !running[pod.UID] {
				running[pod.UID] = true
				<-room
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
