package volumes

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

const (
	// A node may read a claim, but not watch it.
	readClaimEvery = time.Minute
	// maxClaimReads keeps those reads from delaying the node's other requests.
	maxClaimReads = 4
	// noNodeExpansion is the annotation of a claim whose driver has done all the work elsewhere.
	noNodeExpansion = "volume.kubernetes.io/node-expansion-not-required"
)

// expansion follows the size of a volume's claim.
type expansion struct {
	// claim and spec are as last read. They are nil until a pod has asked for the claim.
	claim *v1.PersistentVolumeClaim
	spec  *v1.PersistentVolume
	// readAt is when they are read again. It is zero before the volume is first published.
	readAt lifecycle.Instant
	// size is what the volume is known to have on this node.
	size resource.Quantity
	// status is the claim as it is to be written, if it is.
	status *v1.PersistentVolumeClaim
	// onlyOffline and refused are set by the driver's answers.
	onlyOffline, refused bool
	task, api            task
}

func (e *expansion) noteRequest(r *Request) {
	if r.Claim == nil || e.status != nil {
		return
	}
	if e.claim == nil {
		e.size = *r.Claim.Status.Capacity.Storage()
	}
	e.claim, e.spec, e.onlyOffline = r.Claim, r.Spec, false
}

// growth is an expansion that is due.
type growth struct {
	size resource.Quantity
	// updatesClaim is false if another node has done that already.
	updatesClaim bool
	// marksProgress is false under a resizer that keeps no allocatedResourceStatuses.
	marksProgress bool
}

// due returns the expansion that the claim calls for on this node, if any.
func (e *expansion) due() (growth, bool) {
	if e.claim == nil || e.onlyOffline {
		return growth{}, false
	}
	status := &e.claim.Status
	has, stage := *status.Capacity.Storage(), status.AllocatedResourceStatuses[v1.ResourceStorage]
	if e.spec.Spec.Capacity.Storage().Cmp(has) <= 0 {
		_, exempt := e.claim.Annotations[noNodeExpansion]
		shared := slices.Contains(e.claim.Spec.AccessModes, v1.ReadWriteMany)
		return growth{size: has}, shared && !exempt && stage == "" && has.Cmp(e.size) > 0
	}
	if stage == "" && status.AllocatedResources == nil {
		return growth{size: *e.spec.Spec.Capacity.Storage(), updatesClaim: true}, true
	}
	nodesTurn := stage == v1.PersistentVolumeClaimNodeResizePending || stage == v1.PersistentVolumeClaimNodeResizeInProgress
	return growth{size: *status.AllocatedResources.Storage(), updatesClaim: true, marksProgress: true}, nodesTurn
}

// expand takes the next step of an expansion through a publication that is up, and returns a
// wait while one is due.
func (m *Machine) expand(p *publication) wait {
	v := p.volume
	e := &v.expansion
	driver, registered := m.driver(v)
	if !registered || !driver.Expands || e.claim == nil || p.request.ReadOnly {
		return wait{}
	}
	if e.readAt == 0 {
		e.readAt = m.nextPeriod(readClaimEvery)
	}
	next, due := e.due()
	marked := e.claim.Status.AllocatedResourceStatuses[v1.ResourceStorage] == v1.PersistentVolumeClaimNodeResizeInProgress
	switch {
	case e.task.call != 0 || e.api.call != 0:
	case e.status != nil:
		m.writeClaim(e)
	case (due || v.Plugin != Local || v.staging.mountPoint) && m.awaitTime(e.readAt): // A local directory has no size to follow.
		m.readClaim(e)
	case !due:
	case next.marksProgress && !marked:
		e.status = withResizeStatus(e.claim, v1.PersistentVolumeClaimNodeResizeInProgress)
		m.writeClaim(e)
	case m.awaitDriverTurn(v, &e.task):
		action := Expand{p.subject(driver), m.options(p, driver), p.pod, quantity.Value(&next.size)}
		m.callDriver(v, &e.task, action, func(r Result) { m.handleExpand(p, next, r) })
	}
	switch {
	case !due:
		return wait{}
	case e.api.failure != "":
		return waitFor("be expanded", &e.api)
	}
	return waitFor("be expanded", &e.task)
}

