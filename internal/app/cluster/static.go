package cluster

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/source"
	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/app/takeover"
	"github.com/keelet/keelet/internal/base/wait"
)

// staticSources returns both sources even if they are not set, so that each ends the
// pods that it gave before.
func (n *Node) staticSources(legacy takeover.Legacy) []source.Source {
	cfg := n.cfg
	return []source.Source{
		files.NewStatic(files.StaticConfig{
			Path: cfg.StaticPodPath, NodeName: cfg.NodeName, Rescan: cfg.FileCheckFrequency.Duration, Inherited: legacy.StaticUIDs, Log: n.log,
			Started: func(uid types.UID) bool {
				_, err := os.Stat(filepath.Join(cfg.RootDir, "pods", string(uid)))
				return err == nil
			},
		}),
		files.NewURL(files.URLConfig{
			Endpoint: files.Endpoint{URL: cfg.StaticPodURL, Header: cfg.StaticPodURLHeader},
			NodeName: cfg.NodeName, Period: cfg.HTTPCheckFrequency.Duration, Inherited: legacy.URLUIDs, Log: n.log,
		}),
	}
}

// givePodCIDRs gives podCIDR to the runtime of a node that has no API server, and so no
// node updater to do it.
func (n *Node) givePodCIDRs(ctx context.Context, runtime backend.Backend) {
	setter, ok := backend.As[backend.PodCIDRSetter](runtime)
	if !ok || n.cfg.PodCIDR == "" {
		return
	}
	for first := true; ; first = false {
		err := setter.SetPodCIDRs(ctx, n.cfg.PodCIDRs())
		if err == nil {
			return
		}
		if first {
			n.log.WarnContext(ctx, "cannot give the runtime its pod CIDRs; retrying", "error", err)
		}
		if !wait.For(ctx, time.Second) {
			return
		}
	}
}
