package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Runtime names a container runtime.
type Runtime string

// The runtimes.
const (
	// Containerd24 is built from its pinned module, and is the default.
	Containerd24 Runtime = "containerd-2.4"
	// Containerd16 is Debian 12's. It has no CRI event stream.
	Containerd16 Runtime = "containerd-1.6"
	// OCI is keelet's backend oci, with Debian's crun. It has no daemon.
	OCI Runtime = "oci"
)

// RuntimeNames lists the runtimes, for the help of a flag.
const RuntimeNames = "containerd-2.4, containerd-1.6 or oci"

// ParseRuntime returns the runtime of the given name.
func ParseRuntime(name string) (Runtime, error) {
	if r := Runtime(name); r == Containerd24 || r == Containerd16 || r == OCI {
		return r, nil
	}
	return "", fmt.Errorf("unknown runtime %q: choose %s", name, RuntimeNames)
}

// bin returns the directory that holds the runtime's programs in a lab.
func (r Runtime) bin(lab string) string {
	if r == Containerd16 {
		return filepath.Join(lab, string(r))
	}
	return filepath.Join(lab, "bin")
}

const cniPlugins = "/usr/lib/cni"

// Without CAP_SYS_RESOURCE, which sandboxed machines lack, no OOM score can be lowered.
const containerdConfig = `version = 2
root = %q
state = %q
disabled_plugins = ["io.containerd.internal.v1.opt"]
[grpc]
  address = %q
[plugins."io.containerd.nri.v1.nri"]
  disable = true
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %q
  restrict_oom_score_adj = true
  netns_mounts_under_state_dir = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "` + cniPlugins + `"
    conf_dir = %q
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
    options = {BinaryName = %q}
`

const cniConfig = `{"cniVersion": "1.0.0", "name": %q, "plugins": [
  {"type": "bridge", "bridge": %q, "isGateway": true,
   "ipam": {"type": "host-local", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
`

func (n *Node) bridge() string { return "cni-" + n.Name }

func (n *Node) configureRuntime(subnet, runc string) error {
	if err := writeFile(filepath.Join(n.cniDir(), "10-lab.conflist"), fmt.Appendf(nil, cniConfig, n.Name, n.bridge(), subnet)); err != nil {
		return err
	}
	if n.Kind == OCI {
		return n.connect(grpc.WithUnaryInterceptor(n.answerFromFiles))
	}
	config := filepath.Join(n.Dir, "containerd.toml")
	if err := writeFile(config, fmt.Appendf(nil, containerdConfig, n.RuntimeDir, n.runtimeState(), n.Socket, PauseImage, n.cniDir(), runc)); err != nil {
		return err
	}
	bin := n.Kind.bin(n.lab.Dir)
	n.Runtime = n.lab.Process(n.Name+"-containerd", filepath.Join(bin, "containerd"), "--config="+config)
	// The daemon finds its shim on the PATH.
	n.Runtime.Env = append(n.Runtime.Env, "PATH="+bin+":"+os.Getenv("PATH"))
	return n.connect()
}

func (n *Node) connect(opts ...grpc.DialOption) (err error) {
	if n.conn, err = dial(n.Socket, opts...); err != nil {
		return err
	}
	n.CRI, n.Images = cri.NewRuntimeServiceClient(n.conn), cri.NewImageServiceClient(n.conn)
	return nil
}

func (n *Node) cniDir() string { return filepath.Join(n.Dir, "cni") }

// runtimeState holds what ends with the machine.
func (n *Node) runtimeState() string {
	if n.Kind == OCI {
		return n.ociMemoryDir()
	}
	return filepath.Dir(n.Socket)
}

// dial returns a connection that notices at once when a runtime comes back.
func dial(socket string, opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	const pause = 20 * time.Millisecond
	return grpc.NewClient("unix://"+socket, append(opts,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(16<<20)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: pause, Multiplier: 1, MaxDelay: pause}, MinConnectTimeout: time.Minute,
		}))...)
}

// StartRuntime starts the node's runtime and waits until it can run pods. On [OCI] there is none to start.
func (n *Node) StartRuntime(ctx context.Context) error {
	if n.Kind == OCI {
		return nil
	}
	if err := n.Runtime.Start(); err != nil {
		return err
	}
	return n.Runtime.Await(ctx, func(ctx context.Context) error {
		status, err := n.CRI.Status(ctx, &cri.StatusRequest{})
		for _, condition := range status.GetStatus().GetConditions() {
			if required := condition.Type == cri.RuntimeReady || condition.Type == cri.NetworkReady; required && !condition.Status {
				return errors.New(condition.Message)
			}
		}
		return err
	})
}

// awaitImages waits for the CRI plugin, which learns of an import through an event.
func (n *Node) awaitImages(ctx context.Context, images []Image) error {
	return n.Runtime.Await(ctx, func(ctx context.Context) error {
		for _, image := range images {
			for _, name := range image.Names {
				status, err := n.Images.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
				if status.GetImage() == nil {
					return errors.Join(fmt.Errorf("no image %s", name), err)
				}
			}
		}
		return nil
	})
}
