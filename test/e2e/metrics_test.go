package e2e

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/keelet/keelet/test/lab"
)

func metricsServer() lab.Tool {
	return lab.Tool{
		Name: "metrics-server", Module: "test/tools/metrics-server", Package: "sigs.k8s.io/metrics-server/cmd/metrics-server",
		// Optimising it would take longer than it ever runs.
		Flags: []string{"-ldflags=-s -w", "-gcflags=k8s.io/...=-N -l -dwarf=false"},
	}
}

// metricsAPI has the API server pass metrics.k8s.io to an address on the lab's network.
const metricsAPI = `apiVersion: v1
kind: Service
metadata: {name: metrics}
spec: {ports: [{port: 443}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: metrics, labels: {kubernetes.io/service-name: metrics}}
addressType: IPv4
endpoints: [{addresses: [%s], conditions: {ready: true}}]
ports: [{name: "", port: %d}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io}
spec:
  group: metrics.k8s.io
  version: v1beta1
  service: {namespace: %s, name: metrics}
  insecureSkipTLSVerify: true
  groupPriorityMinimum: 100
  versionPriority: 100
`

func TestKubectlTopThroughMetricsServer(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	n.run(n.server("p", politely("app", "head -c 32000000 /dev/zero >/dev/shm/ballast; while :; do head -c 5000000 /dev/zero | md5sum; sleep 0.2; done")))

	server := cluster.Process("metrics-server", "metrics-server",
		"--kubeconfig="+cluster.Kubeconfig, "--authentication-kubeconfig="+cluster.Kubeconfig, "--authorization-kubeconfig="+cluster.Kubeconfig,
		fmt.Sprint("--secure-port=", n.hostPort()), "--cert-dir="+filepath.Join(n.Dir, "metrics-server"),
		"--node-selector=kubernetes.io/hostname="+n.Name, "--metric-resolution=10s", "--kubelet-request-timeout=8s",
		"--kubelet-preferred-address-types=InternalIP", "--kubelet-use-node-status-port", "--kubelet-insecure-tls")
	n.must(server.Start())
	defer func() {
		if t.Failed() {
			t.Log(server.Tail(20))
		}
		n.must(server.Stop(syscall.SIGKILL))
	}()
	manifest := filepath.Join(n.Dir, "metrics.yaml")
	n.writeFile(manifest, fmt.Sprintf(metricsAPI, lab.HostIP, n.hostPort(), n.Name), 0o644)
	n.output(n.kubectl("create", "--filename="+manifest))
	defer func() { n.output(n.kubectl("delete", "--filename="+manifest)) }()

	row := regexp.MustCompile(`(\d+)m\s.*?(\d+)Mi`)
	for _, object := range [][]string{{"node", n.Name}, {"pod", "p"}} {
		n.eventually(func() error {
			out, err := n.kubectl("top", object[0], object[1]).CombinedOutput()
			figures := row.FindStringSubmatch(string(out))
			if figures == nil {
				return errors.Join(fmt.Errorf("top %s: %s", object[0], out), err)
			}
			if mebibytes, _ := strconv.Atoi(figures[2]); figures[1] == "0" || mebibytes < 30 {
				return fmt.Errorf("top %s shows no CPU, or less than the ballast:\n%s", object[0], out)
			}
			return nil
		})
	}
}
