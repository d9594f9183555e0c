package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

const (
	kwokName   = "kwok"
	kwokModule = "test/tools/kwok"
	kwokStages = "kwok-stages.yaml"
)

func kwokTool() lab.Tool {
	return lab.Tool{Name: kwokName, Module: kwokModule, Package: "sigs.k8s.io/kwok/cmd/kwok"}
}

// gatherKwokStages puts into the lab the stages that kwok's own guide installs, from its module.
func gatherKwokStages(ctx context.Context, checkout, dir string) error {
	download := exec.CommandContext(ctx, "go", "list", "-f", "{{.Module.Dir}}", kwokTool().Package)
	download.Dir = filepath.Join(checkout, kwokModule)
	source, err := download.Output()
	if err != nil {
		return fmt.Errorf("finding kwok's source: %w", err)
	}
	var all []byte
	for _, stage := range []string{
		"node/fast/node-initialize", "node/heartbeat-with-lease/node-heartbeat-with-lease",
		"pod/fast/pod-ready", "pod/fast/pod-complete", "pod/fast/pod-delete",
	} {
		text, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(source)), "kustomize", "stage", stage+".yaml"))
		if err != nil {
			return err
		}
		all = fmt.Appendf(all, "---\n%s\n", text)
	}
	return os.WriteFile(filepath.Join(dir, kwokStages), all, 0o600)
}

// kwok keeps leases as long as keelet's, as it does when it is deployed.
func kwok() simulator {
	capacity := v1.ResourceList{v1.ResourceCPU: resource.MustParse("32"), v1.ResourceMemory: resource.MustParse("128Gi"), v1.ResourcePods: resource.MustParse("110")}
	return simulator{
		name: kwokName,
		command: func(l *lab.Lab, _ int) []string {
			return []string{
				kwokName, "--kubeconfig=" + l.Kubeconfig, "--config=" + filepath.Join(l.Dir, kwokStages),
				"--manage-all-nodes", "--node-lease-duration-seconds=40", "--cidr=198.18.0.1/16", "--node-ip=198.19.0.1",
			}
		},
		node: func(name string) *v1.Node {
			return &v1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelHostname: name}},
				Status:     v1.NodeStatus{Capacity: capacity, Allocatable: capacity},
			}
		},
	}
}
