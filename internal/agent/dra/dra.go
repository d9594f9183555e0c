// Package dra runs the node's [claims.Machine]. It keeps a connection to each DRA driver, carries out
// the machine's calls, and lets pods wait for their claims. Every decision is the machine's.
package dra

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/stepper"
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

	// steps has the lock of the fields below.
	steps   *stepper.Stepper[claims.Input]
	machine *claims.Machine
	// endpoints are by their registrations.
	endpoints map[uint64]*endpoint
	pods      map[types.UID]*pod
}

// New returns a Manager that works until it is closed.
func New(config Config) *Manager {
	m := &Manager{
		config: config, began: time.Now(), machine: claims.New(config.Found),
		endpoints: map[uint64]*endpoint{}, pods: map[types.UID]*pod{},
	}
	m.steps = stepper.New[claims.Input](claims.Tick{}, m.apply)
	m.steps.Send(claims.Tick{})
	return m
}

// Close ends every call. The claims stay as they are.
func (m *Manager) Close() {
	if drained := m.steps.Close(); !drained {
		m.config.Log.Warn("Leaving behind a write of the claims that does not end")
	}
}

// Settled is [claims.Settled].
func (m *Manager) Settled(pods []types.UID) { m.steps.Send(claims.Settled{Pods: pods}) }

func (m *Manager) apply(in claims.Input) (tickIn time.Duration, tick bool) {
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
	at, tick := m.machine.Wake()
	return at.Sub(now), tick
}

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
	m.steps.Go(func() {
		began := time.Now()
		result := do(m.steps.Context())
		result.ID = call.ID
		m.config.Log.Debug("Claim call ended", "action", fmt.Sprintf("%T", call.Action), "took", time.Since(began), "error", result.Error)
		m.steps.Send(result)
	})
}

func resultOf(err error) claims.Result {
	if err != nil {
		return claims.Result{Error: err.Error()}
	}
	return claims.Result{}
}
