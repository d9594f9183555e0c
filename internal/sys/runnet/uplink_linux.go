package runnet

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/keelet/keelet/internal/sys/rootless"
)

const (
	// uplinkName is the interface, in the run's namespace, that leads out.
	uplinkName = "uplink"

	firstRetry, lastRetry = 100 * time.Millisecond, 10 * time.Second
	routePollPeriod       = time.Second
)

// uplink is a run's way out: for root a veth to the host if the host forwards packets, and
// otherwise pasta or slirp4netns, which make the pods' connections as a program of the host.
type uplink struct {
	namespace *namespace
	links     *netlink.Handle
	// tried is closed after the first try.
	tried chan struct{}
	// runTable and hostTable own the tables that masquerade, and must stay open.
	runTable, hostTable *os.File

	mu sync.Mutex
	// failure says why there is no uplink.
	failure error
	// routed is set once the uplink is a veth.
	routed  bool
	program *os.Process
	stopped bool
}

func newUplink(namespace *namespace, links *netlink.Handle) *uplink {
	return &uplink{namespace: namespace, links: links, tried: make(chan struct{})}
}

// maintain connects the uplink, and does so again whenever it fails. It is for a goroutine of its own.
func (u *uplink) maintain() {
	// The parent-death signal follows the thread that forked.
	runtime.LockOSThread()
	settle := sync.OnceFunc(func() { close(u.tried) })
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		began := time.Now()
		ended, err := u.connect()
		u.setFailure(err)
		settle()
		if err == nil && ended == nil {
			return
		}
		if err == nil {
			u.setFailure(<-ended)
		}
		for !hostHasRoute() {
			time.Sleep(routePollPeriod)
		}
		if time.Since(began) > lastRetry {
			delay = firstRetry
		}
		time.Sleep(delay)
	}
}

// connect returns a channel for the uplink's end, which is nil for one that cannot end.
func (u *uplink) connect() (ended <-chan error, err error) {
	if u.runTable == nil {
		// Replies find their way back only if all pods share the uplink's address.
		if err := u.namespace.do(func() (err error) {
			u.runTable, err = masquerade("keelet-uplink", leavingBy(uplinkName))
			return err
		}); err != nil {
			return nil, fmt.Errorf("adding a masquerade rule, which needs Linux 5.13 with nftables: %w", err)
		}
	}
	var obstacle error
	if !rootless.Active() {
		if obstacle = forwardingObstacle(); obstacle == nil {
			if obstacle = u.connectVeth(); obstacle == nil {
				return nil, nil
			}
		}
	}
	if ended, err = u.connectProgram(); err == nil {
		return ended, nil
	}
	if _, drops := errors.AsType[*firewallError](obstacle); drops && u.connectVeth() == nil {
		// A rule may accept the run's packets all the same, or be added later.
		return nil, nil
	}
	return nil, errors.Join(obstacle, err)
}

func (u *uplink) setFailure(err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.failure = err
}

// await waits for the first try.
func (u *uplink) await() { <-u.tried }

// warning says why pods cannot connect out at present, or is empty.
func (u *uplink) warning() string {
	u.await()
	u.mu.Lock()
	failure, routed := u.failure, u.routed
	u.mu.Unlock()
	if !hostHasRoute() {
		return "pods have no way out until this host has a default route"
	}
	if failure != nil {
		return "pods have no way out: " + strings.ReplaceAll(failure.Error(), "\n", "; and ")
	}
	if routed {
		if obstacle := forwardingObstacle(); obstacle != nil {
			return "pods may have no way out: " + obstacle.Error()
		}
	}
	return ""
}

// hostHasRoute looks up the route to an address that no network has. It sends nothing.
func hostHasRoute() bool {
	_, err := netlink.RouteGet(net.IPv4(203, 0, 113, 1))
	return err == nil
}

// pid returns that of the uplink's program, or 0.
func (u *uplink) pid() int {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.program == nil {
		return 0
	}
	return u.program.Pid
}

func (u *uplink) stop() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.stopped = true
	if u.program != nil {
		_ = u.program.Kill() // It may have ended.
	}
}
