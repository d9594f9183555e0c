package runnet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/rootless"
)

// idleTime is how long a holder that has nothing to hold waits for an agent.
const idleTime = 3 * time.Second

type holder struct {
	dir directory
	placement
	// socket tells this holder's socket file from a later one's.
	socket os.FileInfo
	// network is nil if unready is set.
	network *network
	unready error
	ended   chan struct{}

	mu      sync.Mutex
	clients int
	ending  bool
	idle    *time.Timer
}

// hold serves a directory until the holder is to end.
func hold(dir directory) error {
	// Without this, process lists would call it "exe".
	_ = os.WriteFile("/proc/self/comm", []byte(programName), 0)
	inherited := os.NewFile(socketFD, socketFile)
	listener, err := net.FileListener(inherited)
	if err = errors.Join(err, inherited.Close()); err != nil {
		return err
	}
	closeLeaked()
	h := &holder{dir: dir, ended: make(chan struct{})}
	if h.socket, err = os.Stat(dir.path(socketFile)); err != nil {
		return err
	}
	if rootless.Active() {
		if err := prepareMounts(dir); err != nil {
			return err
		}
	}
	if h.network, err = newNetwork(); err != nil {
		h.unready = fmt.Errorf("setting up the run's network: %w", err)
	}
	// The uplink's program must start in the holder's final cgroup.
	if err := json.NewDecoder(os.Stdin).Decode(&h.placement); err != nil {
		return fmt.Errorf("the agent ended during the start: %w", err)
	}
	if h.network != nil {
		go h.network.uplink.maintain()
	}
	h.mu.Lock()
	h.idle = time.AfterFunc(idleTime, h.endIfIdle)
	h.mu.Unlock()
	go acceptAll(listener, func(conn net.Conn) { h.serve(conn.(*net.UnixConn)) })
	<-h.ended
	return nil
}

// closeLeaked closes what the agent's own parent left open, such as a pipe whose end it waits for.
func closeLeaked() {
	entries, _ := os.ReadDir("/proc/self/fd") // This process was started through /proc.
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && fd > socketFD && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}

func (h *holder) serve(conn *net.UnixConn) {
	defer conn.Close()
	if !h.admit() {
		return
	}
	defer h.dismiss()
	var req request
	given, err := receive(conn, &req)
	if err != nil {
		return
	}
	answer, file, err := h.answer(conn, req, given)
	if err != nil {
		answer = reply{Failure: err.Error()}
	}
	_ = send(conn, answer, file) // An agent that has gone will ask again.
	for _, f := range []*os.File{given, file} {
		_ = f.Close() // It may be nil.
	}
	switch {
	case err == nil && req.Verb == verbHello:
		_, _ = io.Copy(io.Discard, conn)
	case err == nil && req.Verb == verbShutdown:
		close(h.ended)
	}
}

func (h *holder) answer(conn *net.UnixConn, req request, given *os.File) (answer reply, file *os.File, err error) {
	if req.Version != protocolVersion {
		return answer, nil, fmt.Errorf("the run's network is held by another release of keelet (process %d, protocol %d, not %d): stop the run with that release",
			os.Getpid(), protocolVersion, req.Version)
	}
	if h.network == nil && (req.Verb == verbAttach || req.Verb == verbSocket || req.Verb == verbServices) {
		return answer, nil, h.unready
	}
	switch req.Verb {
	case verbHello:
		answer.Greeting = h.greeting()
	case verbAttach:
		if answer.Address, err = h.network.attach(req, given, func() bool { return hungUp(conn) }); err == nil {
			h.network.uplink.await()
		}
	case verbDetach:
		if h.network != nil {
			err = h.network.detach(req.ID)
		}
	case verbSocket:
		file, err = h.network.namespace.socket(req.Socket)
	case verbServices:
		answer.ListenerFailures, err = h.network.services.update(req.Services)
	case verbWarnings:
		answer.Warnings = h.warnings()
	case verbShutdown:
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.ending {
			return answer, nil, errGone
		}
		h.endLocked()
	default:
		err = fmt.Errorf("the run's network is held by an older keelet, which cannot %q: stop the run and start it again", req.Verb)
	}
	return answer, file, err
}

func (h *holder) greeting() greeting {
	g := greeting{
		Verbs: []verb{verbHello, verbAttach, verbDetach, verbSocket, verbWarnings, verbShutdown, verbServices},
		PID:   os.Getpid(), UserNamespace: userNamespace(), Cgroup: h.Cgroup,
	}
	if h.network == nil {
		g.Unready = h.unready.Error()
	} else {
		g.Pods = h.network.attached()
	}
	return g
}

func (h *holder) warnings() []string {
	all := []string{h.Warning}
	if h.network == nil {
		all = append(all, h.unready.Error())
	} else {
		all = append(all, h.network.uplink.warning())
	}
	return slices.DeleteFunc(all, func(w string) bool { return w == "" })
}

// hungUp reports whether the other end has closed a connection.
func hungUp(conn *net.UnixConn) (closed bool) {
	raw, err := conn.SyscallConn()
	return err != nil || raw.Control(func(fd uintptr) {
		polled := []unix.PollFd{{Fd: int32(fd)}}
		_, _ = unix.Poll(polled, 0) // After a failure no event is set.
		closed = polled[0].Revents&unix.POLLHUP != 0
	}) != nil || closed
}

func (h *holder) admit() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.clients++
	h.idle.Stop()
	return !h.ending
}

func (h *holder) dismiss() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.clients--; h.clients == 0 {
		h.idle.Reset(idleTime)
	}
}

// endIfIdle ends a holder whose agent went without a shutdown, unless it holds something for the next.
func (h *holder) endIfIdle() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.clients > 0 || h.ending {
		return
	}
	if h.isReachable() && h.isNeeded() {
		h.idle.Reset(idleTime)
		return
	}
	h.endLocked()
	close(h.ended)
}

// isReachable is false once the run's directory has been removed.
func (h *holder) isReachable() bool {
	now, err := os.Stat(h.dir.path(socketFile))
	return err == nil && os.SameFile(now, h.socket)
}

func (h *holder) isNeeded() bool {
	if h.network != nil && len(h.network.attached()) > 0 {
		return true
	}
	// Pods on the host's network are not attached, but use the user namespace.
	return rootless.Active() && slices.ContainsFunc(members(h.dir), func(pid int) bool {
		return h.network == nil || pid != h.network.uplink.pid()
	})
}

// endLocked frees what a new holder could need before this one's exit is complete.
func (h *holder) endLocked() {
	h.ending = true
	if h.network != nil {
		h.network.close()
	}
	if h.isReachable() {
		h.dir.clear()
	}
}
