package systemd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/durable"
	"github.com/keelet/keelet/internal/base/wait"
)

const (
	logindName    = "org.freedesktop.login1"
	logindPath    = "/org/freedesktop/login1"
	logindManager = "org.freedesktop.login1.Manager"
	prepareSignal = "PrepareForShutdown"
	// dropInName is the kubelet's, so that the two never contradict each other.
	dropInName  = "99-kubelet.conf"
	callTimeout = 10 * time.Second
)

// logind is one connection to systemd-logind.
type logind struct {
	conn *dbus.Conn
	// signals is closed when the connection ends.
	signals chan *dbus.Signal
	// asking keeps the connection open while a lock is on its way. The library never
	// closes a descriptor that nobody waits for, and it would delay every shutdown.
	asking sync.Mutex
	hangUp func()
}

// dialLogind subscribes to shutdowns. The connection ends with the context at the latest.
func dialLogind(ctx context.Context, address string) (*logind, error) {
	connect := dbus.ConnectSystemBus
	if address != "" {
		connect = func(opts ...dbus.ConnOption) (*dbus.Conn, error) { return dbus.Connect(address, opts...) }
	}
	l := &logind{signals: make(chan *dbus.Signal, 1)}
	connected, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() {
		l.asking.Lock()
		defer l.asking.Unlock()
		disconnect()
	})
	l.hangUp = func() { forget(); disconnect() }
	// The default handler may deliver signals out of order.
	conn, err := connect(dbus.WithContext(connected), dbus.WithSignalHandler(dbus.NewSequentialSignalHandler()))
	if err != nil {
		l.hangUp()
		return nil, fmt.Errorf("connecting to the system bus: %w", err)
	}
	l.conn = conn
	conn.Signal(l.signals)
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := conn.AddMatchSignalContext(ctx,
		dbus.WithMatchSender(logindName), dbus.WithMatchInterface(logindManager), dbus.WithMatchMember(prepareSignal)); err != nil {
		l.hangUp()
		return nil, fmt.Errorf("subscribing to logind: %w", err)
	}
	return l, nil
}

// call calls a method that has one result.
func call[T any](ctx context.Context, object dbus.BusObject, method string, args ...any) (result T, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := object.CallWithContext(ctx, method, 0, args...).Store(&result); err != nil {
		return result, fmt.Errorf("%s: %w", method, err)
	}
	return result, nil
}

func property[T any](ctx context.Context, l *logind, name string) (T, error) {
	return call[T](ctx, l.conn.Object(logindName, logindPath), "org.freedesktop.DBus.Properties.Get", logindManager, name)
}

// inhibit delays a shutdown until the file is closed.
func (l *logind) inhibit(ctx context.Context) (*os.File, error) {
	l.asking.Lock()
	defer l.asking.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	fd, err := call[dbus.UnixFD](context.WithoutCancel(ctx), l.conn.Object(logindName, logindPath), logindManager+".Inhibit",
		"shutdown", "keelet", "Pods need time to stop", "delay")
	if err != nil {
		return nil, err
	}
	syscall.CloseOnExec(int(fd))
	return os.NewFile(uintptr(fd), "inhibitor"), nil
}

// next waits for logind to say that a shutdown begins, or is off.
func (l *logind) next(ctx context.Context) (begins bool, err error) {
	for signal := range l.signals {
		if signal.Name != logindManager+"."+prepareSignal || dbus.Store(signal.Body, &begins) != nil {
			continue
		}
		// Any user can address a signal to us, whatever we subscribed to.
		if owner, err := call[string](ctx, l.conn.BusObject(), "org.freedesktop.DBus.GetNameOwner", logindName); err != nil {
			return false, err
		} else if signal.Sender == owner {
			return begins, nil
		}
	}
	return false, errors.New("the system bus closed the connection")
}

func (l *logind) maxDelay(ctx context.Context) (time.Duration, error) {
	micros, err := property[uint64](ctx, l, "InhibitDelayMaxUSec")
	return time.Duration(min(micros, math.MaxInt64/1000)) * time.Microsecond, err
}

// allowDelay raises logind's limit on a delay, 5 s by default, if it is too low.
func (l *logind) allowDelay(ctx context.Context, delay time.Duration, dropInDir string) error {
	if allowed, err := l.maxDelay(ctx); err != nil || allowed >= delay {
		return err
	}
	if err := os.MkdirAll(dropInDir, 0o755); err != nil {
		return err
	}
	setting := fmt.Sprintf("# Written by keelet, for the shutdown grace periods of its configuration.\n[Login]\nInhibitDelayMaxSec=%.0f\n", math.Ceil(delay.Seconds()))
	if err := durable.WriteFileMode(filepath.Join(dropInDir, dropInName), []byte(setting), 0o644); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reload := l.conn.Object("org.freedesktop.systemd1", "/org/freedesktop/systemd1").CallWithContext(ctx,
		"org.freedesktop.systemd1.Manager.KillUnit", 0, "systemd-logind.service", "main", int32(syscall.SIGHUP))
	if reload.Err != nil {
		return fmt.Errorf("reloading logind: %w", reload.Err)
	}
	// Nothing says when logind has read its files.
	const maxTries = 8 // About a second in all.
	tries := 0
	var allowed time.Duration
	_, err := wait.Retry(ctx, backoff.Sequence{First: 10 * time.Millisecond, Max: time.Second}, func() (done bool, err error) {
		tries++
		allowed, err = l.maxDelay(ctx)
		return err != nil || allowed >= delay || tries == maxTries, err
	})
	if err != nil || allowed >= delay {
		return err
	}
	return fmt.Errorf("InhibitDelayMaxSec is still %v: does another file overrule %s?", allowed, dropInName)
}
