package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// configureDevicePlugins starts the agent in a mount namespace in which the standard
// root is a directory of the node's.
func (n *Node) configureDevicePlugins(opts NodeOptions) error {
	n.DevicePluginDir = filepath.Join(standardRoot, "device-plugins")
	if !opts.DevicePlugins || opts.Standard {
		return nil
	}
	state := filepath.Dir(n.RootDir)
	root := filepath.Join(state, "standard")
	n.DevicePluginDir = filepath.Join(root, "device-plugins")
	n.Agent.wrapper = []string{
		"unshare", "--mount", "--propagation=unchanged",
		"sh", "-c", `mount --make-slave /var/lib && mount --bind "$0" ` + standardRoot + ` && exec "$@"`, root,
	}
	// As a mount of its own, the node's state still passes the agent's mounts on to the runtime.
	return errors.Join(
		os.MkdirAll(standardRoot, 0o755), os.MkdirAll(n.DevicePluginDir, 0o755),
		mount(state, state, "", unix.MS_BIND|unix.MS_REC, ""), mount("", state, "", unix.MS_PRIVATE, ""), mount("", state, "", unix.MS_SHARED, ""))
}

// SampleDevicePlugin returns upstream's, which offers two of example.com/resource.
func SampleDevicePlugin() Tool {
	return KubernetesTool("sample-device-plugin", "k8s.io/kubernetes/test/images/sample-device-plugin")
}

// DRATestDriver returns upstream's, whose devices give a container variables through CDI.
func DRATestDriver() Tool {
	return KubernetesTool("dra-test-driver", "k8s.io/kubernetes/test/e2e/dra/test-driver")
}

// Plugin returns a process that is not yet started, and sees the agent's directory for device plugins.
func (n *Node) Plugin(tool Tool, args ...string) *Process {
	p := n.lab.Process(n.Name+"-"+tool.Name, tool.Name, args...)
	p.wrapper = n.Agent.wrapper
	return p
}

// DRADriver is upstream's test driver on one node.
type DRADriver struct {
	*Process
	// Name is that of the driver, and of the DeviceClass of its devices.
	Name string
}

// AddDRADriver makes a driver's DeviceClass, and starts it. The lab needs [DRATestDriver].
func (n *Node) AddDRADriver(ctx context.Context, devices int) (DRADriver, error) {
	name := n.Name + ".dra.test"
	d := DRADriver{Name: name, Process: n.Plugin(DRATestDriver(), "kubelet-plugin",
		"--kubeconfig="+n.lab.Kubeconfig, "--drivername="+name, "--node-name="+n.Name, fmt.Sprint("--num-devices=", devices),
		"--plugin-registration-path="+filepath.Join(n.RootDir, "plugins_registry"), "--datadir="+filepath.Join(n.RootDir, "plugins"))}
	_, err := n.lab.Client.ResourceV1().DeviceClasses().Create(ctx, &resourcev1.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: resourcev1.DeviceClassSpec{Selectors: []resourcev1.DeviceSelector{
			{CEL: &resourcev1.CELDeviceSelector{Expression: fmt.Sprintf("device.driver == %q", name)}},
		}},
	}, metav1.CreateOptions{})
	if err := errors.Join(err, os.MkdirAll(filepath.Join(n.RootDir, "plugins", name), 0o750)); err != nil {
		return d, err
	}
	return d, d.Start()
}

// Claim returns a claim for one of the driver's devices, under the request "device".
func (d DRADriver) Claim(name string) *resourcev1.ResourceClaim {
	return &resourcev1.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{
			{Name: "device", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: d.Name}},
		}}},
	}
}
