package differ

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/test/deviceplugin"
)

// pluginPercent is how many nodes have a device plugin.
const pluginPercent = 20

func pluginTraits() []trait[*nodeDraft] {
	return []trait[*nodeDraft]{
		{"device plugin", 100, func(n *nodeDraft, _ dice) { n.DevicePlugin = true }},
		{"CPU policy", 50, func(n *nodeDraft, d dice) {
			n.Flags = append(n.Flags, "--cpu-manager-policy=static", "--system-reserved=cpu=10m",
				"--topology-manager-policy="+pick(d, "none", "best-effort", "restricted", "single-numa-node"), "--topology-manager-scope="+pick(d, "container", "pod"))
		}},
	}
}

// deviceTraits are for the pods of a node that has a plugin.
func deviceTraits() []trait[*podDraft] {
	return []trait[*podDraft]{{"devices", 50, func(p *podDraft, d dice) {
		for _, c := range some(d, p.containers()...) {
			if c.Resources.Limits == nil {
				c.Resources.Limits = v1.ResourceList{}
			}
			c.Resources.Limits[deviceplugin.Resource] = resource.MustParse(pick(d, "1", "1", "0"))
		}
	}}}
}

// startPlugin gives the node enough devices for every pod. Which one a pod gets is arbitrary.
func (s *side) startPlugin(ctx context.Context) error {
	listens := s.Agent.Await(ctx, func(context.Context) error {
		_, err := os.Stat(filepath.Join(s.DevicePluginDir, "kubelet.sock"))
		return err
	})
	if !s.Agent.Running() {
		return nil // Its refusal is compared.
	}
	if listens != nil {
		return listens
	}
	var ids []string
	for i := range 64 {
		ids = append(ids, fmt.Sprintf("labdev%02d", i))
	}
	s.plugin = deviceplugin.New(s.Node, ids...)
	return s.plugin.Serve(ctx)
}
