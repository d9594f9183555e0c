package node

import (
	"cmp"
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/nodereport"
	"github.com/keelet/keelet/internal/kube"
)

const (
	runtimeTimeout = 10 * time.Second
	// A runtime may be unreachable this long before the node is not ready. Otherwise a
	// restart of it would take every pod out of its Services.
	runtimeGrace = 30 * time.Second
	// describeEvery spaces out the listings of images.
	describeEvery = 30 * time.Second
	maxImageNames = 5
)

// facts is the part of the Node's status that changes while the agent runs. A value is never modified.
type facts struct {
	// Info and Offers are the runtime's last answers. Either may be nil.
	Info   *backend.Info
	Offers *backend.NodeFacts
	// Unreachable says why the runtime does not answer. GraceOver is set once that has lasted for runtimeGrace.
	Unreachable string
	GraceOver   bool
	// Unhealthy is the failure of the agent's own check, if any.
	Unhealthy string
	// Reported is nil unless a provider describes the Node.
	Reported *v1.Node
}

// gatherer reads the facts.
type gatherer struct {
	cfg                 *Config
	facts               facts
	answered, described time.Time
	cidrs               []string
	cidrError           string
	toldEnforced        bool
}

// gathering returns the step that reads the facts.
func (u *Updater) gathering() func(context.Context) time.Duration {
	g := gatherer{cfg: &u.cfg, answered: time.Now()}
	// A node that is not ready is checked often, so that it becomes ready soon.
	retry := kube.Backoff{Max: min(time.Second, u.cfg.CheckEvery)}
	return func(ctx context.Context) time.Duration {
		if ctx.Err() != nil {
			return wait.Finished
		}
		u.mu.Lock()
		stored, published := u.stored, u.facts != nil
		u.mu.Unlock()
		// The runtime may take long to answer, and a shutdown must show at once.
		g.readOwn()
		if published {
			u.setFacts(g.facts)
		}
		g.read(ctx, stored)
		if ctx.Err() != nil {
			return wait.Finished
		}
		u.setFacts(g.facts)
		if g.facts.Unreachable != "" || g.facts.notReady() != "" {
			return retry.Next()
		}
		retry.Reset()
		return u.cfg.CheckEvery
	}
}

func (u *Updater) setFacts(found facts) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !equality.Semantic.DeepEqual(u.facts, &found) {
		u.facts = &found
		u.reporter.Wake()
	}
}

// readOwn reads the facts that need no call to the runtime.
func (g *gatherer) readOwn() {
	if g.cfg.Reported != nil {
		g.facts.Reported = g.cfg.Reported()
	}
	g.facts.Unhealthy = ""
	if g.cfg.Health == nil {
		return
	}
	if err := g.cfg.Health(); err != nil {
		g.facts.Unhealthy = err.Error()
	}
}

func (g *gatherer) read(ctx context.Context, stored *v1.Node) {
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	info, err := g.cfg.Backend.Info(ctx)
	g.readOwn()
	if err != nil {
		// The first cause is kept, since each new wording would cost a write.
		g.facts.Unreachable = cmp.Or(g.facts.Unreachable, err.Error())
		g.facts.GraceOver = time.Since(g.answered) >= runtimeGrace
		g.described, g.cidrs = time.Time{}, nil
		return
	}
	g.facts.Info, g.facts.Unreachable, g.facts.GraceOver, g.answered = &info, "", false, time.Now()
	if g.cfg.EnforcesAllocatable && info.NotReady == "" && !g.toldEnforced {
		g.toldEnforced = true
		g.cfg.Events.Node(v1.EventTypeNormal, "NodeAllocatableEnforced", "Updated Node Allocatable limit across pods")
	}

	cidrs := g.cfg.PodCIDRs
	if stored != nil && len(stored.Spec.PodCIDRs) > 0 {
		cidrs = stored.Spec.PodCIDRs
	}
	if setter, ok := optionalInterface[backend.PodCIDRSetter](g.cfg.Backend); ok && len(cidrs) > 0 && !slices.Equal(g.cidrs, cidrs) {
		if err := setter.SetPodCIDRs(ctx, cidrs); err == nil {
			g.cidrs, g.cidrError = cidrs, ""
		} else if err.Error() != g.cidrError {
			g.cidrError = err.Error()
			g.cfg.Log.Warn("cannot give the runtime its pod CIDRs; retrying", "error", err)
		}
	}
	if describer, ok := optionalInterface[backend.NodeDescriber](g.cfg.Backend); ok && time.Since(g.described) >= describeEvery {
		if offers, err := describer.DescribeNode(ctx); err == nil {
			g.facts.Offers, g.described = tidy(offers, g.cfg.MaxImages), time.Now()
		}
	}
}

// tidy puts lists in a fixed order, and keeps the largest images.
func tidy(offers backend.NodeFacts, maxImages int) *backend.NodeFacts {
	offers.Handlers = slices.SortedFunc(slices.Values(offers.Handlers), func(a, b v1.NodeRuntimeHandler) int { return cmp.Compare(a.Name, b.Name) })
	images := slices.SortedFunc(slices.Values(offers.Images), func(a, b v1.ContainerImage) int {
		return cmp.Or(cmp.Compare(b.SizeBytes, a.SizeBytes), slices.Compare(a.Names, b.Names))
	})
	if maxImages >= 0 && len(images) > maxImages {
		images = slices.Clone(images[:maxImages])
	}
	for i, image := range images {
		images[i].Names = image.Names[:min(len(image.Names), maxImageNames)]
	}
	offers.Images = images
	return &offers
}

