package runnet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/sys/podnet"
	"github.com/keelet/keelet/internal/sys/rootless"
)

// answerTimeout bounds the wait for a holder that has been stopped, or cannot start.
const answerTimeout = 30 * time.Second

// Config describes a run's network.
type Config struct {
	// Dir is for the holder alone, and is made if need be. It may be of any length.
	Dir string
	// Log may be nil.
	Log *slog.Logger
	// Lost, if set, is called when the holder has died, with the IDs of the pods that thereby
	// have no network. The next Attach starts another holder.
	Lost func(ids []string)
}

// Run is an agent's connection to a run's network.
type Run struct {
	dir  directory
	log  *slog.Logger
	lost func(ids []string)

	// connecting is held while a session is made.
	connecting sync.Mutex

	mu sync.Mutex
	// session is the latest, which may have ended.
	session *session
}

var _ podnet.Network = (*Run)(nil)

// session is the connection to one holder.
type session struct {
	greeting
	conn *net.UnixConn
	// done is closed once the connection has ended, and Lost has been told.
	done chan struct{}

	// The Run's mutex guards these. pods is nil once the holder has gone.
	pods    map[string]bool
	leaving bool
}

// Open connects to a run's holder, which it starts unless one lives. It does not wait for the
// uplink. An ordinary user must have called [Enter].
func Open(ctx context.Context, config Config) (*Run, error) {
	if rootless.Needed() {
		return nil, errors.New("a run's network needs root, or the user namespace that Enter joins")
	}
	dir, err := makeDirectory(config.Dir)
	if err != nil {
		return nil, err
	}
	r := &Run{dir: dir, log: cmp.Or(config.Log, slog.New(slog.DiscardHandler)), lost: config.Lost}
	s, err := r.connect(ctx)
	if err != nil {
		return nil, err
	}
	if s.Cgroup != "" {
		if err := rootless.JoinUserManager(ctx); err != nil {
			return nil, errors.Join(err, r.Close())
		}
	}
	return r, nil
}

