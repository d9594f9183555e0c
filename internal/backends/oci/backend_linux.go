package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/cri"
	"github.com/keelet/keelet/internal/backends/oci/service"
	"github.com/keelet/keelet/internal/backends/oci/tasks"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/sys/podnet"
	"github.com/keelet/keelet/internal/sys/rootless"
	"github.com/keelet/keelet/internal/sys/unixsock"
)

// Backend runs pods with an OCI runtime.
type Backend struct {
	shared
	pods    *cri.Backend
	service *service.Service
	server  *grpc.Server
	network podnet.Network
	socket  string
	// hasCgroups is false for an ordinary user whose systemd gives none.
	hasCgroups bool
}

var _ interface {
	backend.Attacher
	backend.Execer
	backend.PodDialer
	backend.PortForwarder
} = (*Backend)(nil)

// Supervise returns at once, unless this process was started to supervise containers. A program
// that makes a Backend must call it before anything else.
func Supervise() { tasks.Main() }

// Running counts the containers in a Dir that run. It changes nothing, and a Backend may be open.
func Running(dir string) int { return service.Running(dir) }

// StopAbandoned stops the containers of a Dir that was deleted while they ran. New does so too,
// but in a new user namespace it lacks the right.
func StopAbandoned(dir string) error { return service.StopAbandoned(dir) }

// New takes up the containers in a directory, on which no other Backend may be open.
func New(opts Options) (*Backend, error) {
	runtime, err := findRuntime(opts.Runtime)
	if err != nil {
		return nil, err
	}
	// The others are looked for when a pod needs them, since a pod may be what installs them.
	handlers := map[string]string{"crun": "crun", "runc": "runc"}
	maps.Copy(handlers, opts.Handlers)
	handlers[""] = runtime
	// The file system that images will be on is measured from the start.
	if err := os.MkdirAll(opts.Images.Dir(), 0o700); err != nil {
		return nil, err
	}
	config := service.Config{
		Dir: opts.Dir, MemoryDir: memoryDir(opts.Dir), Handlers: handlers, FindProgram: findProgram, Cgroups: chooseCgroups(&opts),
		Images: opts.Images, Network: opts.Network, Pulling: opts.Pulling, Pulled: opts.Pulled, DetachSupervisor: detacher(opts),
		Log: cmp.Or(opts.Pods.Log, slog.New(slog.DiscardHandler)),
	}
	b := &Backend{network: opts.Network, hasCgroups: config.Cgroups != service.NoCgroups}
	if b.service, err = service.Open(config); err != nil {
		return nil, err
	}
	b.server = grpc.NewServer(grpc.MaxRecvMsgSize(32<<20), grpc.WaitForHandlers(true),
		// Fixed windows spare each call the pings that would size them.
		grpc.StaticStreamWindowSize(1<<20), grpc.StaticConnWindowSize(4<<20))
	b.service.Register(b.server)
	inProcess := bufconn.Listen(64 << 10)
	go b.server.Serve(inProcess) //nolint:errcheck // It ends only at Close.

	opts.Pods.Endpoint, opts.Pods.ImageEndpoint = "", ""
	opts.Pods.Embedded = &cri.Embedded{Dial: inProcess.DialContext, LayerDir: b.service.LayerDir}
	if b.pods, err = cri.New(opts.Pods); err == nil && opts.Socket != "" {
		err = b.listen(opts.Socket)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.shared = b.pods
	return b, nil
}

// chooseCgroups also brings the pods' options into line.
func chooseCgroups(opts *Options) service.Cgroups {
	if rootless.Active() {
		if _, lacking := CheckLimits(); lacking || opts.DelegatedCgroup == "" {
			opts.Pods.NoPodCgroups = true
			return service.NoCgroups
		}
		opts.Pods.CgroupRoot, opts.Pods.NoHugePages = opts.DelegatedCgroup, true
		return service.CgroupFS
	}
	if opts.Pods.CgroupDriver == "systemd" || opts.Pods.CgroupDriver == "" && rootless.HasSystemd() {
		return service.SystemdScopes
	}
	return service.CgroupFS
}

// detacher keeps systemd from killing the supervisor along with the agent's service or terminal.
func detacher(opts Options) func(ctx context.Context, pid int) error {
	if !rootless.HasSystemd() {
		return nil
	}
	return func(ctx context.Context, pid int) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		return rootless.MoveToScope(ctx, fmt.Sprintf("keelet-containers-%s-%d", shortName(opts.Dir), pid), pid)
	}
}

// listen relies on the socket's directory to keep others out.
func (b *Backend) listen(socket string) error {
	listener, err := unixsock.Listen(socket)
	if err != nil {
		return err
	}
	b.socket = socket
	go b.server.Serve(listener) //nolint:errcheck // It ends only at Close.
	return nil
}

// LimitsProblem says why no limit on CPU or memory is enforced, or nothing if they are.
func (b *Backend) LimitsProblem() string {
	if b.hasCgroups {
		return ""
	}
	if problem, found := CheckLimits(); found {
		return problem.String()
	}
	return notEnforced + "the user's systemd gave no cgroup when the first pod started"
}

// Unwrap lets [backend.As] find the interfaces that change limits, if there can be any.
func (b *Backend) Unwrap() backend.Backend {
	if !b.hasCgroups {
		return struct{ backend.Backend }{b.pods}
	}
	return struct {
		backend.Backend
		backend.Assigner
		backend.Resizer
	}{b.pods, b.pods, b.pods}
}

// DropSandboxes has those sandboxes replaced whose network has died.
func (b *Backend) DropSandboxes(isDead func(podnet.Pod) bool) { b.service.DropSandboxes(isDead) }

// DialPod implements [backend.PodDialer].
func (b *Backend) DialPod(ctx context.Context, network, address string) (net.Conn, error) {
	target, _ := netip.ParseAddrPort(address) // A name is one of the host's.
	if dialer, ok := b.network.(Dialer); ok && b.service.HasAddress(target.Addr()) {
		return dialer.Dial(ctx, network, address)
	}
	return (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, address)
}

// Close lets calls in flight finish, unless they hang. Pods keep running.
func (b *Backend) Close() error {
	var errs []error
	if b.pods != nil {
		errs = append(errs, b.pods.Close())
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	// A call may hang in the kernel, on a mount whose server does not answer.
	_, _ = wait.OrAbandon(ctx, func() (struct{}, error) {
		b.server.Stop()
		return struct{}{}, nil
	})
	if b.socket != "" {
		errs = append(errs, os.RemoveAll(b.socket))
	}
	return errors.Join(append(errs, b.service.Close())...)
}