// notReady says why the node is not ready, or nothing if it is.
func (f *facts) notReady() string {
	switch {
	case f.GraceOver:
		return "container runtime is down: " + f.Unreachable
	case f.Unhealthy != "":
		return f.Unhealthy
	case f.Info == nil:
		return "container runtime is down: " + f.Unreachable
	case f.Info.NotReady != "":
		return "container runtime not ready: " + f.Info.NotReady
	case f.Info.NetworkNotReady != "":
		return "container runtime network not ready: " + f.Info.NetworkNotReady
	}
	return ""
}

// whyNotReady is notReady, except that a Node which the agent's last run left ready stays
// so during runtimeGrace.
func (f *facts) whyNotReady(stored *v1.Node) string {
	if f.Info == nil && !f.GraceOver && f.Unhealthy == "" && condition(stored, v1.NodeReady).Status == v1.ConditionTrue {
		return ""
	}
	return f.notReady()
}

// shortages holds the pressure conditions that are true.
type shortages []v1.NodeConditionType

// pressure has the kubelet's words for one condition.
type pressure struct {
	kind                 v1.NodeConditionType
	short, ample         string
	shortText, ampleText string
}

func pressures() []pressure {
	return []pressure{
		{v1.NodeMemoryPressure, "HasInsufficientMemory", "HasSufficientMemory", "has insufficient memory available", "has sufficient memory available"},
		{v1.NodeDiskPressure, "HasDiskPressure", "HasNoDiskPressure", "has disk pressure", "has no disk pressure"},
		{v1.NodePIDPressure, "HasInsufficientPID", "HasSufficientPID", "has insufficient PID available", "has sufficient PID available"},
	}
}

// apply lays the facts over a Node's status, in place. What is not known yet
// stays as the Node has it.
func (f *facts) apply(node *v1.Node, short *shortages, now time.Time) *v1.Node {
	status := &node.Status
	if f.Info != nil {
		status.NodeInfo.ContainerRuntimeVersion = f.Info.Name + "://" + f.Info.Version
	}
	if f.Offers != nil {
		status.RuntimeHandlers, status.Features, status.Images = f.Offers.Handlers, f.Offers.Features, f.Offers.Images
		status.DeclaredFeatures = withFeature(status.DeclaredFeatures, bindMountOptions, f.Offers.BindMountOptions)
	}
	set := func(kind v1.NodeConditionType, value v1.ConditionStatus, reason, message string) {
		if nodereport.OwnsCondition(node, kind) {
			return // The backend reports a problem.
		}
		putCondition(status, v1.NodeCondition{Type: kind, Status: value, Reason: "Kubelet" + reason, Message: message}, now)
	}
	for _, p := range pressures() {
		if short == nil && condition(node, p.kind).Status != "" {
			continue
		}
		if short != nil && slices.Contains(*short, p.kind) {
			set(p.kind, v1.ConditionTrue, p.short, "kubelet "+p.shortText)
		} else {
			set(p.kind, v1.ConditionFalse, p.ample, "kubelet "+p.ampleText)
		}
	}
	if cause := f.whyNotReady(node); cause == "" {
		set(v1.NodeReady, v1.ConditionTrue, "Ready", "kubelet is posting ready status")
	} else {
		set(v1.NodeReady, v1.ConditionFalse, "NotReady", cause)
	}
	return node
}

// putCondition sets a condition. Its times are derived from the condition that it replaces.
func putCondition(status *v1.NodeStatus, want v1.NodeCondition, now time.Time) {
	i := slices.IndexFunc(status.Conditions, func(c v1.NodeCondition) bool { return c.Type == want.Type })
	if i < 0 {
		i, status.Conditions = len(status.Conditions), append(status.Conditions, v1.NodeCondition{Type: want.Type})
	}
	c := &status.Conditions[i]
	if c.Status != want.Status {
		c.LastTransitionTime = metav1.NewTime(now)
	}
	c.Status, c.Reason, c.Message = want.Status, want.Reason, want.Message
}

// stampHeartbeat sets the heartbeat time of the agent's, the backend's or the provider's conditions, in place.
func (f *facts) stampHeartbeat(node *v1.Node, now time.Time) *v1.Node {
	for i, c := range node.Status.Conditions {
		own := slices.ContainsFunc(pressures(), func(p pressure) bool { return p.kind == c.Type })
		if f.Reported != nil {
			own = condition(f.Reported, c.Type).Type != ""
		}
		if own || c.Type == v1.NodeReady || nodereport.OwnsCondition(node, c.Type) {
			node.Status.Conditions[i].LastHeartbeatTime = metav1.NewTime(now)
		}
	}
	return node
}

func condition(node *v1.Node, kind v1.NodeConditionType) v1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return v1.NodeCondition{}
}
