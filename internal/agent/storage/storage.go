// Package storage runs the node's [volumes.Machine]. It gives the machine its inputs, carries out
// its calls, and lets pods wait for their volumes. Every decision is the machine's.
//
// Secrets and tokens are fetched for each call, and never stored.
package storage

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/stepper"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/volumes"
)

// Host carries out the machine's actions on this host. Its errors may be a [volumes.CallError].
type Host interface {
	InitFlex(ctx context.Context, a volumes.InitFlex) (*volumes.FlexDriver, error)
	Scan() (volumes.Found, error)
	Stage(ctx context.Context, a volumes.Stage, secrets map[string]string) (volumes.Target, error)
	Publish(ctx context.Context, a volumes.Publish, secrets map[string]string) (volumes.Target, error)
	Unpublish(ctx context.Context, a volumes.Unpublish) error
	Unstage(ctx context.Context, a volumes.Unstage) error
	Expand(ctx context.Context, a volumes.Expand, secrets map[string]string) error
	Measure(ctx context.Context, a volumes.Measure) (backend.FilesystemStats, error)
	GiveToGroup(ctx context.Context, a volumes.GiveToGroup) error
	Discard(ctx context.Context, a volumes.Discard) error

	IsMountPoint(path string) (bool, error)
	HasSELinux() bool
}

// API is the API server, as the node may use it. An object that does not exist gives [backend.ErrAbsent].
type API interface {
	Node(ctx context.Context, name string) (*v1.Node, error)
	Secret(ctx context.Context, namespace, name string) (*v1.Secret, error)
	Attachment(ctx context.Context, name string) (*storagev1.VolumeAttachment, error)
	PersistentVolume(ctx context.Context, name string) (*v1.PersistentVolume, error)
	Claim(ctx context.Context, namespace, name string) (*v1.PersistentVolumeClaim, error)
	ChangeClaimStatus(ctx context.Context, old, changed *v1.PersistentVolumeClaim) (*v1.PersistentVolumeClaim, error)
}

// Config configures a [Manager]. No function may block, nor call the Manager.
type Config struct {
	Node    string
	Machine volumes.Config
	Host    Host
	// API is nil on a node without one.
	API API

	InUse        func(volumes.InUse)
	LimitReached func(driver string)
	Event        func(volumes.Event)
	// Called is told of each call that has ended, for the metrics.
	Called func(action volumes.Action, outcome volumes.Outcome, took time.Duration)
	Log    *slog.Logger
}

// Manager puts the node's volumes in place through their drivers.
type Manager struct {
	config Config
	began  time.Time

	// steps has the lock of the fields below.
	steps   *stepper.Stepper[volumes.Input]
	machine *volumes.Machine
	calls   map[volumes.CallID]context.CancelFunc
	pods    map[types.UID]*pod
}

// New finds what is mounted, and begins to undo what no pod has.
func New(config Config) (*Manager, error) {
	found, err := config.Host.Scan()
	if err != nil {
		return nil, fmt.Errorf("looking for mounted volumes: %w", err)
	}
	for _, d := range found.Damaged {
		if d.Plugin == volumes.CSI { // The others have no such file.
			config.Log.Warn("A mount's file does not say which volume it is of", "dir", d.Dir)
		}
	}
	m := &Manager{
		config: config, began: time.Now(), machine: volumes.New(config.Machine),
		calls: map[volumes.CallID]context.CancelFunc{}, pods: map[types.UID]*pod{},
	}
	m.steps = stepper.New[volumes.Input](volumes.Tick{}, m.apply)
	m.Send(found)
	return m, nil
}

// Close ends every call. The volumes stay as they are.
func (m *Manager) Close() {
	if drained := m.steps.Close(); !drained {
		m.config.Log.Warn("Leaving behind a call on a volume that does not end")
	}
}

// Send gives the machine an input.
func (m *Manager) Send(in volumes.Input) { m.steps.Send(in) }

// now begins at an hour, since the instant zero means none.
func (m *Manager) now() lifecycle.Time {
	return lifecycle.Time{Wall: time.Now().Round(0), Mono: lifecycle.Instant(time.Hour + time.Since(m.began))}
}

func (m *Manager) apply(in volumes.Input) (tickIn time.Duration, tick bool) {
	now := m.now()
	for _, effect := range m.machine.Step(now, in) {
		switch e := effect.(type) {
		case volumes.Call:
			m.begin(e)
		case volumes.Cancel:
			m.calls[e.ID]()
		case volumes.InUse:
			m.config.InUse(e)
		case volumes.Changed:
			m.pods[e.Pod].noteChange()
		case volumes.Event:
			m.config.Event(e)
		case volumes.LimitReached:
			m.config.LimitReached(e.Driver)
		}
	}
	at, tick := m.machine.Wake()
	return at.Sub(now.Mono), tick
}

func (m *Manager) begin(call volumes.Call) {
	ctx, cancel := context.WithCancel(m.steps.Context())
	m.calls[call.ID] = cancel
	e := &executor{Config: &m.config}
	if publish, ok := call.Action.(volumes.Publish); ok {
		e.token = m.pods[publish.Pod].token
	}
	m.steps.Go(func() {
		defer cancel()
		began := time.Now()
		result := e.do(ctx, call.Action)
		result.ID = call.ID
		took := time.Since(began)
		m.steps.Lock()
		delete(m.calls, call.ID)
		m.steps.Step(result)
		m.steps.Unlock()
		m.config.Called(call.Action, result.Outcome, took)
		m.log(call.Action, result, took)
	})
}

// log warns of an unstage that fails, since no pod is left to have an event.
func (m *Manager) log(action volumes.Action, result volumes.Result, took time.Duration) {
	if unstage, ok := action.(volumes.Unstage); ok && result.Error != "" && m.steps.Context().Err() == nil {
		m.config.Log.Warn("A volume cannot be unstaged yet", "volume", unstage.ID, "error", result.Error)
		return
	}
	m.config.Log.Debug("Volume call ended", "action", fmt.Sprintf("%T", action), "took", took, "error", result.Error)
}

// AwaitDrained implements [podenv.Storage].
func (m *Manager) AwaitDrained(ctx context.Context, pods []types.UID) (drained bool) {
	m.steps.Lock()
	defer m.steps.Unlock()
	m.steps.Await(ctx, func() bool { return m.machine.Drained(pods) })
	return m.machine.Drained(pods)
}
