package bench

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/keelet/keelet/test/lab"
)

const (
	lightName = keeletName + " --light"
	// hollowBudget is what a node and its pods may take: 400 MiB for a thousand.
	hollowBudget = (400 << 20) / 1000
)

// Hollow is the command "lab hollow". It gives one load to kwok and to `keelet hollow`,
// then a larger one, and returns an exit code.
func Hollow(args []string) int {
	flags := flag.NewFlagSet("lab hollow", flag.ExitOnError)
	program := flags.String("agent", keeletName, "keelet, or the path of another build of it")
	peer := flags.String("kwok", "", "the `path` of another build of kwok 0.8.0")
	nodes := flags.Int("nodes", 200, "the nodes of the repeated load, each with ten pods")
	rounds := flags.Int("rounds", 3, "how often each subject gets that load")
	large := flags.Int("large", 1000, "the nodes of a load that each subject gets once, or 0 for none")
	subjects := flags.String("subjects", "kwok,default,light", "which to run, of kwok, default and light")
	hold := flags.Duration("hold", 10*time.Second, "how long to go on measuring once all pods run")
	logs := flags.String("logs", "", "a `directory` to keep the logs in")
	_ = flags.Parse(args) // It exits on an error.
	simulators, err := simulatorsNamed(strings.Split(*subjects, ","))
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 2
	}
	keelet, kwok := lab.Agent(*program), kwokTool()
	keelet.Name, kwok.Path = keeletName, *peer
	options := lab.Options{Tools: []lab.Tool{keelet, kwok}, Prepare: gatherKwokStages, Logs: *logs}
	return lab.Main(options, func(ctx context.Context, l *lab.Lab) error {
		if _, err := compareHollow(ctx, hollowLoad{l, *nodes, *hold}, simulators, *rounds); err != nil || *large == 0 {
			return err
		}
		costs, err := compareHollow(ctx, hollowLoad{l, *large, *hold}, simulators, 1)
		if err != nil || len(costs[keeletName]) == 0 {
			return err
		}
		return checkHollow(*large, costs[keeletName][0].peak)
	})
}

func simulatorsNamed(names []string) (simulators []simulator, _ error) {
	hollow := func(name string, flags ...string) simulator {
		return simulator{name: name, command: func(l *lab.Lab, nodes int) []string {
			return append([]string{keeletName, "hollow", "--kubeconfig=" + l.Kubeconfig, fmt.Sprint("--nodes=", nodes)}, flags...)
		}}
	}
	known := map[string]simulator{kwokName: kwok(), "default": hollow(keeletName), "light": hollow(lightName, "--light")}
	for _, name := range names {
		s, ok := known[name]
		if !ok {
			return nil, fmt.Errorf("-subjects: %q is not kwok, default or light", name)
		}
		simulators = append(simulators, s)
	}
	return simulators, nil
}

// compareHollow has the simulators take turns in a random order, and prints their medians.
func compareHollow(ctx context.Context, load hollowLoad, simulators []simulator, rounds int) (map[string][]hollowCost, error) {
	costs := map[string][]hollowCost{}
	for range rounds {
		for _, i := range rand.Perm(len(simulators)) {
			s := simulators[i]
			cost, err := load.measure(ctx, s)
			if err != nil {
				return nil, fmt.Errorf("%s with %d nodes: %w", s.name, load.nodes, err)
			}
			costs[s.name] = append(costs[s.name], cost)
		}
	}
	if rounds == 0 {
		return costs, nil
	}
	head := []string{fmt.Sprintf("%d nodes, %d pods: median of %d (times kwok's)", load.nodes, load.nodes*podsPerHollowNode, rounds)}
	for _, s := range simulators {
		head = append(head, s.name)
	}
	rows := [][]string{head}
	addRow := func(name string, of func(hollowCost) float64) {
		rows = append(rows, slices.Concat([]string{name}, hollowCells(simulators, costs, of)))
	}
	addRow("Peak RSS, MiB", func(c hollowCost) float64 { return float64(c.peak) / (1 << 20) })
	addRow("CPU, s", func(c hollowCost) float64 { return c.cpu.Seconds() })
	addRow("Time until all pods run, s", func(c hollowCost) float64 { return c.running.Seconds() })
	addRow("  of which until all nodes are Ready", func(c hollowCost) float64 { return c.registered.Seconds() })
	addRow("The control plane's CPU, s", func(c hollowCost) float64 { return c.controlPlane.Seconds() })
	defer fmt.Println()
	return costs, printTable(os.Stdout, rows)
}

func hollowCells(simulators []simulator, costs map[string][]hollowCost, of func(hollowCost) float64) (cells []string) {
	median := func(name string) float64 {
		var samples []float64
		for _, cost := range costs[name] {
			samples = append(samples, of(cost))
		}
		return quantile(samples, 0.5)
	}
	for _, s := range simulators {
		cell := figure(median(s.name))
		if s.name != kwokName && len(costs[kwokName]) > 0 {
			cell += fmt.Sprintf(" (%.2f)", median(s.name)/median(kwokName))
		}
		cells = append(cells, cell)
	}
	return cells
}

// checkHollow holds the default mode to its budget. A smaller load has the same, since it also pays for the program itself.
func checkHollow(nodes, peak int) error {
	if allowed := max(nodes, 1000) * hollowBudget; peak > allowed {
		return fmt.Errorf("%d MiB is over the budget of %d", peak>>20, (allowed+1<<19)>>20)
	}
	return nil
}
