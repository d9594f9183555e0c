package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/app/cluster"
	"github.com/keelet/keelet/internal/app/takeover"
	"github.com/keelet/keelet/internal/backends/cri"
	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/config"
)

const forceFlag = "force-takeover"

// takeOver surveys the node before anything on it is changed, and refuses to start if
// that would harm a running pod. It waits for a runtime that is down.
func takeOver(ctx context.Context, cfg *config.Config, force bool, log *slog.Logger) (takeover.Report, error) {
	// No kubelet can have used the backend oci.
	if err := checkBackend(cfg); err != nil || cfg.Backend == config.OCI {
		return takeover.Report{}, err
	}
	runtime, err := cri.New(runtimeOptions(cfg))
	if err != nil {
		return takeover.Report{}, err
	}
	defer runtime.Close()
	node, release := nodeToSurvey(cfg, runtime)
	defer release()
	report, err := takeover.Survey(ctx, node)
	if err != nil {
		log.Error("cannot tell yet whether a kubelet has left pods here; trying again until it is known", "error", err)
	}
	for ; err != nil; report, err = takeover.Survey(ctx, node) {
		if !wait.For(ctx, 250*time.Millisecond) {
			return report, ctx.Err()
		}
	}

	if len(report.Obstacles) > 0 && !force {
		lines := make([]string, len(report.Obstacles))
		for i, obstacle := range report.Obstacles {
			lines[i] = "\n  " + termtext.Line(obstacle)
		}
		return report, fmt.Errorf("running pods need what keelet lacks:%s\nNothing was changed. Drain those pods, "+
			"start the kubelet again, or take them over as they are with --%s", strings.Join(lines, ""), forceFlag)
	}
	for _, line := range report.Obstacles {
		log.Warn("taking over by force", "obstacle", line)
	}
	for _, line := range report.Warnings {
		log.Warn("taking over despite a warning", "warning", line)
	}
	if report.Running > 0 {
		log.Info("taking over from a kubelet", "pods", report.Running)
	}
	return report, nil
}

// checkNode prints what starting the node would say.
func checkNode(cmd *cobra.Command, flags *config.Flags) error {
	cfg, warnings, err := flags.Load()
	if err != nil {
		return err
	}
	// What the settings alone show is said first, since the runtime may not answer.
	for _, line := range warnings {
		fmt.Fprintln(cmd.OutOrStdout(), "warning:", termtext.Line(line))
	}
	if err := checkHost(cfg); err != nil {
		return err
	}
	damage, err := cluster.CheckDevices(cfg)
	if err != nil {
		return err
	}
	for _, err := range damage {
		fmt.Fprintln(cmd.OutOrStdout(), "warning: a checkpoint is damaged, and would be rebuilt:", termtext.Line(err.Error()))
	}
	if err := checkBackend(cfg); err != nil {
		return err
	}
	if cfg.Backend == config.OCI {
		fmt.Fprintln(cmd.OutOrStdout(), "keelet can run this node on the backend oci")
		return nil
	}
	runtime, err := cri.New(runtimeOptions(cfg))
	if err != nil {
		return err
	}
	defer runtime.Close()
	// A survey asks nothing of the runtime if it sees no pod's directory, as under the wrong flags.
	if _, err := runtime.DescribeNode(cmd.Context()); err != nil {
		return err
	}
	node, release := nodeToSurvey(cfg, runtime)
	defer release()
	report, err := takeover.Survey(cmd.Context(), node)
	if err != nil {
		return err
	}
	for _, line := range report.Warnings {
		fmt.Fprintln(cmd.OutOrStdout(), "warning:", termtext.Line(line))
	}
	for _, line := range report.Obstacles {
		fmt.Fprintln(cmd.OutOrStdout(), termtext.Line(line))
	}
	if obstacles := len(report.Obstacles); obstacles > 0 {
		return errors.New(count(obstacles, "obstacle") + " to taking over this node")
	}
	fmt.Fprintf(cmd.OutOrStdout(), "keelet can take over %s under %s\n", count(report.Running, "running pod"), cfg.RootDir)
	return nil
}

// nodeToSurvey also returns what releases it.
func nodeToSurvey(cfg *config.Config, runtime takeover.Runtime) (_ takeover.Node, release func()) {
	node := takeover.Node{Name: cfg.NodeName, Runtime: runtime, StaticPodPath: cfg.StaticPodPath}
	node.StaticPodURL = files.Endpoint{URL: cfg.StaticPodURL, Header: cfg.StaticPodURLHeader}
	records, _ := record.Read(filepath.Join(cfg.RootDir, record.DirName)) // A pod whose record is lost is surveyed.
	for _, r := range records {
		node.Recorded = append(node.Recorded, r.UID)
	}
	api := &takeover.APIServer{Kubeconfig: cfg.Kubeconfig, Node: cfg.NodeName}
	if cfg.Kubeconfig != "" {
		node.API = api
	}
	return node, api.Close
}
