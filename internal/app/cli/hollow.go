package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"

	"github.com/keelet/keelet/internal/app/fleet"
	"github.com/keelet/keelet/internal/config"
	"github.com/keelet/keelet/internal/kube"
)

// hollowFlags holds the flags that need reading before they go into a fleet.
type hollowFlags struct {
	fleet      fleet.Config
	kubeconfig string
	capacity   map[string]string
	taints     []string
	verbose    bool
}

func hollowCommand() *cobra.Command {
	var f hollowFlags
	cmd := &cobra.Command{
		Use:   "hollow --nodes N --kubeconfig FILE",
		Short: "Run many nodes whose pods exist only in memory",
		Long: `Run many nodes whose pods exist only in memory, for scale tests.

The nodes have keelet's whole pod lifecycle, and each loads the API server as a
real one does, unless --light is given. Annotations under hollow.keelet.io/ script
a pod's run time, exit code and probe results. Ctrl-C removes the nodes.`,
		Example: `  keelet hollow --nodes 1000 --kubeconfig ~/.kube/config
  keelet hollow --nodes 40 --kubeconfig ~/.kube/config --faults lost-events,vanish --seed 7`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags, c := cmd.Flags(), &f.fleet
	flags.IntVar(&c.Nodes, "nodes", 1, "the number of nodes")
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "the `file` that names the cluster, and a user who may act for any node")
	flags.StringVar(&c.Prefix, "name-prefix", "hollow", "nodes are named `PREFIX`-0, PREFIX-1 and so on")
	flags.StringToStringVar(&f.capacity, "capacity", nil, "`name=amount` pairs, laid over cpu=32,memory=128Gi,ephemeral-storage=1Ti,pods=110")
	flags.StringToStringVar(&c.Labels, "labels", nil, "`key=value` pairs, beside "+fleet.Mark+"=true")
	flags.StringSliceVar(&f.taints, "taints", []string{fleet.Mark + "=true:NoSchedule"}, "a list of `key=value:effect`; an empty one for none")
	flags.TextVar(&c.NodeCIDR, "node-cidr", netip.MustParsePrefix("198.19.0.0/16"), "the `range` of the nodes' addresses")
	flags.TextVar(&c.PodCIDR, "pod-cidr", netip.MustParsePrefix("198.18.0.0/16"), "the `range` of the pods' addresses")
	flags.BoolVar(&c.Light, "light", false, "share connections and watches, send no events and ask for no tokens")
	flags.DurationVar(&c.StartLatency, "start-latency", 0, "how long a pod's sandbox takes to start")
	flags.StringSliceVar(&c.Faults.Kinds, "faults", nil, "faults to inject: all, or a `list` from "+strings.Join(fleet.FaultKinds(), ", "))
	flags.DurationVar(&c.Faults.Interval, "fault-interval", 30*time.Second, "the mean time between two faults of one node")
	flags.Uint64Var(&c.Faults.Seed, "seed", 0, "the seed of the faults (default a random one, which is printed)")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "log each fault and each node's doings, not only warnings")
	fixedCompletions(cmd, "faults", append(fleet.FaultKinds(), "all")...)
	return cmd
}

// read completes the fleet's configuration from the flags.
func (f *hollowFlags) read() (err error) {
	c := &f.fleet
	c.Capacity = v1.ResourceList{}
	for name, text := range f.capacity {
		if c.Capacity[v1.ResourceName(name)], err = resource.ParseQuantity(text); err != nil {
			return fmt.Errorf("--capacity: %s=%s: want an amount such as 4 or 16Gi", name, text)
		}
	}
	for _, text := range f.taints {
		taint, err := config.ParseTaint(text)
		if err != nil {
			return fmt.Errorf("--taints: %w", err)
		}
		c.Taints = append(c.Taints, taint)
	}
	if slices.Equal(c.Faults.Kinds, []string{"all"}) {
		c.Faults.Kinds = fleet.FaultKinds()
	}
	// The default cluster might be one that matters.
	if f.kubeconfig == "" {
		return errors.New("--kubeconfig is required")
	}
	c.API, err = kube.LoadConfig(f.kubeconfig)
	return err
}

func (f *hollowFlags) run(cmd *cobra.Command) error {
	if err := f.read(); err != nil {
		return err
	}
	c, out := f.fleet, cmd.OutOrStdout()
	if len(c.Faults.Kinds) > 0 && !cmd.Flags().Changed("seed") {
		c.Faults.Seed = rand.Uint64()
		fmt.Fprintln(out, "injecting faults with --seed", c.Faults.Seed)
	}
	level := slog.LevelWarn
	if f.verbose {
		level = slog.LevelInfo
	}
	c.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
	klog.SetSlogLogger(c.Log)
	keepHeapTight()
	c.Progress = hollowProgress(out, c.Nodes)

	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	return fleet.Run(ctx, c)
}

// hollowProgress keeps one line current on a terminal, and else prints each tenth.
func hollowProgress(out io.Writer, total int) func(what string, count int) {
	_, terminal := terminalOf(out)
	return func(what string, count int) {
		line := fmt.Sprintf("%s %d of %d nodes", what, count, total)
		switch {
		case terminal && count < total:
			fmt.Fprint(out, "\r\x1b[K", line)
		case terminal:
			fmt.Fprint(out, "\r\x1b[K", line, "\n")
		case count*10/total != (count-1)*10/total:
			fmt.Fprintln(out, line)
		}
	}
}
