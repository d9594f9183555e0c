package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"sigs.k8s.io/yaml"
)

const (
	standardNode = "node1"
	standardRoot = "/var/lib/kubelet"
)

// MaxPods is every node's maxPods.
const MaxPods = 500

// NodeOptions describes a node.
type NodeOptions struct {
	// Agent is the name of one of the lab's tools.
	Agent   string
	Runtime Runtime
	// Runc is the name of one of the lab's tools, to use in place of Debian's runc or, on [OCI], crun.
	Runc string
	// Handlers gives a node on [OCI] the programs of further runtime handlers.
	Handlers map[string]string
	// Standard gives the node the name node1 and the usual paths, ports and
	// cgroups. Only one node of a lab can have them.
	Standard bool
	// Config adds to the KubeletConfiguration, or replaces its top-level fields.
	Config map[string]any
	// Flags adds to the agent's flags.
	Flags []string
	// Proxy puts a [Proxy] between the agent and the runtime.
	Proxy bool
	// Relay puts a [Relay] between the agent and the API server.
	Relay bool
	// ImageDisk, a size such as "100m", gives the runtime's images and writable layers
	// a tmpfs of their own.
	ImageDisk string
	// DevicePlugins gives the agent a directory of its own for device plugins. Without
	// it all agents share one, since no flag of theirs moves it.
	DevicePlugins bool
}

// Node is a runtime and an agent. Nodes share the lab's network namespace, and
// nothing else: a test can do anything to its own without disturbing another.
type Node struct {
	Name string
	// Dir holds the node's configuration, and is free for other files.
	Dir string
	// RootDir, LogDir and Manifests are the agent's --root-dir, podLogsDir and staticPodPath.
	RootDir, LogDir, Manifests string
	// DevicePluginDir is where the lab sees the agent's directory for device plugins.
	DevicePluginDir string
	// ConfigFile is the agent's KubeletConfiguration.
	ConfigFile string
	// Cgroup is the agent's cgroupRoot.
	Cgroup string
	// Port is that of the agent's HTTPS API, at HostIP.
	Port int
	// Kind is its runtime, and RuntimeDir holds that runtime's images and writable layers.
	Kind       Runtime
	RuntimeDir string
	// Socket is the runtime's, and CRI and Images are its clients. On [OCI] the agent serves it,
	// and while that is down they can only list containers and sandboxes.
	Socket string
	CRI    cri.RuntimeServiceClient
	Images cri.ImageServiceClient

	// Runtime is nil on [OCI].
	Agent, Runtime *Process
	// Proxy and Relay are nil unless they were asked for.
	Proxy *Proxy
	Relay *Relay

	lab *Lab
	// program is the first agent, whatever a test makes of the Agent's arguments.
	program string
	conn    *grpc.ClientConn
}

