// Package systemd makes a node a good service of systemd: it reports readiness,
// feeds the watchdog, and delays the machine's shutdown until the pods have stopped.
package systemd

import (
	"context"
	"log/slog"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// Notify tells systemd that the service is ready, and at the context's end that
// it is stopping. If the unit has WatchdogSec, it feeds the watchdog each time that
// alive returns, so alive should hang when the service does. Outside a unit of
// Type=notify it does nothing.
func Notify(ctx context.Context, alive func(), log *slog.Logger) {
	failing := false
	send := func(state string) {
		_, err := daemon.SdNotify(false, state)
		if err != nil && !failing {
			log.Warn("cannot notify systemd", "error", err)
		}
		failing = err != nil
	}
	send(daemon.SdNotifyReady)
	defer send(daemon.SdNotifyStopping)

	var ticks <-chan time.Time
	if limit, err := daemon.SdWatchdogEnabled(false); err != nil {
		log.Warn("cannot feed systemd's watchdog", "error", err)
	} else if limit > 0 {
		// Three times in each limit leaves room for one to be late.
		ticks = time.Tick(limit / 3)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			alive()
			send(daemon.SdNotifyWatchdog)
		}
	}
}
