package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/app/dataplane"
	"github.com/keelet/keelet/internal/app/standalone"
	"github.com/keelet/keelet/internal/backends/oci"
	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/config"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/sys/rootless"
	"github.com/keelet/keelet/internal/sys/runnet"
)

type checkFlags struct {
	place
	input      inputFlags
	containers containerFlags
	static     bool
}

func checkCommand() *cobra.Command {
	var flags checkFlags
	cmd := &cobra.Command{
		Use:   "check PATH...",
		Short: "Validate manifests, and say what would run",
		Long: `Validate manifests, and say what would run. It needs no agent or runtime.

The status is 1 if there is an error, or if nothing would run.

With --node and the kubelet's own flags instead of paths, list what the running
pods of this node need and keelet lacks. The kubelet may be running.

With --host, list what this machine lacks for containers, and how to supply it.`,
		Example: "  keelet check deploy/\n  keelet check --static /etc/kubernetes/manifests\n" +
			"  keelet check --node --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf",
	}
	nodeFlags := config.AddFlags(cmd.Flags())
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	rootFlag := cmd.Flags().Lookup("root-dir")
	rootFlag.Hidden, rootFlag.DefValue = false, ""
	rootFlag.Usage = "the directory of the run, whose claims are checked, or with --node the kubelet's"
	node := cmd.Flags().Bool("node", false, "check whether keelet can take this node over from its kubelet")
	host := cmd.Flags().Bool("host", false, "check whether this user can run containers here with no daemon")
	cmd.MarkFlagsMutuallyExclusive("node", "host")
	cmd.Args = func(cmd *cobra.Command, paths []string) error {
		if *node {
			return cobra.NoArgs(cmd, paths)
		}
		var extra error
		cmd.Flags().Visit(func(flag *pflag.Flag) {
			if flag.Hidden {
				extra = fmt.Errorf("--%s is a flag of the node, and needs --node", flag.Name)
			}
		})
		if *host {
			return cmp.Or(extra, cobra.NoArgs(cmd, paths))
		}
		return cmp.Or(extra, flags.input.needsPaths(cmd, paths))
	}
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if *node {
			return checkNode(cmd, nodeFlags)
		}
		if *host {
			return checkContainerHost(cmd.OutOrStdout())
		}
		if rootFlag.Changed {
			flags.root.flag = rootFlag.Value.String()
		}
		return flags.check(cmd, paths)
	}
	cmd.Flags().BoolVar(&flags.static, "static", false, "apply the rules for static pods")
	flags.input.register(cmd)
	flags.containers.registerChoices(cmd)
	flags.registerForRun(cmd)
	return cmd
}

func (f *checkFlags) check(cmd *cobra.Command, paths []string) error {
	if err := f.containers.check(f.input.namespace); err != nil {
		return err
	}
	loader, err := f.input.loader(cmd, paths)
	if err != nil {
		return err
	}
	loader.Options.Static = f.static
	snapshot := loader.Load()
	problems := slices.Clone(snapshot.Problems)
	for _, path := range snapshot.Missing {
		problems = append(problems, manifest.Problem{Severity: manifest.Error, File: path, Cause: "no such file or directory"})
	}
	var names []string
	further := 0 // These are the replicas after each workload's first.
	if f.static {
		problems = append(problems, files.SharedUIDs(snapshot.Objects)...)
		for _, object := range snapshot.Objects {
			names = append(names, object.Name)
		}
	} else {
		set, here, err := f.checkHere(cmd, loader, snapshot.Objects)
		if err != nil {
			return err
		}
		printNeeds(cmd.OutOrStdout(), set.Needs())
		problems = slices.Concat(problems, set.Problems, backendChecks.Refusals(set), set.UnsetSubPaths(), standalone.CheckHostPaths(set), here)
		for _, pod := range set.Pods {
			if further += int(pod.Replicas) - 1; pod.Replicas > 1 {
				names = append(names, fmt.Sprintf("%d of %s", pod.Replicas, pod.From.Name))
			} else {
				names = append(names, pod.Name)
			}
		}
	}
	problems.Sort()
	for _, p := range problems {
		fmt.Fprintln(cmd.OutOrStdout(), termtext.Line(p.String()))
	}
	switch errs := problems.Count(manifest.Error); {
	case errs > 0:
		return errors.New(count(errs, "error"))
	case len(names) == 0:
		return errors.New("nothing would run")
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s would run: %s\n", count(len(names)+further, "pod"), strings.Join(names, ", "))
	return nil
}

// checkHere returns the workloads as a run on this machine would have them, and what would stop
// that run though the manifests are right.
func (f *checkFlags) checkHere(cmd *cobra.Command, loader *files.Loader, objects []*manifest.Object) (set *workloads.Set, problems manifest.Problems, err error) {
	machine := standalone.ThisMachine()
	machine.MaxReplicas = f.input.replicas
	set = workloads.New(objects, machine)
	root, named, err := f.forRun(cmd, loader)
	if errors.Is(err, errNoHome) {
		return set, manifest.Problems{{Severity: manifest.Warning, Cause: err.Error()}}, nil
	} else if err != nil {
		return nil, nil, err
	}
	problems = standalone.CheckClaims(root.Dir, named, loader, set)
	needs := standalone.NeedsOfSet(set)
	if !needs.Containers {
		return set, problems, nil
	}
	containers := runContainers{containerFlags: f.containers, root: root.Dir, log: slog.New(slog.DiscardHandler), onlyHostNetwork: !needs.PodNetwork}
	backend, err := containers.inUse()
	if err != nil {
		return set, append(problems, manifest.Problem{Severity: manifest.Error, Cause: err.Error()}), nil //nolint:nilerr // It is one finding among others.
	}
	if backend == "" {
		backend = containers.choose(cmd.Context())
	}
	if backend != config.OCI {
		machine.HasDataPlane = false
		return workloads.New(objects, machine), problems, nil
	}
	if containers.checkOCI() != nil {
		// It is no error, since manifests are often checked where they will not run.
		problems = append(problems, manifest.Problem{Severity: manifest.Warning, Cause: "no container can run on this machine; `keelet check --host` says what it lacks"})
	}
	for _, cause := range dataplane.Check(cmd.Context(), containers.planner(), f.input.namespace, set.DescribeServices(root.Dir), standalone.HasRun(root.Dir)) {
		problems = append(problems, manifest.Problem{Severity: manifest.Error, Cause: cause})
	}
	return set, problems, nil
}

// printNeeds comes before the details, since no edit of a line will make such an application work here.
func printNeeds(out io.Writer, needs workloads.Needs) {
	section := func(headline string, evidence []string) {
		if len(evidence) > 0 {
			fmt.Fprintln(out, headline)
		}
		for _, line := range evidence {
			fmt.Fprintln(out, "  "+termtext.Line(line))
		}
	}
	section("This application seems to need an API server, and `keelet run` has none:", needs.APIServer)
	section("This application needs devices, and `keelet run` gives a pod only the host's paths:", needs.Devices)
}

// checkContainerHost prints what `keelet run --backend=oci` would say.
func checkContainerHost(out io.Writer) error {
	problems := append(oci.CheckHost(""), runnet.Check()...)
	if problem, found := oci.CheckLimits(); found {
		problems = append(problems, problem)
	}
	for _, problem := range problems {
		severity := "warning:"
		if problem.Fatal {
			severity = "error:"
		}
		fmt.Fprintln(out, severity, problem)
	}
	if rootless.Fatal(problems) != nil {
		return errors.New("no container can run here")
	}
	fmt.Fprintln(out, "containers can run here")
	return nil
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
