package volumes

import (
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

const (
	// An attachment that takes longer than firstDiagnosis is read every so often, for its error.
	firstDiagnosis = 5 * time.Second
	diagnoseEvery  = 15 * time.Second
	// limitPatience is how long a detachment gets to make room on a node that is at its limit.
	limitPatience = 2 * time.Minute
	// resourceExhausted is the gRPC code.
	resourceExhausted = 8
)

// nodeLists is the machine's side of the Node's volumesInUse and volumesAttached.
type nodeLists struct {
	// reported is the last effect. Its generation is zero before the first.
	reported InUse
	written  uint64
	// attached is nil until the Node is known.
	attached map[v1.UniqueVolumeName]bool
	devices  map[v1.UniqueVolumeName]string
	// inherited are the names that an earlier agent had in use, and that may be those of mounts not yet identified.
	inherited []v1.UniqueVolumeName
}

// attachment is how far a volume has got with the control plane.
type attachment struct {
	// name is the volume's in the Node. That of a built-in driver's volume is known only from a pod's request.
	name  v1.UniqueVolumeName
	inUse bool
	// generation is the first [InUse] that has the volume, or zero if there has been none.
	generation uint64
	// confirmed is set once the VolumeAttachment has been read, and metadata is then its own.
	confirmed bool
	metadata  map[string]string
	task      task

	// diagnosis is the attacher's last error.
	diagnosis  string
	diagnosing task
	// exhaustedAt is when the attacher began to say that the node has no room.
	exhaustedAt lifecycle.Instant
}

func (m *Machine) needsAttaching(v *volume) bool {
	if v.Plugin != CSI && m.config.NoController {
		return false
	}
	return !v.Ephemeral && ptr.Deref(m.policy(v).AttachRequired, true)
}

// markInUse keeps a volume in use for as long as it is mounted, even if its CSIDriver changes.
func (m *Machine) markInUse(v *volume) {
	switch {
	case m.policies == nil:
	case m.needsAttaching(v):
		v.attachment.inUse = true
	case v.attachment.inUse && !v.mounted():
		v.attachment.inUse, v.attachment.generation = false, 0
	}
}

func (m *Machine) reportInUse() {
	if m.policies == nil || m.node.attached == nil {
		return
	}
	m.node.inherited = slices.DeleteFunc(m.node.inherited, m.isAccountedFor)
	next := InUse{Generation: m.node.reported.Generation + 1, Names: slices.Clone(m.node.inherited)}
	changed := next.Generation == 1
	for _, v := range m.volumes {
		if a := &v.attachment; a.inUse && a.name != "" {
			next.Names = append(next.Names, a.name)
			if a.generation == 0 {
				a.generation, changed = next.Generation, true
			}
		}
	}
	slices.Sort(next.Names)
	next.Names = slices.Compact(next.Names)
	if changed || !slices.Equal(next.Names, m.node.reported.Names) {
		m.node.reported = next
		m.emit(next)
	}
}

// isAccountedFor reports whether an inherited name is either that of a known volume, or of none.
func (m *Machine) isAccountedFor(name v1.UniqueVolumeName) bool {
	if slices.ContainsFunc(m.volumes, func(v *volume) bool { return v.attachment.name == name }) {
		return true
	}
	isOf := func(plugin Plugin) bool { return strings.HasPrefix(string(name), string(plugin)+"/") }
	return !slices.ContainsFunc(m.damaged, func(d *damaged) bool { return isOf(d.Plugin) }) &&
		!slices.ContainsFunc(m.volumes, func(v *volume) bool { return v.attachment.name == "" && isOf(v.Plugin) })
}

func (m *Machine) setNodeStatus(status NodeStatus) {
	if m.node.attached == nil {
		m.node.inherited = slices.Clone(status.InUse)
	}
	m.node.written, m.node.devices, m.node.attached = status.Written, status.Devices, map[v1.UniqueVolumeName]bool{}
	for _, name := range status.Attached {
		m.node.attached[name] = true
	}
	for _, v := range m.volumes {
		if v.attachment.confirmed && !m.node.attached[v.attachment.name] {
			// It was detached by force, and may come back as another device.
			v.attachment.confirmed = false
			if v.staging.state == up {
				v.staging.state = maybeUp
			}
		}
	}
}

// awaitAttachment takes a volume through the handshake with the attach and detach controller.
func (m *Machine) awaitAttachment(p *publication) wait {
	v := p.volume
	a := &v.attachment
	switch {
	case !m.needsAttaching(v) || a.confirmed:
		return wait{}
	case a.generation == 0 || m.node.written < a.generation:
		return wait{to: "be listed in the Node's volumesInUse", quiet: longWait}
	case !m.node.attached[v.attachment.name]:
		return m.diagnose(p)
	case v.Plugin != CSI:
		return wait{}
	}
	if m.awaitTurn(&a.task) {
		delay := a.task.delay
		m.call(&a.task, ReadAttachment{v.ID}, func(r Result) { m.handleAttachment(v, r, delay) })
	}
	if a.task.failure == "" {
		return waitFor("be attached", &a.task)
	}
	return wait{to: "be attached", detail: a.task.failure, quiet: shortWait}
}

// handleAttachment goes on from the last delay if the read succeeds, and shows no attachment.
func (m *Machine) handleAttachment(v *volume, r Result, lastDelay time.Duration) {
	a := &v.attachment
	if r.Outcome != Succeeded {
		return
	}
	if problem := attachmentProblem(r.Attachment); problem != "" {
		a.task.delay = lastDelay
		m.backOff(&a.task, problem, maxUnsentRetry)
		return
	}
	a.confirmed, a.metadata = m.node.attached[v.attachment.name], r.Attachment.Status.AttachmentMetadata
}

func attachmentProblem(a *storagev1.VolumeAttachment) string {
	switch {
	case a.DeletionTimestamp != nil:
		return "the VolumeAttachment " + a.Name + " is being deleted"
	case a.Status.Attached:
		return ""
	case a.Status.AttachError != nil:
		return a.Status.AttachError.Message
	}
	return "the attacher has not answered the VolumeAttachment " + a.Name
}

// diagnose finds out why a volume is not attached. The controller has an event of its own
// for that, so the wait stays quiet.
func (m *Machine) diagnose(p *publication) wait {
	v := p.volume
	a := &v.attachment
	if v.Plugin == CSI && m.awaitTime(p.requested.Add(firstDiagnosis)) && m.awaitTurn(&a.diagnosing) {
		m.call(&a.diagnosing, ReadAttachment{v.ID}, func(r Result) { m.handleDiagnosis(v, r) })
	}
	w := wait{to: "be attached", detail: a.diagnosis, quiet: longWait}
	if a.exhaustedAt != 0 && m.awaitTime(a.exhaustedAt.Add(limitPatience)) {
		w.reason, w.quiet = lifecycle.ReasonAttachmentLimit, 0
	}
	return w
}

func (m *Machine) handleDiagnosis(v *volume, r Result) {
	a := &v.attachment
	a.diagnosing.retryAt = m.now.Mono.Add(diagnoseEvery)
	if r.Outcome != Succeeded {
		return
	}
	a.diagnosis = attachmentProblem(r.Attachment)
	failure := r.Attachment.Status.AttachError
	// Only a driver whose limit can change has asked for its pods to be failed.
	mutable := ptr.Deref(m.policy(v).NodeAllocatableUpdatePeriodSeconds, 0) > 0
	switch {
	case !mutable || failure == nil || ptr.Deref(failure.ErrorCode, 0) != resourceExhausted:
		a.exhaustedAt = 0
	case a.exhaustedAt == 0:
		a.exhaustedAt = m.now.Mono
		m.emit(LimitReached{v.Driver})
	}
}
