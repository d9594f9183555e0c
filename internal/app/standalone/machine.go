package standalone

import (
	"os"
	"runtime"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/sys/machine"
)

// hostIP is the address of pods on the host's network. Unlike a laptop's other
// addresses it never changes, and it reaches servers that listen only locally.
const hostIP = "127.0.0.1"

// ThisMachine is the machine that keelet runs on. Where the backend oci can run, it is assumed.
func ThisMachine() workloads.Machine {
	return workloads.Machine{OS: runtime.GOOS, Arch: runtime.GOARCH, HasDataPlane: runtime.GOOS == "linux"}
}

// describeNode returns the machine as a node, for the downward API.
func describeNode(rootDir string) *v1.Node {
	name, err := os.Hostname()
	if err != nil {
		name = "localhost"
	}
	name = strings.ToLower(name)
	capacity, err := machine.Machine{Root: os.DirFS("/"), DataDir: rootDir}.Capacity()
	if err != nil { // Only Linux says.
		capacity = v1.ResourceList{v1.ResourceCPU: *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI)}
	}
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			v1.LabelHostname: name, v1.LabelOSStable: string(v1.Linux), v1.LabelArchStable: runtime.GOARCH,
		}},
		Status: v1.NodeStatus{
			Capacity:    capacity,
			Allocatable: capacity,
			Addresses:   []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: hostIP}},
		},
	}
}

// withoutLimits returns a node that admits any request. Requests are for choosing among
// machines, and here there is only one.
func withoutLimits(node *v1.Node) *v1.Node {
	node = node.DeepCopy()
	for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage, v1.ResourcePods} {
		node.Status.Allocatable[name] = *resource.NewQuantity(1<<50, resource.BinarySI)
	}
	return node
}

// MachineIP is where a pod with a network of its own reaches the host, or else the loopback address.
func MachineIP() string {
	if address, ok := machine.AnyAddress(machine.HostNetwork{}); ok {
		return address.String()
	}
	return hostIP
}

// resolvConf returns the host's resolver configuration. A pod with a network of
// its own cannot reach systemd's local stub, so it gets the servers behind that.
func resolvConf() string {
	const usual, behindStub = "/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"
	text, err := os.ReadFile(usual)
	if err != nil {
		return ""
	}
	if _, err := os.Stat(behindStub); err == nil && strings.Contains(string(text), "127.0.0.53") {
		return behindStub
	}
	return usual
}
