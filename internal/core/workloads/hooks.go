package workloads

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keelet/keelet/internal/manifest"
)

const (
	helmHook   = "helm.sh/hook"
	helmWeight = "helm.sh/hook-weight"
	argoHook   = "argocd.argoproj.io/hook"
	argoWave   = "argocd.argoproj.io/sync-wave"
)

// phase is when a workload is applied. A run's start is an install, and an edit of a template an upgrade.
type phase int

const (
	noPhase phase = iota
	prePhase
	mainPhase
	postPhase
)

// order is a workload's place among the others.
type order struct {
	Install phase `json:"install,omitzero"`
	Upgrade phase `json:"upgrade,omitzero"`
	Weight  int   `json:"weight,omitzero"`
	// Hook is set for a hook of either tool, and Helm for one of Helm's.
	Hook bool `json:"hook,omitzero"`
	Helm bool `json:"helm,omitzero"`
}

// hookKinds are the annotations by which deployment tools create an object only at certain stages.
// Each lists those of a deployment that succeeds, which is what a run stands for.
var hookKinds = []struct {
	annotation, tool string
	stages           []string
}{
	{helmHook, "a Helm", []string{"pre-install", "post-install", "crd-install", "pre-upgrade", "post-upgrade"}},
	{argoHook, "an Argo CD", []string{"presync", "sync", "postsync"}},
	{"werf.io/deploy-on", "a werf", []string{"pre-install", "install", "post-install"}},
	{"kluctl.io/hook", "a Kluctl", []string{"pre-deploy", "post-deploy", "pre-deploy-initial", "post-deploy-initial"}},
}

// neverApplied are the annotations by which "true" keeps a tool from creating an object.
var neverApplied = []string{"kluctl.io/delete", "config.kubernetes.io/local-config"}

// listsStage reports whether an annotation's value has one of some stages.
func listsStage(value string, stages ...string) bool {
	return slices.ContainsFunc(strings.Split(value, ","), func(stage string) bool {
		return slices.Contains(stages, strings.ToLower(strings.TrimSpace(stage)))
	})
}

// whyNeverApplied says why a deployment tool would not create an object, or returns "".
// A stage that keelet does not know is taken not to be part of a deployment.
func whyNeverApplied(annotations map[string]string) string {
	for _, kind := range hookKinds {
		if stages := annotations[kind.annotation]; stages != "" && !listsStage(stages, kind.stages...) {
			return fmt.Sprintf("%s hook for %s, not for an install", kind.tool, stages)
		}
	}
	for _, annotation := range neverApplied {
		if strings.EqualFold(annotations[annotation], "true") {
			return "it is marked " + annotation
		}
	}
	return ""
}

// setOrder reads a workload's annotations. Argo CD's overrule Helm's, as they do in Argo CD.
func (s *Set) setOrder(w *Workload) {
	annotations := w.From.Value.GetAnnotations()
	// firstOf returns the earliest phase that is listed, of those given in order.
	firstOf := func(value, pre, main, post string) phase {
		return phase(1 + slices.IndexFunc([]string{pre, main, post}, func(stage string) bool { return stage != "" && listsStage(value, stage) }))
	}
	weight := argoWave
	switch argo, helm := annotations[argoHook], annotations[helmHook]; {
	case argo != "":
		at := firstOf(argo, "presync", "sync", "postsync")
		w.order = order{Install: at, Upgrade: at, Hook: true}
	case helm != "":
		weight = helmWeight
		w.order = order{
			Install: firstOf(helm, "pre-install", "crd-install", "post-install"), Upgrade: firstOf(helm, "pre-upgrade", "", "post-upgrade"),
			Hook: true, Helm: true,
		}
	default:
		w.order = order{Install: mainPhase, Upgrade: mainPhase}
	}
	if w.order.Install == noPhase {
		s.notef(w.From, "", "runs only when a template is edited, as a Helm hook for %s", annotations[helmHook])
	}
	if text := annotations[weight]; text != "" {
		var err error
		if w.order.Weight, err = strconv.Atoi(strings.TrimSpace(text)); err != nil {
			w.order.Weight = 0
			s.Problems = append(s.Problems, w.From.Problemf(manifest.Warning, "metadata.annotations["+weight+"]", "%.40q is not a whole number, so it counts as 0", text))
		}
	}
}

// compareStages returns 0 for workloads that are applied together. Helm runs its hooks one at a time.
func (c *Controller) compareStages(a, b *workload) int {
	phaseOf := func(w *workload) phase {
		if c.record.Upgrading {
			return cmp.Or(w.Order.Upgrade, w.Order.Install)
		}
		return cmp.Or(w.Order.Install, w.Order.Upgrade)
	}
	nameOf := func(w *workload) string {
		if w.Order.Helm {
			return w.Key.Name
		}
		return ""
	}
	return cmp.Or(cmp.Compare(phaseOf(a), phaseOf(b)), cmp.Compare(a.Order.Weight, b.Order.Weight), cmp.Compare(nameOf(a), nameOf(b)))
}

// runsToCompletion reports whether a workload is a hook that others wait for the end of.
func (w *workload) runsToCompletion() bool {
	return w.Order.Hook && (w.Key.Kind == kindJob || w.Key.Kind == kindPod)
}

// awaitsUpgrade reports whether a workload is a hook that an install does not run.
func (c *Controller) awaitsUpgrade(w *workload) bool {
	return w.Order.Hook && w.Order.Install == noPhase && !c.record.Upgrading && w.Revision.Hash == ""
}

func (w *workload) isOnlyForInstall() bool { return w.runsToCompletion() && w.Order.Upgrade == noPhase }

// isSpent reports whether a workload is a hook that has succeeded, and that an upgrade does not run.
// It often has the application's image, and would otherwise seed a database again at each edit of that.
func (c *Controller) isSpent(w *workload) bool {
	return c.record.Installed && w.isOnlyForInstall() && w.result() == Complete
}

// markHooksDue has the hooks of an upgrade run again for an edit, and those that have failed.
func (c *Controller) markHooksDue() {
	c.record.Upgrading = c.record.Installed
	for _, w := range c.record.Workloads {
		isOfUpgrade := c.record.Upgrading && w.Order.Upgrade != noPhase
		if w.runsToCompletion() && w.Revision.Hash != "" && (isOfUpgrade || w.result() == Failed) {
			w.Due = true
		}
	}
}

// isDue reports whether a hook is to run again. One that is running finishes first, since a
// migration should not be cut off.
func (w *workload) isDue() bool { return w.Due && w.result() != "" }

// gate holds what the later stages wait for.
type gate struct {
	// unfinished is the first hook that has not succeeded, or the first workload that is held.
	unfinished *workload
	// unhealthy is the first workload that is not ready.
	unhealthy *workload
}

// blockerOf returns the workload that holds another back, or nil. Helm's hooks wait for no
// readiness, since pods often wait for the migration that a post-install hook runs.
func (g gate) blockerOf(w *workload) *workload {
	if w.Order.Helm {
		return g.unfinished
	}
	return cmp.Or(g.unfinished, g.unhealthy)
}

// with returns the gate behind a workload whose status is up to date.
func (g gate) with(w *workload) gate {
	switch condition := w.status.Condition; {
	case w.removed || condition == Suspended:
		// It will not change by itself.
	case condition == Held || w.Due || w.runsToCompletion() && condition != Complete:
		g.unfinished = cmp.Or(g.unfinished, w)
	case !w.Order.Helm && !condition.Settled():
		g.unhealthy = cmp.Or(g.unhealthy, w)
	}
	return g
}
