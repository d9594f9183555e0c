package systemd

import (
	"context"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheWatchdogIsFedOnlyWhileTheServiceIsAlive(t *testing.T) {
	path := filepath.Join(socketDir(t), "notify")
	socket, err := net.ListenPacket("unixgram", path)
	must(t, err)
	defer socket.Close()
	t.Setenv("NOTIFY_SOCKET", path)
	t.Setenv("WATCHDOG_USEC", "3000")
	t.Setenv("WATCHDOG_PID", "")
	next := func(timeout time.Duration) string {
		must(t, socket.SetReadDeadline(time.Now().Add(timeout)))
		message := make([]byte, 100)
		n, _, _ := socket.ReadFrom(message)
		return string(message[:max(n, 0)])
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	beats := make(chan struct{})
	go Notify(ctx, func() { <-beats }, slog.New(slog.DiscardHandler))

	got := []string{next(time.Minute), next(20 * time.Millisecond)}
	beats <- struct{}{}
	got = append(got, next(time.Minute))
	stop()
	close(beats)
	last := "WATCHDOG=1"
	for last == "WATCHDOG=1" {
		last = next(time.Minute)
	}
	if got, want := append(got, last), []string{"READY=1", "", "WATCHDOG=1", "STOPPING=1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// agent notes what it is told, under its bus's lock. Its pods stop when the test says.
type agent struct {
	bus     *fakeBus
	told    []string
	stopped chan struct{}
	exit    func()
}

func runAgent(b *fakeBus, delay time.Duration) *agent {
	ctx, exit := context.WithCancel(b.t.Context())
	a := &agent{bus: b, stopped: make(chan struct{}), exit: exit}
	note := func(what string) { b.with(func() { a.told = append(a.told, what) }) }
	b.serving.Go(func() {
		Shutdown{
			Delay: delay, Bus: "unix:path=" + filepath.Join(b.dir, "socket"), DropInDir: b.dir, Log: slog.New(slog.DiscardHandler),
			Begin: func(ctx context.Context) {
				note("begin")
				select {
				case <-a.stopped:
				case <-ctx.Done():
					note("interrupted")
				}
			},
			Cancel: func() { note("cancel") },
		}.Run(ctx)
	})
	return a
}

func (a *agent) awaitTold(want ...string) {
	t := a.bus.t
	t.Helper()
	a.bus.await("the agent is told", func() bool {
		if len(a.told) >= len(want) && !slices.Equal(a.told, want) {
			t.Errorf("the agent was told %q, want %q", a.told, want)
		}
		return len(a.told) >= len(want)
	})
}

func TestAShutdownWaitsForThePods(t *testing.T) {
	b := newFakeBus(t)
	b.listen()
	a := runAgent(b, 29500*time.Millisecond)
	b.await("the limit is raised", func() bool { return b.locks == 1 && b.maxDelay == 30*time.Second })

	b.announce(logindSender, true)
	a.awaitTold("begin")
	b.awaitLocks(1)
	a.stopped <- struct{}{}
	b.awaitLocks(0)

	b.announce(logindSender, false)
	a.awaitTold("begin", "cancel")
	b.awaitLocks(1)
}

func TestOnlyLogindIsBelievedAndItCanCallAShutdownOff(t *testing.T) {
	b := newFakeBus(t)
	b.listen()
	a := runAgent(b, time.Second)
	b.awaitLocks(1)
	b.announce(":1.99", true)
	b.announce(":1.99", false)
	b.announce(logindSender, true)
	b.announce(logindSender, true)
	b.announce(logindSender, false)
	a.awaitTold("begin", "interrupted", "cancel")
	if _, err := os.Stat(filepath.Join(b.dir, dropInName)); err == nil {
		t.Error("a limit that was high enough was changed")
	}
}

func TestAShutdownIsNotMissedWhileTheBusIsAway(t *testing.T) {
	b := newFakeBus(t)
	a := runAgent(b, time.Second)
	time.Sleep(20 * time.Millisecond)
	b.listen()
	b.awaitLocks(1)
	b.with(func() {
		b.shuttingDown = true
		must(t, b.client.Close())
	})
	a.awaitTold("begin")
	b.awaitLocks(1)
	a.stopped <- struct{}{}
	b.awaitLocks(0)
}

func TestALockThatIsOnItsWayAtExitIsReleased(t *testing.T) {
	for range 200 {
		b := newFakeBus(t)
		asked := make(chan struct{})
		b.with(func() {
			b.listen()
			a := runAgent(b, time.Second)
			b.onInhibit = func() { a.exit(); close(asked) }
		})
		<-asked
		b.awaitLocks(0)
	}
}