// AddNode makes a node and starts its runtime, with the lab's images, but not its agent.
func (l *Lab) AddNode(ctx context.Context, opts NodeOptions) (*Node, error) {
	n := &Node{
		Name: standardNode, RootDir: standardRoot, LogDir: "/var/log/pods", Cgroup: "/", Port: 10250,
		Socket: "/run/containerd/containerd.sock", RuntimeDir: "/var/lib/containerd",
		lab: l, Kind: cmp.Or(opts.Runtime, Containerd24), program: opts.Agent,
	}
	if n.Kind == OCI && (opts.Proxy || opts.Agent == "kubelet") {
		return nil, errors.New("a proxy and the kubelet each need containerd, and the node's runtime is oci")
	}
	number := 1
	if !opts.Standard {
		number += int(l.nodes.Add(1))
		n.Name, n.Port = fmt.Sprint("node", number), 20000+4*number
		n.RootDir, n.RuntimeDir = "/var/lib/"+n.Name+"/kubelet", "/var/lib/"+n.Name+"/containerd"
		n.LogDir, n.Cgroup, n.Socket = "/var/log/"+n.Name, "/"+n.Name, "/run/"+n.Name+"/containerd.sock"
	}
	if n.Kind == OCI {
		n.RuntimeDir = filepath.Join(filepath.Dir(n.RuntimeDir), "oci")
		n.Socket = filepath.Join(n.RuntimeDir, "cri.sock")
	}
	n.Dir = l.path(n.Name)
	n.Manifests, n.ConfigFile = filepath.Join(n.Dir, "manifests"), filepath.Join(n.Dir, "kubelet.yaml")
	for _, dir := range append(CgroupDirs(n.Cgroup), n.Manifests) {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	if opts.ImageDisk != "" {
		if err := errors.Join(os.MkdirAll(n.RuntimeDir, 0o711), mount("tmpfs", n.RuntimeDir, "tmpfs", 0, "size="+opts.ImageDisk)); err != nil {
			return nil, err
		}
	}
	if err := n.configureRuntime(fmt.Sprintf("10.%d.%d.0/22", 128+number/64, number%64*4), opts.Runc); err != nil {
		return nil, err
	}
	if err := n.configureAgent(opts); err != nil {
		return nil, err
	}
	if err := n.configureDevicePlugins(opts); err != nil {
		return nil, err
	}
	images, err := baseImages()
	if err != nil {
		return nil, err
	}
	if err := n.StartRuntime(ctx); err != nil {
		return nil, err
	}
	return n, n.Import(ctx, images...)
}

func (n *Node) user() string { return "system:node:" + n.Name }

func (n *Node) configureAgent(opts NodeOptions) (err error) {
	socket, server := n.Socket, apiAddress
	if opts.Proxy {
		socket = "/run/" + n.Name + "-proxy.sock"
		if n.Proxy, err = newProxy(socket, n.conn); err != nil {
			return err
		}
	}
	if opts.Relay {
		server = fmt.Sprint("127.0.0.1:", n.Port+1)
		n.Relay = &Relay{from: server, to: apiAddress}
		if err := n.Relay.Restore(); err != nil {
			return err
		}
	}
	config := map[string]any{
		"apiVersion":                  "kubelet.config.k8s.io/v1beta1",
		"kind":                        "KubeletConfiguration",
		"containerRuntimeEndpoint":    "unix://" + socket,
		"staticPodPath":               n.Manifests,
		"authentication":              map[string]any{"x509": map[string]string{"clientCAFile": n.lab.CAFile()}},
		"clusterDomain":               "cluster.local",
		"clusterDNS":                  []string{"10.96.0.10"},
		"resolvConf":                  "",
		"cgroupDriver":                "cgroupfs",
		"failCgroupV1":                false,
		"failSwapOn":                  false,
		"oomScoreAdj":                 0,
		"maxPods":                     MaxPods,
		"imageGCHighThresholdPercent": 100,
		"evictionHard":                map[string]string{"memory.available": "100Mi"},
	}
	kubeconfig := filepath.Join(n.Dir, "kubelet.conf")
	flags := []string{"--config=" + n.ConfigFile, "--kubeconfig=" + kubeconfig, "--hostname-override=" + n.Name, "--node-ip=" + HostIP}
	if !opts.Standard {
		maps.Copy(config, map[string]any{"port": n.Port, "healthzPort": n.Port - 2, "cgroupRoot": n.Cgroup, "podLogsDir": n.LogDir})
		flags = append(flags, "--root-dir="+n.RootDir, "--cert-dir="+filepath.Join(n.RootDir, "pki"))
	}
	if n.Kind == OCI {
		delete(config, "containerRuntimeEndpoint")
		maps.Copy(config, n.ociConfig(opts))
	}
	maps.Copy(config, opts.Config)
	n.Agent = n.lab.Process(n.Name+"-agent", opts.Agent, slices.Concat(flags, opts.Flags)...)

	text, err := yaml.Marshal(config)
	if err != nil {
		return err
	}
	identity, err := n.lab.Issue(n.user(), "system:nodes")
	if err != nil {
		return err
	}
	return errors.Join(writeFile(n.ConfigFile, text), n.lab.writeKubeconfig(kubeconfig, server, identity))
}

// StartAgent starts the agent and waits until the API server has the node Ready.
// After a restart that may be at once, since the previous run's status is still there.
func (n *Node) StartAgent(ctx context.Context) error {
	if err := n.Agent.Start(); err != nil {
		return err
	}
	return n.Agent.Await(ctx, func(ctx context.Context) error {
		if ready, err := n.Ready(ctx); ready != v1.ConditionTrue {
			return errors.Join(fmt.Errorf("the Ready condition of %s is %q", n.Name, ready), err)
		}
		return nil
	})
}

// Ready returns the status of the node's Ready condition in the API server.
func (n *Node) Ready(ctx context.Context) (v1.ConditionStatus, error) {
	node, err := n.lab.Client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1.NodeReady {
			return condition.Status, nil
		}
	}
	return "", nil
}
