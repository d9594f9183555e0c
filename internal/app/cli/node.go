package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/keelet/keelet/internal/app/cluster"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/config"
	"github.com/keelet/keelet/internal/serve/profiling"
	"github.com/keelet/keelet/internal/serve/server"
	"github.com/keelet/keelet/internal/sys/hostsetup"
)

func nodeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "keelet",
		Short: "A Kubernetes node agent",
		Long: `keelet is a Kubernetes node agent.

With the kubelet's flags and no subcommand, it is a cluster node. Stopping it
leaves the pods running. To run manifests on one machine, use "keelet run".`,
		Example: "  keelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf",
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	flags := config.AddFlags(cmd.Flags())
	force := cmd.Flags().Bool(forceFlag, false, "take over from a kubelet even if a running pod needs what keelet lacks")
	showVersion := cmd.Flags().String("version", "false", "print the version as the kubelet does: true or raw")
	cmd.Flags().Lookup("version").NoOptDefVal = "true"
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		line, err := versionLine(*showVersion)
		if err != nil {
			return err
		} else if line != "" {
			fmt.Fprintln(cmd.OutOrStdout(), line)
			return nil
		}
		// A node with no source of pods would only remove those that it finds.
		if given := cmd.Flags().NFlag(); given == 0 || given == 1 && cmd.Flags().Changed("version") {
			return cmd.Help()
		}
		cfg, warnings, err := flags.Load()
		if err != nil {
			return err
		}
		process := cluster.Process{Flags: flags.Given(), Level: new(slog.LevelVar)}
		log := nodeLogger(cmd.ErrOrStderr(), cfg, process.Level)
		for _, warning := range warnings {
			log.Warn(warning)
		}
		return runNode(cmd.Context(), cfg, *force, process, log)
	}
	return cmd
}

func nodeLogger(w io.Writer, cfg *config.Config, level *slog.LevelVar) *slog.Logger {
	level.Set(server.LogLevel(uint64(cfg.Logging.Verbosity)))
	options := &slog.HandlerOptions{Level: level}
	if cfg.Logging.Format == "json" {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

func runNode(ctx context.Context, cfg *config.Config, force bool, process cluster.Process, log *slog.Logger) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	klog.SetSlogLogger(log)
	keepHeapTight()
	if !cfg.EnableProfilingHandler {
		profiling.Disable()
	}

	if err := checkHost(cfg); err != nil {
		return err
	}
	release, err := holdLockFile(ctx, cfg, stop, log)
	if err != nil {
		return unlessStopped(ctx, err)
	}
	defer release()
	inherited, err := takeOver(ctx, cfg, force, log)
	if err != nil || ctx.Err() != nil {
		return unlessStopped(ctx, err)
	}
	node, err := cluster.Open(ctx, cfg, log)
	if err != nil {
		return err
	}
	defer node.Close()
	node.Expose(process)
	if err := os.WriteFile("/proc/self/oom_score_adj", strconv.AppendInt(nil, int64(cfg.OOMScoreAdj), 10), 0); err != nil {
		log.Warn("cannot set oomScoreAdj", "error", err)
	}
	if cfg.MaxOpenFiles > 0 {
		if err := hostsetup.LimitOpenFiles(uint64(cfg.MaxOpenFiles)); err != nil {
			log.Warn("cannot set maxOpenFiles", "error", err)
		}
	}
	options := runtimeOptions(cfg)
	options.Allocatable, options.Log = node.PodLimits(), log
	metrics := node.Metrics()
	options.Observe, options.ObserveCgroup, options.ObserveVolumes = metrics.RuntimeCalled, metrics.CgroupChanged, metrics
	options.Memory.Unreserved, options.Memory.Allocatable, options.Pods = node.UnreservedMemory(), node.AllocatableMemory(), node.Pods
	runtime, err := openNodeRuntime(cfg, options)
	if err != nil {
		return err
	}
	defer runtime.Close()
	loops := wait.Loops{
		func(ctx context.Context) error { return node.Run(ctx, runtime, inherited.Legacy) },
		func(ctx context.Context) error { return setUpHost(ctx, cfg, runtime, log) },
	}
	if err := loops.Run(ctx); err != nil {
		return err
	}
	if cfg.Backend == config.CRI {
		remindOfHandBack(cfg, log)
	}
	return nil
}

// unlessStopped drops the error of a wait that a signal has ended.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return err
	}
	return nil
}

// keepHeapTight collects garbage sooner, unless GOGC is set. A node allocates little, so
// extra collections cost little CPU and save resident memory.
func keepHeapTight() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}