func (m *Machine) readClaim(e *expansion) {
	if m.calls.claimReads >= maxClaimReads || !m.awaitTurn(&e.api) {
		return
	}
	m.calls.claimReads++
	m.call(&e.api, ReadClaim{e.claim}, func(r Result) {
		m.calls.claimReads--
		if _, due := e.due(); r.Outcome == Succeeded || !due {
			e.readAt = m.nextPeriod(readClaimEvery)
		}
		if r.Spec != nil {
			e.claim, e.spec = r.Claim, r.Spec
		}
	})
}

// writeClaim gives a status up if it cannot be written. The claim is then read again, and the
// expansion repeated, which does no harm.
func (m *Machine) writeClaim(e *expansion) {
	m.call(&e.api, WriteClaim{e.claim, e.status}, func(r Result) {
		e.status = nil
		if r.Outcome == Succeeded {
			e.claim = r.Claim
		} else {
			e.readAt = m.now.Mono
		}
	})
}

func (m *Machine) handleExpand(p *publication, grown growth, r Result) {
	e := &p.volume.expansion
	if r.Outcome == Succeeded {
		e.size, e.refused, p.measureAt = grown.size, false, 0
		if grown.updatesClaim {
			e.status = resized(e.claim, grown.size)
		}
		m.emit(Event{
			Pod: p.request.Pod, Claim: e.claim, Type: v1.EventTypeNormal, Reason: "FileSystemResizeSuccessful",
			Message: fmt.Sprintf("MountVolume.NodeExpandVolume succeeded for volume %q", p.name),
		})
		return
	}
	// The user may ask for another size in the meantime.
	e.readAt = e.task.retryAt
	if p.ready {
		m.warn(p, "VolumeResizeFailed", "NodeExpandVolume failed for volume %q : %s", p.name, r.Error)
	}
	if r.Outcome != Refused {
		return
	}
	// The resizer takes up another size only after this one is called infeasible.
	abandoned := e.refused && !e.claim.Spec.Resources.Requests.Storage().Equal(grown.size)
	e.refused, e.onlyOffline = true, r.Refusal == OnlyOffline
	if !grown.marksProgress {
		return
	}
	e.status = withResizeError(e.claim, r.Error, m.now.Wall)
	if r.Refusal == Infeasible || abandoned {
		e.status = withResizeStatus(e.status, v1.PersistentVolumeClaimNodeResizeInfeasible)
	}
}

func withResizeStatus(claim *v1.PersistentVolumeClaim, status v1.ClaimResourceStatus) *v1.PersistentVolumeClaim {
	claim = claim.DeepCopy()
	if claim.Status.AllocatedResourceStatuses == nil {
		claim.Status.AllocatedResourceStatuses = map[v1.ResourceName]v1.ClaimResourceStatus{}
	}
	claim.Status.AllocatedResourceStatuses[v1.ResourceStorage] = status
	return claim
}

func withResizeError(claim *v1.PersistentVolumeClaim, cause string, now time.Time) *v1.PersistentVolumeClaim {
	claim = claim.DeepCopy()
	conditions := &claim.Status.Conditions
	i := slices.IndexFunc(*conditions, func(c v1.PersistentVolumeClaimCondition) bool {
		return c.Type == v1.PersistentVolumeClaimNodeResizeError
	})
	if i < 0 {
		i = len(*conditions)
		*conditions = append(*conditions, v1.PersistentVolumeClaimCondition{Type: v1.PersistentVolumeClaimNodeResizeError, LastTransitionTime: metav1.NewTime(now)})
	}
	(*conditions)[i].Status, (*conditions)[i].Message = v1.ConditionTrue, "the node cannot expand the volume: "+cause
	return claim
}

// resized returns a claim that has its new size, and no trace of the way there.
func resized(claim *v1.PersistentVolumeClaim, size resource.Quantity) *v1.PersistentVolumeClaim {
	claim = claim.DeepCopy()
	status := &claim.Status
	if status.Capacity == nil {
		status.Capacity = v1.ResourceList{}
	}
	status.Capacity[v1.ResourceStorage] = size
	delete(status.AllocatedResourceStatuses, v1.ResourceStorage)
	ofResizing := []v1.PersistentVolumeClaimConditionType{
		v1.PersistentVolumeClaimResizing, v1.PersistentVolumeClaimFileSystemResizePending,
		v1.PersistentVolumeClaimControllerResizeError, v1.PersistentVolumeClaimNodeResizeError,
	}
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c v1.PersistentVolumeClaimCondition) bool { return slices.Contains(ofResizing, c.Type) })
	return claim
}