// connect returns the session with a holder that lives, as far as is known.
func (r *Run) connect(ctx context.Context) (*session, error) {
	r.connecting.Lock()
	defer r.connecting.Unlock()
	if s, lives := r.current(); lives {
		return s, nil
	}
	conn, hello, err := greet(ctx, r.dir)
	if err != nil {
		return nil, err
	}
	s := &session{greeting: hello, conn: conn, done: make(chan struct{}), pods: map[string]bool{}}
	for _, id := range hello.Pods {
		s.pods[id] = true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.session = s
	go r.watch(s)
	return s, nil
}

func (r *Run) current() (s *session, lives bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.session, r.session != nil && r.session.pods != nil
}

// greet connects to a directory's holder, which it starts if there is none. The caller must
// be in the run's namespaces.
func greet(ctx context.Context, dir directory) (*net.UnixConn, greeting, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	locked, err := dir.lock(ctx)
	if err != nil {
		return nil, greeting{}, err
	}
	defer locked.Close()
	conn, hello, err := sayHello(ctx, dir)
	if errors.Is(err, errGone) {
		if _, err = launch(ctx, dir); err == nil {
			conn, hello, err = sayHello(ctx, dir)
		}
	}
	if err != nil {
		return nil, greeting{}, dir.explain(err)
	}
	if hello.UserNamespace != userNamespace() {
		return nil, greeting{}, errors.Join(
			fmt.Errorf("%s belongs to a run of another user, or in another user namespace (process %d)", dir, hello.PID), conn.Close())
	}
	return conn, hello, nil
}

func sayHello(ctx context.Context, dir directory) (*net.UnixConn, greeting, error) {
	conn, err := dir.dial()
	if err != nil {
		return nil, greeting{}, err
	}
	answer, _, err := exchange(ctx, conn, request{Verb: verbHello}, nil)
	if err != nil {
		_ = conn.Close()
		return nil, greeting{}, err
	}
	return conn, answer.Greeting, nil
}

func userNamespace() string {
	link, _ := os.Readlink("/proc/self/ns/user") // A kernel without user namespaces has none.
	return link
}

func (r *Run) watch(s *session) {
	defer close(s.done)
	_, err := io.Copy(io.Discard, s.conn)
	if !errors.Is(err, net.ErrClosed) {
		_ = s.conn.Close()
		go reap(s.PID)
	}
	r.mu.Lock()
	ids, expected := slices.Sorted(maps.Keys(s.pods)), s.leaving
	s.pods = nil
	r.mu.Unlock()
	if expected {
		return
	}
	r.log.Warn("Pods have lost their network", "pods", len(ids), "err", r.dir.explain(errGone))
	if r.lost != nil {
		r.lost(ids)
	}
}

// reap waits for a holder, in case that it is this process's child. It may be from before an exec.
func reap(pid int) {
	if process, err := os.FindProcess(pid); err == nil {
		_, _ = process.Wait()
		_ = process.Release()
	}
}

// Ready implements [podnet.Network].
func (r *Run) Ready() error {
	if s, lives := r.current(); lives && s.Unready != "" {
		return errors.New(s.Unready)
	}
	return nil
}

// Holds reports whether a sandbox is attached to a holder that lives. One that was attached
// and is not held has no network, and never will again.
func (r *Run) Holds(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.session.pods[id]
}

// Attach implements [podnet.Network]. It returns once the pod can connect out, or the first
// try to give it a way out has failed.
func (r *Run) Attach(ctx context.Context, pod podnet.Pod) ([]netip.Addr, error) {
	req, err := attachRequest(pod)
	if err != nil {
		return nil, err
	}
	namespace, err := os.Open(pod.NetNS)
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	address, err := r.attach(ctx, req, namespace)
	if errors.Is(err, errGone) {
		address, err = r.attach(ctx, req, namespace)
	}
	if err != nil {
		return nil, r.dir.explain(err)
	}
	return []netip.Addr{address}, nil
}

func (r *Run) attach(ctx context.Context, req request, namespace *os.File) (netip.Addr, error) {
	s, err := r.connect(ctx)
	if err != nil {
		return netip.Addr{}, err
	}
	answer, _, err := r.dir.ask(ctx, req, namespace)
	if errors.Is(err, errGone) {
		// If only its socket has been removed, this lets the holder end.
		_ = s.conn.CloseRead()
		select {
		case <-s.done:
		case <-ctx.Done():
		}
	}
	if err != nil {
		return netip.Addr{}, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.pods == nil {
		return netip.Addr{}, errGone
	}
	s.pods[req.ID] = true
	return answer.Address, nil
}

func attachRequest(pod podnet.Pod) (req request, err error) {
	req = request{Verb: verbAttach, ID: pod.ID, Pod: pod.Namespace + "/" + pod.Name}
	for _, p := range pod.Ports {
		protocol := cmp.Or(p.Protocol, v1.ProtocolTCP)
		if protocol != v1.ProtocolTCP && protocol != v1.ProtocolUDP {
			return req, fmt.Errorf("host port %d is of %s, and `keelet run` publishes only TCP and UDP", p.HostPort, protocol)
		}
		if min(p.HostPort, p.ContainerPort) < 1 || max(p.HostPort, p.ContainerPort) > 65535 {
			return req, fmt.Errorf("host port %d leads to port %d, and both must be from 1 to 65535", p.HostPort, p.ContainerPort)
		}
		host, err := netip.ParseAddr(cmp.Or(p.HostIP, "127.0.0.1"))
		if err != nil {
			return req, fmt.Errorf("host port %d has the hostIP %q, which is not an IP address", p.HostPort, p.HostIP)
		}
		req.Ports = append(req.Ports, hostPort{
			Protocol: strings.ToLower(string(protocol)), Host: netip.AddrPortFrom(host.Unmap(), uint16(p.HostPort)), Target: uint16(p.ContainerPort),
		})
	}
	req.Bandwidth, err = pod.Bandwidth()
	return req, err
}

// Detach implements [podnet.Network]. The pod's host ports are free when it returns.
func (r *Run) Detach(ctx context.Context, pod podnet.Pod) error {
	if _, _, err := r.dir.ask(ctx, request{Verb: verbDetach, ID: pod.ID}, nil); err != nil && !errors.Is(err, errGone) {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.session.pods, pod.ID)
	return nil
}

// Nameserver returns the address of the pods' DNS server, which never changes.
func (*Run) Nameserver() netip.Addr { return nameserver }

// Cgroup returns the cgroup below which an ordinary user's pods can have limits, as a path
// below /sys/fs/cgroup. It is empty for root, and where [rootless.Controllers] has none.
func (r *Run) Cgroup() string {
	s, _ := r.current()
	return s.Cgroup
}

// Dial connects from inside the run's network.
func (r *Run) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Control: replaceSocket(func(kind socketKind) (*os.File, error) {
		_, socket, err := r.dir.ask(ctx, request{Verb: verbSocket, Socket: kind}, nil)
		if err == nil && socket == nil {
			err = errors.New("no socket arrived, as when this process has too many open files")
		}
		return socket, err
	})}
	return dialer.DialContext(ctx, network, address)
}

// Warnings says what the pods lack, such as a way out, and how to supply it. It waits for the
// first try at the uplink.
func (r *Run) Warnings() []string {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	answer, _, err := r.dir.ask(ctx, request{Verb: verbWarnings}, nil)
	if err != nil {
		return []string{r.dir.explain(err).Error()}
	}
	return answer.Warnings
}

// Shutdown ends the holder, and with it the network of any pod that is left. The host ports
// are free and the directory is empty when it returns. The kernel removes the rest just after.
func (r *Run) Shutdown(ctx context.Context) error {
	s := r.leave()
	switch _, _, err := r.dir.ask(ctx, request{Verb: verbShutdown}, nil); {
	case errors.Is(err, errGone):
		r.dir.clear()
	case err != nil:
		return err
	default:
		go reap(s.PID)
	}
	return r.Close()
}

// Close leaves the holder to the next agent. One that holds no pod ends a few seconds later.
func (r *Run) Close() error {
	s := r.leave()
	_ = s.conn.Close() // The watcher may have closed it.
	<-s.done
	return nil
}

func (r *Run) leave() *session {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.session.leaving = true
	return r.session
}
