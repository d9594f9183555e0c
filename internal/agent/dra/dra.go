// Package dra runs the node's [claims.Machine]. It keeps a connection to each DRA driver, carries out
// the machine's calls, and lets pods wait for their claims. Every decision is the machine's.
package dra

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/claims"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// API is the API server, as the node may use it.
type API interface {
	ResourceClaim(ctx context.Context, namespace, name string) (*claims.Object, error)
	DeleteResourceSlices(ctx context.Context, which claims.DeleteSlices) error
}

// Metrics takes measurements. No method may block.
type Metrics interface {
	DRACalled(driver, method string, code codes.Code, took time.Duration)
}

// Config configures a [Manager].
type Config struct {
	// Found is what Save was last given, by this agent or an earlier one.
	Found   []claims.Stored
	Save    func([]claims.Stored) error
	API     API
	Metrics Metrics
	Log     *slog.Logger
}

// Manager has the node's claims prepared by their drivers.
type Manager struct {
	config Config
	began  time.Time
	// ctx ends with Close, and with it every call.
	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup

	// mu is held for one step or one reading of the machine, and never during I/O.
	mu      sync.Mutex
	machine *claims.Machine
	timer   *time.Timer
	// endpoints are by their registrations.
	endpoints map[uint64]*endpoint
	pods      map[types.UID]*pod
	// stepped is closed and replaced after each step.
	stepped chan struct{}
}

// New returns a Manager that works until it is closed.
func New(config Config) *Manager {
	m := &Manager{
		config: config, began: time.Now(), machine: claims.New(config.Found),
		endpoints: map[uint64]*endpoint{}, pods: map[types.UID]*pod{}, stepped: make(chan struct{}),
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.timer = time.AfterFunc(time.Hour, func() { m.send(claims.Tick{}) })
	m.send(claims.Tick{})
	return m
}

// drainTimeout is how long calls are waited for when the agent exits. No context ends a write to the disk.
const drainTimeout = 5 * time.Second

// Close ends every call. The claims stay as they are.
func (m *Manager) Close() {
	m.mu.Lock()
	m.cancel()
	m.timer.Stop()
	m.mu.Unlock()
	if ended := wait.ForGroup(&m.work, drainTimeout); !ended {
		m.config.Log.Warn("Leaving behind a write of the claims that does not end")
	}
}

// Settled is [claims.Settled].
func (m *Manager) Settled(pods []types.UID) { m.send(claims.Settled{Pods: pods}) }

func (m *Manager) send(in claims.Input) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.step(in)
}

// step needs mu.
func (m *Manager) step(in claims.Input) {
	if m.ctx.Err() != nil {
		return
	}
	now := lifecycle.Instant(time.Since(m.began))
	for _, effect := range m.machine.Step(now, in) {
		switch e := effect.(type) {
		case claims.Call:
			m.begin(e)
		case claims.Changed:
			m.pods[e.Pod].noteChange()
		case claims.HealthChanged:
			m.pods[e.Pod].listener.ClaimHealth(e.ByContainer)
		}
	}
	if at, ok := m.machine.Wake(); ok {
		m.timer.Reset(at.Sub(now))
	} else {
		m.timer.Stop()
	}
	close(m.stepped)
	m.stepped = make(chan struct{})
}

// begin needs mu.
func (m *Manager) begin(call claims.Call) {
	var do func(context.Context) claims.Result
	switch a := call.Action.(type) {
	case claims.Save:
		do = func(context.Context) claims.Result { return resultOf(m.config.Save(a.Claims)) }
	case claims.DeleteSlices:
		do = func(ctx context.Context) claims.Result { return resultOf(m.config.API.DeleteResourceSlices(ctx, a)) }
	case claims.Prepare:
		client := m.endpoints[a.Endpoint.ID].client
		do = func(ctx context.Context) claims.Result { return m.prepare(ctx, client, a) }
	case claims.Unprepare:
		client := m.endpoints[a.Endpoint.ID].client
		do = func(ctx context.Context) claims.Result { return m.unprepare(ctx, client, a) }
	}
	m.work.Go(func() {
		began := time.Now()
		result := do(m.ctx)
		result.ID = call.ID
		m.config.Log.Debug("Claim call ended", "action", fmt.Sprintf("%T", call.Action), "took", time.Since(began), "error", result.Error)
		m.send(result)
	})
}

func resultOf(err error) claims.Result {
	if err != nil {
		return claims.Result{Error: err.Error()}
	}
	return claims.Result{}
}

// await checks a condition after each step, until it holds, the context ends or the Manager is closed. The caller holds
// mu, which is let go in between.
func (m *Manager) await(ctx context.Context, holds func() bool) {
	for !holds() && ctx.Err() == nil && m.ctx.Err() == nil {
		stepped := m.stepped
		m.mu.Unlock()
		select {
		case <-stepped:
		case <-ctx.Done():
		case <-m.ctx.Done():
		}
		m.mu.Lock()
	}
}
