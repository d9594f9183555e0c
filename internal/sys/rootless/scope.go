package rootless

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/keelet/keelet/internal/base/wait"
)

// managerSocket returns the socket of the user's systemd, or for root the system's. Unlike a
// session bus it needs no further package.
func managerSocket() string {
	uid, _ := HostIDs()
	if uid == 0 {
		return "/run/systemd/private"
	}
	return cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), fmt.Sprint("/run/user/", uid)) + "/systemd/private"
}

// HasSystemd reports whether there is a systemd that [MoveToScope] can ask.
func HasSystemd() bool {
	_, err := os.Stat(managerSocket())
	return err == nil
}

// MoveToScope moves a process into a new scope of the user's systemd, or for root of the
// system's. It then outlives the unit or the terminal that started it.
func MoveToScope(ctx context.Context, name string, pid int) error {
	return moveToScope(ctx, name, pid, false)
}

func moveToScope(ctx context.Context, name string, pid int, delegate bool) error {
	unit := name + ".scope"
	conn, err := systemd.NewConnection(func() (*dbus.Conn, error) { return dialManager(ctx) })
	if err != nil {
		return fmt.Errorf("connecting to systemd at %s: %w", managerSocket(), err)
	}
	defer conn.Close()
	for range 5 {
		err = startScope(ctx, conn, unit, pid, delegate)
		if refusal, ok := errors.AsType[dbus.Error](err); !ok || !delegate || refusal.Name != "org.freedesktop.systemd1.UnitExists" {
			break
		}
		// This fails if the scope's last process has just ended, and systemd is removing it.
		if err = conn.AttachProcessesToUnit(ctx, unit, "/"+leaf, []uint32{uint32(pid)}); err == nil || !wait.For(ctx, 20*time.Millisecond) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("asking systemd for %s: %w", unit, err)
	}
	return nil
}

func startScope(ctx context.Context, conn *systemd.Conn, unit string, pid int, delegate bool) error {
	result := make(chan string, 1)
	if _, err := conn.StartTransientUnitContext(ctx, unit, "fail", []systemd.Property{
		systemd.PropDescription("keelet"),
		systemd.PropPids(uint32(pid)),
		{Name: "Delegate", Value: dbus.MakeVariant(delegate)},
		// A failed scope would otherwise keep its name.
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}, result); err != nil {
		return err
	}
	select {
	case outcome := <-result:
		if outcome != "done" {
			return fmt.Errorf("its job's result is %q", outcome)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func dialManager(ctx context.Context) (*dbus.Conn, error) {
	conn, err := dbus.Dial("unix:path="+dbus.EscapeBusAddressValue(managerSocket()), dbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	// systemd sees the ID outside the namespace.
	uid, _ := HostIDs()
	if err := conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(uid))}); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}
