package systemd

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
)

// Shutdown holds up the machine's shutdown while pods stop.
type Shutdown struct {
	// Delay is the most that Begin takes.
	Delay time.Duration
	// Begin stops the pods. The machine goes on when it returns. Its context ends
	// if the shutdown is called off.
	Begin func(ctx context.Context)
	// Cancel is called, after Begin has returned, if the shutdown is called off.
	Cancel func()

	// Bus is a D-Bus address. The default is the system bus.
	Bus string
	// DropInDir is where logind's limit on a delay is raised, if it is below Delay.
	// The default is /etc/systemd/logind.conf.d.
	DropInDir string
	Log       *slog.Logger
}

// Run watches for a shutdown until the context ends. A bus that is out of reach is
// retried for ever, and logged once.
func (s Shutdown) Run(ctx context.Context) {
	g := guard{Shutdown: s}
	defer g.release()
	delays := backoff.Sequence{First: 100 * time.Millisecond, Max: time.Minute}
	for ctx.Err() == nil {
		worked, err := g.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if worked {
			delays.Reset()
		}
		pause := delays.Next()
		if pause == delays.First {
			s.Log.Warn("logind is out of reach, so a shutdown would not wait for the pods; retrying", "error", err)
		}
		wait.For(ctx, pause)
	}
}

// guard is what outlasts a connection. At most one of lock and interrupt is set.
type guard struct {
	Shutdown
	lock *os.File
	// interrupt ends the shutdown that has begun, and waits for it.
	interrupt func()
}

// follow does as logind says until the connection fails, and reports whether it
// ever got that far.
func (g *guard) follow(ctx context.Context) (worked bool, err error) {
	l, err := dialLogind(ctx, g.Bus)
	if err != nil {
		return false, err
	}
	defer l.hangUp()
	// The agent may have started, or lost the bus, in the middle of a shutdown.
	down, err := property[bool](ctx, l, "PreparingForShutdown")
	for ; err == nil; down, err = l.next(ctx) {
		if down {
			g.begin(ctx)
		} else if err := g.stayUp(ctx, l); err != nil {
			return worked, err
		}
		worked = true
	}
	return worked, err
}

func (g *guard) begin(ctx context.Context) {
	if g.interrupt != nil {
		return
	}
	g.Log.Info("the machine is shutting down; stopping the pods", "within", g.Delay)
	ctx, cancel := context.WithCancel(ctx)
	lock, done := g.lock, make(chan struct{})
	g.lock, g.interrupt = nil, func() { cancel(); <-done }
	go func() {
		defer close(done)
		g.Begin(ctx)
		_ = lock.Close() // It is nil if the shutdown came first.
	}()
}

func (g *guard) stayUp(ctx context.Context, l *logind) (err error) {
	if g.interrupt != nil {
		g.release()
		g.Log.Info("the shutdown was called off")
		g.Cancel()
	}
	if g.lock != nil {
		return nil
	}
	if g.lock, err = l.inhibit(ctx); err != nil {
		return err
	}
	if err := l.allowDelay(ctx, g.Delay, cmp.Or(g.DropInDir, "/etc/systemd/logind.conf.d")); err != nil {
		g.Log.Warn("logind may not wait as long as the pods need at a shutdown", "need", g.Delay, "error", err)
	}
	return nil
}

func (g *guard) release() {
	if g.interrupt != nil {
		g.interrupt()
	}
	_ = g.lock.Close()
	g.lock, g.interrupt = nil, nil
}
