package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// Systemd manages slices.
type Systemd interface {
	// SetSlice starts a slice, or changes it if it runs.
	SetSlice(ctx context.Context, name string, properties map[string]uint64) error
	// StopSlice stops a slice. An absent one is a success.
	StopSlice(ctx context.Context, name string) error
}

func sliceProperties(l Limits, unified bool) map[string]uint64 {
	bound := func(n int64) uint64 { return cmp.Or(uint64(n), math.MaxUint64) }
	// systemd keeps a quota in whole percent; round up rather than lose some.
	const percent = 10000
	perSecond := l.Quota * 1e6 / cmp.Or(l.Period, defaultPeriod)
	properties := map[string]uint64{
		"CPUQuotaPerSecUSec": bound((perSecond + percent - 1) / percent * percent),
		"TasksMax":           bound(l.Pids),
	}
	if l.Period != 0 && l.Period != defaultPeriod {
		properties["CPUQuotaPeriodUSec"] = uint64(l.Period)
	}
	memory, weight, value := "MemoryLimit", "CPUShares", min(l.Shares, maxShares)
	if unified {
		memory, weight, value = "MemoryMax", "CPUWeight", weightOf(l.Shares)
	}
	properties[memory] = bound(l.Memory)
	if l.Shares != 0 {
		properties[weight] = uint64(value)
	}
	return properties
}

// Bus is the machine's systemd. The zero value is ready: it connects when it is
// first used, and again after systemd has restarted.
type Bus struct {
	mu   sync.Mutex
	conn *systemd.Conn
}

// SetSlice implements [Systemd].
func (b *Bus) SetSlice(ctx context.Context, name string, values map[string]uint64) error {
	conn, err := b.connect(ctx)
	if err != nil {
		return err
	}
	var properties []systemd.Property
	add := func(name string, value dbus.Variant) {
		properties = append(properties, systemd.Property{Name: name, Value: value})
	}
	for name, value := range values {
		add(name, dbus.MakeVariant(value))
	}
	for _, name := range []string{"CPUAccounting", "MemoryAccounting", "TasksAccounting", "IOAccounting"} {
		add(name, dbus.MakeVariant(true))
	}
	changeable := len(properties)
	// Otherwise shutdown stops the slice before its pods have been stopped in order.
	add("DefaultDependencies", dbus.MakeVariant(false))

	done := make(chan string, 1)
	_, err = conn.StartTransientUnitContext(ctx, name, "replace", properties, done)
	if isBusError(err, "org.freedesktop.systemd1.UnitExists") {
		if err := conn.SetUnitPropertiesContext(ctx, name, true, properties[:changeable]...); err != nil {
			return err
		}
		// A slice can be loaded and not yet active.
		_, err = conn.StartUnitContext(ctx, name, "replace", done)
	}
	if err != nil {
		return err
	}
	return awaitJob(ctx, done)
}

// StopSlice implements [Systemd].
func (b *Bus) StopSlice(ctx context.Context, name string) error {
	conn, err := b.connect(ctx)
	if err != nil {
		return err
	}
	done := make(chan string, 1)
	switch _, err := conn.StopUnitContext(ctx, name, "replace", done); {
	case isBusError(err, "org.freedesktop.systemd1.NoSuchUnit"):
		return nil
	case err != nil:
		return err
	}
	return awaitJob(ctx, done)
}

// Close drops the connection.
func (b *Bus) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.conn != nil {
		b.conn.Close()
		b.conn = nil
	}
}

func (b *Bus) connect(ctx context.Context) (*systemd.Conn, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.conn != nil {
		if b.conn.Connected() {
			return b.conn, nil
		}
		b.conn.Close()
	}
	var err error
	// The connection lives as long as the context that it is made with.
	if b.conn, err = systemd.NewWithContext(context.WithoutCancel(ctx)); err != nil {
		return nil, fmt.Errorf("the cgroup driver is systemd, which cannot be reached: %w", err)
	}
	return b.conn, nil
}

func awaitJob(ctx context.Context, done <-chan string) error {
	const patience = 30 * time.Second // The reply is lost if systemd restarts.
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(patience):
		return fmt.Errorf("systemd's job has not ended after %v", patience)
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("systemd's job ended as %q", result)
		}
		return nil
	}
}

func isBusError(err error, name string) bool {
	busErr, ok := errors.AsType[dbus.Error](err)
	return ok && busErr.Name == name
}
