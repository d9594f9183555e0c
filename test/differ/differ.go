// Package differ compares keelet with the stock kubelet. From a seed it generates node
// configurations, surroundings and pods, gives each to both agents in the lab, and
// compares all that can be seen from outside. A difference fails the run, unless
// docs/compatibility.md lists it.
package differ

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/keelet/keelet/test/csidriver"
	"github.com/keelet/keelet/test/lab"
)

// The runtime classes that pods can name.
const (
	plainClass    = "plain"
	overheadClass = "overhead"
	brokenClass   = "broken"
)

// differ is one run.
type differ struct {
	seed uint64
	// numbers are those of the rounds.
	numbers                      []int
	pods, parallel, shrinkAtMost int
	patience                     time.Duration
	showAll                      bool
	// agents are the kubelet and the agent under test.
	agents [2]string
	// runtimes and runcs are each agent's.
	runtimes [2]lab.Runtime
	runcs    [2]string

	lab       *lab.Lab
	excuses   excuses
	served    images
	preloaded []lab.Image
	sides     atomic.Int32
	examples  []*example
}

// Main is the command "lab differ". It returns an exit code.
func Main(args []string) int {
	d := &differ{}
	flags := flag.NewFlagSet("lab differ", flag.ExitOnError)
	agentName := flags.String("agent", "keelet", "the agent to compare with the kubelet: keelet, kubelet or a program's path")
	runtime := flags.String("runtime", string(lab.Containerd24), "that agent's runtime: containerd-2.4, as the kubelet's, or oci")
	runc := flags.String("runc", lab.Runc15().Name, "the `program` that its runtime runs containers with, such as crun")
	logs := flags.String("logs", "", "a `directory` to keep the logs in")
	flags.Uint64Var(&d.seed, "seed", 0, "decides every input (default: a random one)")
	first := flags.Int("first", 0, "the number of the first round")
	rounds := flags.Int("rounds", 200, "how many node configurations to try")
	flags.Func("only", "try these `rounds` alone, such as 8,13", func(list string) error {
		for text := range strings.SplitSeq(list, ",") {
			round, err := strconv.Atoi(text)
			if err != nil {
				return err
			}
			d.numbers = append(d.numbers, round)
		}
		return nil
	})
	flags.IntVar(&d.pods, "pods", 10, "how many pods to run on each")
	flags.IntVar(&d.parallel, "parallel", 4, "how many rounds run at once")
	flags.IntVar(&d.shrinkAtMost, "shrink", 3, "how many differences to shrink the input of")
	flags.BoolVar(&d.showAll, "all", false, "print every difference, and not only the first of each kind")
	flags.DurationVar(&d.patience, "patience", 90*time.Second, "how long the agents may disagree before that is a difference")
	_ = flags.Parse(args) // It exits on an error.
	if *rounds < 1 || d.parallel < 1 || d.pods < 0 || d.pods > maxPods {
		fmt.Fprintf(os.Stderr, "lab: -rounds and -parallel must be positive, and -pods from 0 to %d\n", maxPods)
		return 2
	}
	d.runtimes, d.runcs = [2]lab.Runtime{lab.Containerd24, lab.Runtime(*runtime)}, [2]string{lab.Runc15().Name, *runc}
	if d.runtimes[1] != lab.Containerd24 && !d.onOCI() {
		fmt.Fprintf(os.Stderr, "lab: -runtime must be %s or %s\n", lab.Containerd24, lab.OCI)
		return 2
	}
	if d.numbers == nil {
		for i := range *rounds {
			d.numbers = append(d.numbers, *first+i)
		}
	}

	kubelet, agent := lab.Agent("kubelet"), lab.Agent(*agentName)
	d.agents = [2]string{kubelet.Name, agent.Name}
	tools := []lab.Tool{kubelet, lab.Runc15()}
	if agent.Name != kubelet.Name {
		tools = append(tools, agent)
	}
	return lab.Main(lab.Options{Tools: tools, Runtimes: d.runtimes[:], Packages: csidriver.Packages(), Logs: *logs}, d.inside)
}

func (d *differ) onOCI() bool { return d.runtimes[1] == lab.OCI }

func (d *differ) inside(ctx context.Context, l *lab.Lab) error {
	d.lab = l
	// Many generated values are odd on purpose.
	rest.SetDefaultWarningHandler(rest.NoWarnings{})
	if d.seed == 0 {
		d.seed = uint64(rand.Uint32())
	}
	if err := d.prepare(ctx); err != nil {
		return err
	}
	fmt.Printf("Seed %d: %d configurations with %d pods each.\n", d.seed, len(d.numbers), d.pods)
	inputs := make([]input, len(d.numbers))
	for i := range inputs {
		inputs[i] = generate(d.seed, d.numbers[i], d.pods)
	}
	outcomes, err := d.playAll(ctx, inputs, func(i int, o outcome) { d.printRound(os.Stdout, d.numbers[i], o) })
	return errors.Join(err, d.report(ctx, os.Stdout, outcomes))
}

func (d *differ) prepare(ctx context.Context) error {
	page, err := os.ReadFile(filepath.Join(d.lab.Checkout, excusesPage))
	if err != nil {
		return err
	}
	headings := []string{excusesHeading}
	if d.onOCI() {
		headings = append(headings, ociExcusesHeading)
	}
	for _, heading := range headings {
		listed, err := readExcuses(string(page), heading)
		if err != nil {
			return fmt.Errorf("%s: %w", excusesPage, err)
		}
		d.excuses = append(d.excuses, listed...)
	}
	files, err := lab.Busybox()
	if err != nil {
		return err
	}
	d.preloaded = presentImages(files)
	if d.served, err = serveImages(files); err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, "ip", "address", "add", hostIPv6+"/64", "dev", "host0", "nodad").CombinedOutput(); err != nil {
		return fmt.Errorf("the lab needs IPv6: %w: %s", err, out)
	}
	overhead := &nodev1.Overhead{PodFixed: v1.ResourceList{v1.ResourceCPU: resource.MustParse("10m"), v1.ResourceMemory: resource.MustParse("20Mi")}}
	for _, class := range []*nodev1.RuntimeClass{
		{ObjectMeta: metav1.ObjectMeta{Name: plainClass}, Handler: "runc"},
		{ObjectMeta: metav1.ObjectMeta{Name: overheadClass}, Handler: "runc", Overhead: overhead},
		{ObjectMeta: metav1.ObjectMeta{Name: brokenClass}, Handler: absent},
	} {
		if _, err := d.lab.Client.NodeV1().RuntimeClasses().Create(ctx, class, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return lab.ShareCPUAsOne()
}

// playAll plays a round for each input, several at a time, and calls done after each, one call at a time.
func (d *differ) playAll(ctx context.Context, inputs []input, done func(int, outcome)) ([]outcome, error) {
	outcomes, errs := make([]outcome, len(inputs)), make([]error, len(inputs))
	turns := make(chan struct{}, d.parallel)
	var running sync.WaitGroup
	var reporting sync.Mutex
	for i, in := range inputs {
		turns <- struct{}{}
		running.Go(func() {
			defer func() { <-turns }()
			outcomes[i], errs[i] = d.play(ctx, in)
			reporting.Lock()
			defer reporting.Unlock()
			done(i, outcomes[i])
		})
	}
	running.Wait()
	return outcomes, errors.Join(errs...)
}
