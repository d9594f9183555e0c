package agent

import (
	"context"
	"log/slog"
	"net/netip"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/agent/source"
	"github.com/keelet/keelet/internal/agent/worker"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/ledger"
)

// Config holds the parts of an agent. Backends, Env and Store are required.
type Config struct {
	// Backends are by runtime class. "" serves every class that is not named, and
	// must be there.
	Backends  map[string]backend.Backend
	Sources   []source.Source
	Env       *podenv.Env
	Store     record.Store
	Publisher Publisher
	Events    Events
	Metrics   Metrics
	Options   Options
	Resources Resources
	// Protection applies to the default backend, as far as it is a [backend.Meter] and a
	// [backend.ImageCollector].
	Protection ledger.Protection
	// PressureChanged is given the pressure conditions that are true, once that is known and
	// whenever it changes. NodeEvent is given the events about the node. Neither may block.
	PressureChanged func(conditions []v1.NodeConditionType)
	NodeEvent       func(eventType, reason, message string)
	// ImagesRemoved, if set, is called after each removal of unused images. It may not block.
	ImagesRemoved func()
	// RereadNode, if set, reads the Node from the server and, if it has changed, gives it
	// to [Agent.SetNode] before it returns. It must return soon even without an answer.
	RereadNode func(ctx context.Context)
	// Clock defaults to the machine's.
	Clock worker.Clock
	Log   *slog.Logger
}

// Options tune the lifecycle of every pod.
type Options struct {
	// MaxBackOff caps the wait between restarts. The default is five minutes.
	MaxBackOff time.Duration
	// NoEarlyProbes keeps startup and readiness probes to their periods.
	NoEarlyProbes bool
	// NoRestartRules ignores the containers' own restart policies and rules.
	NoRestartRules bool
	// NoResourceHealth leaves the health of devices out of the status.
	NoResourceHealth bool
	TurnedOff        ledger.TurnedOff
	// ListsAllResources is [ledger.Config.ListsAllResources].
	ListsAllResources bool
	// PreferIPv6 makes IPv6 the primary family of a pod that has both.
	PreferIPv6 bool
	// AwaitHostIP holds back a container that asks for the node's address until the
	// Node has one.
	AwaitHostIP bool
}

// Publisher takes the status of pods to the API server. No method may block.
type Publisher interface {
	// Expect announces a pod that has no status yet.
	Expect(pod *v1.Pod, origin podspec.Source)
	// Listed says that each pod of a source's first full list has been announced.
	Listed(origin podspec.Source)
	// Publish replaces a pod's status. It is deletable once its processes, network
	// and volumes have gone.
	Publish(pod *v1.Pod, origin podspec.Source, status *v1.PodStatus, deletable bool)
	// Forget says that a pod has wholly gone from the node.
	Forget(uid types.UID)
}

// Events takes events about pods. It may not block.
type Events interface {
	Pod(pod *v1.Pod, fieldPath, eventType, reason, message string)
}

// noop stands in for the optional parts of a [Config] that are left out.
type noop struct{}

func (noop) Expect(*v1.Pod, podspec.Source)                       {}
func (noop) Listed(podspec.Source)                                {}
func (noop) Publish(*v1.Pod, podspec.Source, *v1.PodStatus, bool) {}
func (noop) Forget(types.UID)                                     {}
func (noop) Pod(*v1.Pod, string, string, string, string)          {}

// PrefersIPv6 reports whether the addresses that a node was configured with make IPv6
// its pods' primary family. With none it is IPv4, as with the kubelet.
func PrefersIPv6(given []netip.Addr) bool { return len(given) > 0 && given[0].Unmap().Is6() }
