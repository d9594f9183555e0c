package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/app/cluster"
	"github.com/keelet/keelet/internal/app/handback"
	"github.com/keelet/keelet/internal/backends/cri"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/config"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/serve/local"
)

func handBackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "hand-back",
		Short: "Stop the static pods that a kubelet would kill",
		Long: `Ready a cluster node for the kubelet. Give the node's own flags, after keelet has
stopped and before the kubelet starts.

A kubelet kills, with no grace period, each static pod that does not have the UID
that it would give it. This stops those pods gracefully, and the kubelet starts
them again. All other pods keep running. It also unstages each volume that no
pod has, which a kubelet would never find.`,
		Example: "  keelet hand-back --config=/var/lib/kubelet/config.yaml",
		Args:    cobra.NoArgs,
	}
	flags := config.AddFlags(cmd.Flags())
	cmd.Flags().Bool(forceFlag, false, "") // It may be among the node's flags.
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	dryRun := cmd.Flags().Bool("dry-run", false, "only name the pods; keelet may be running")
	otherRelease := cmd.Flags().Bool("other-release", false, "the kubelet is not of keelet's Kubernetes release, and so derives other UIDs")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, _, err := flags.Load()
		if err != nil {
			return err
		}
		if cfg.Backend == config.OCI {
			return errors.New("a kubelet cannot take over pods of the backend oci: drain the node, and stop its static pods")
		}
		kubelet := kubeletOf(cfg)
		kubelet.OtherRelease = *otherRelease
		return handBack(cmd, cfg, kubelet, *dryRun)
	}
	return cmd
}

func kubeletOf(cfg *config.Config) handback.Kubelet {
	return handback.Kubelet{
		NodeName: cfg.NodeName, StaticPodPath: cfg.StaticPodPath,
		StaticPodURL: files.Endpoint{URL: cfg.StaticPodURL, Header: cfg.StaticPodURLHeader},
	}
}

func handBack(cmd *cobra.Command, cfg *config.Config, kubelet handback.Kubelet, dryRun bool) error {
	dir, out := filepath.Join(cfg.RootDir, record.DirName), cmd.OutOrStdout()
	if _, err := os.Stat(dir); err != nil {
		return fmt.Errorf("found no records of keelet's; give the node's --root-dir: %w", err)
	}
	verb := "would stop"
	if !dryRun {
		lock, err := local.Lock(cfg.RootDir)
		if err != nil {
			return err
		}
		defer lock.Close()
		verb = "stopping"
	}
	records, lost := record.Read(dir)
	if len(lost) > 0 {
		return fmt.Errorf("%w\nstart keelet and stop it again, which rebuilds a damaged record", errors.Join(lost...))
	}
	pods := kubelet.WouldKill(cmd.Context(), records)
	for _, pod := range pods {
		fmt.Fprintln(out, verb, termtext.Line(fmt.Sprintf("%s (UID %s)", pod.Ref(), pod.UID)))
	}
	if len(pods) > 0 && dryRun {
		return nil
	}
	if !dryRun {
		if err := readyForKubelet(cmd, cfg, dir, pods); err != nil {
			return err
		}
	}
	fmt.Fprintln(out, "the kubelet can take over")
	return nil
}

func readyForKubelet(cmd *cobra.Command, cfg *config.Config, dir string, pods []*lifecycle.Record) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	err := cluster.HandBack(ctx, cfg, log, func(storage podenv.Storage) error { return stopPods(ctx, cfg, storage, dir, pods, log) })
	if ctx.Err() != nil {
		return errors.New("interrupted; run it again before the kubelet starts")
	}
	return err
}

func stopPods(ctx context.Context, cfg *config.Config, storage podenv.Storage, dir string, pods []*lifecycle.Record, log *slog.Logger) error {
	if len(pods) == 0 {
		return nil
	}
	store, err := record.OpenDir(dir)
	if err != nil {
		return err
	}
	options := runtimeOptions(cfg)
	options.Log = log
	runtime, err := cri.New(options)
	if err != nil {
		return err
	}
	defer runtime.Close()
	if _, err := runtime.DescribeNode(ctx); err != nil {
		return err
	}
	return handback.Stop(ctx, runtime, storage, store, pods, log)
}

// remindOfHandBack tells an operator who has stopped the node what a kubelet would kill.
func remindOfHandBack(cfg *config.Config, log *slog.Logger) {
	records, _ := record.Read(filepath.Join(cfg.RootDir, record.DirName)) // This is only a reminder.
	// The agent's exit must not wait for a server.
	kubelet := handback.Kubelet{NodeName: cfg.NodeName, StaticPodPath: cfg.StaticPodPath}
	records = slices.DeleteFunc(records, func(r *lifecycle.Record) bool { return r.Origin != podspec.SourceFile })
	if pods := kubelet.WouldKill(context.Background(), records); len(pods) > 0 {
		log.Info("before a kubelet starts here, run keelet hand-back, or it will kill static pods with no grace period", "pods", len(pods))
	}
}
