// Package csidriver is the lab's CSI driver, with its registrar and its attacher. It keeps each
// volume in a file, attaches that as a loop device, and formats, stages, publishes and expands it
// for real. It notes each call, and each that comes out of order.
package csidriver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/keelet/keelet/test/lab"
)

// Limit is how many volumes the driver says that it can attach.
const Limit = 200

// Packages returns the Debian packages that the driver needs.
func Packages() []string { return []string{"e2fsprogs", "xfsprogs"} }

// Options describes a driver.
type Options struct {
	// Policy is the spec of its CSIDriver.
	Policy storagev1.CSIDriverSpec
	// SetsGroup gives it the capability VOLUME_MOUNT_GROUP.
	SetsGroup bool
}

// Driver serves one node.
type Driver struct {
	// Name is the driver's, and Zone the key of its topology.
	Name, Zone string

	opts     Options
	node     *lab.Node
	client   kubernetes.Interface
	server   *grpc.Server
	listener net.Listener
	// stopAttacher returns once that has ended.
	stopAttacher func()

	mu sync.Mutex
	// attached holds the open loop device of each volume, which goes when it is closed.
	attached map[string]*os.File
	// mounted holds the volume at each staging path and target.
	mounted   map[string]string
	busy      map[string]bool
	calls     []Call
	faults    []string
	intercept Interceptor
}

// Call is a request that the node service has got.
type Call struct {
	// Method is as in "NodeStageVolume".
	Method  string
	Request proto.Message
}

// Interceptor takes over the calls about volumes. To have one carried out, it calls next.
type Interceptor func(call Call, next func() error) error

// Name returns the name of a node's driver.
func Name(node string) string { return "csi." + node + ".test" }

// Start makes a node's driver, and registers it. After a reboot, it attaches again what was attached.
func Start(ctx context.Context, client kubernetes.Interface, node *lab.Node, opts Options) (*Driver, error) {
	d := &Driver{
		Name: Name(node.Name), opts: opts, node: node, client: client,
		attached: map[string]*os.File{}, mounted: map[string]string{}, busy: map[string]bool{},
	}
	d.Zone = d.Name + "/zone"
	object := &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: d.Name}, Spec: opts.Policy}
	if _, err := client.StorageV1().CSIDrivers().Create(ctx, object, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, err
	}
	if err := errors.Join(os.MkdirAll(d.file(""), 0o700), d.reattach(ctx)); err != nil {
		return nil, err
	}
	d.stopAttacher = d.startAttacher(ctx)
	return d, d.Serve()
}

func (d *Driver) file(volume string) string { return filepath.Join(d.node.Dir, "csi", volume) }

func (d *Driver) socket() string {
	return filepath.Join(d.node.RootDir, "plugins_registry", d.Name+"-reg.sock")
}

// Serve makes the driver's socket. One serves both the registration and the calls.
func (d *Driver) Serve() error {
	// A reset leaves the last one behind.
	if err := errors.Join(os.MkdirAll(filepath.Dir(d.socket()), 0o750), os.RemoveAll(d.socket())); err != nil {
		return err
	}
	listener, err := net.Listen("unix", d.socket())
	if err != nil {
		return err
	}
	d.listener, d.server = listener, grpc.NewServer(grpc.UnaryInterceptor(d.handle))
	csi.RegisterNodeServer(d.server, nodeService{Driver: d})
	registration.RegisterRegistrationServer(d.server, registrar{name: d.Name})
	go d.server.Serve(listener) //nolint:errcheck // It ends with Stop.
	return nil
}

// Stop removes the socket and cuts off every call. The mounts stay.
func (d *Driver) Stop() {
	d.server.Stop()
	_ = d.listener.Close() // The server has done that, unless it had not yet begun to serve.
}

// Forget drops what the driver knows to be mounted, as a reboot does.
func (d *Driver) Forget() {
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.mounted)
}

// Close stops the driver for good, and frees its loop devices once they are unmounted.
func (d *Driver) Close(ctx context.Context) error {
	d.Stop()
	d.stopAttacher()
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.client.StorageV1().CSIDrivers().Delete(ctx, d.Name, metav1.DeleteOptions{})
	for _, device := range d.attached {
		err = errors.Join(err, device.Close())
	}
	return err
}

// Intercept takes over the calls about volumes. Nil gives them back.
func (d *Driver) Intercept(intercept Interceptor) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.intercept = intercept
}

// Calls returns the calls about volumes so far.
func (d *Driver) Calls() []Call {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.calls)
}

// Faults describes each call or detachment that has come out of order.
func (d *Driver) Faults() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.faults)
}

// Leftovers lists what is attached, staged or published.
func (d *Driver) Leftovers() (left []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for volume := range d.attached {
		left = append(left, "attachment of "+volume)
	}
	for path := range d.mounted {
		left = append(left, "mount "+path)
	}
	return left
}

// refuse notes a fault. The caller holds mu.
func (d *Driver) refuse(format string, args ...any) error {
	d.faults = append(d.faults, fmt.Sprintf(format, args...))
	return status.Errorf(codes.FailedPrecondition, format, args...)
}

// handle lets each volume have one call that changes it.
func (d *Driver) handle(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (response any, _ error) {
	about, ok := request.(interface{ GetVolumeId() string })
	call := Call{path.Base(info.FullMethod), request.(proto.Message)}
	if !ok || call.Method == "NodeGetVolumeStats" {
		return handler(ctx, request)
	}
	volume := about.GetVolumeId()
	d.mu.Lock()
	busy, intercept := d.busy[volume], d.intercept
	d.busy[volume], d.calls = true, append(d.calls, call)
	d.mu.Unlock()
	if busy {
		return nil, status.Error(codes.Aborted, "the volume has another call")
	}
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.busy, volume)
	}()
	next := func() (err error) {
		response, err = handler(context.WithoutCancel(ctx), request)
		return err
	}
	if intercept == nil {
		err := next()
		return response, err
	}
	err := intercept(call, next)
	return response, err
}

type registrar struct {
	registration.UnimplementedRegistrationServer
	name string
}

func (r registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: r.name, SupportedVersions: []string{"1.0.0"}}, nil
}

func (registrar) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}
