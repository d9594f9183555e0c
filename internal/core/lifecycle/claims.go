package lifecycle

import (
	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

// ReasonDriverAbsent is that of a [PrepareClaims] that fails because a driver has not registered.
const ReasonDriverAbsent = "DriverAbsent"

// claimsState says which of the calls on the pod's ResourceClaims have succeeded in this agent process.
type claimsState struct{ prepared, released bool }

func (p *Pod) claimsReady() bool {
	return p.claims.prepared || !p.config.ResourceClaims || !podspec.HasResourceClaims(p.spec)
}

func (p *Pod) prepareClaims() {
	if !p.claimsReady() {
		p.ensureCall(PrepareClaims{Pod: p.spec})
	}
}

func (p *Pod) handlePrepareClaims(res Result) error {
	if res.Err == nil {
		p.claims.prepared, p.Claims = true, res.Claims
		p.grant.revision = p.requestSave()
		return nil
	}
	// Each driver registers again when the agent starts. That is no news about a pod that runs.
	if backend.ReasonOf(res.Err) != ReasonDriverAbsent || !p.inspections.adoptedSandbox {
		p.warn(nil, "FailedPrepareDynamicResources", "Failed to prepare dynamic resources: %v", res.Err)
	}
	return res.Err
}

// releaseClaims reports whether the pod holds no claim any more. The terminal phase waits for
// that, since it lets the control plane give the devices to another pod.
func (p *Pod) releaseClaims() (done bool) {
	// Only the source's own spec shows a claim that the scheduler has made.
	mayHave := p.config.ResourceClaims && (!p.specConfirmed || podspec.HasResourceClaims(p.spec))
	if !mayHave || p.claims.released {
		return true
	}
	// A later agent that did not know of the pod's end would prepare a claim during its unprepare.
	if saved := p.awaitSaved(p.saves.forStatus); saved && !p.calls.has(PrepareClaims{}) {
		p.ensureCall(ReleaseClaims{})
	}
	return false
}

func (p *Pod) handleReleaseClaims(err error) error {
	if err != nil {
		p.warn(nil, "FailedUnprepareDynamicResources", "Failed to unprepare dynamic resources: %v", err)
		return err
	}
	p.claims.released = true
	return nil
}
