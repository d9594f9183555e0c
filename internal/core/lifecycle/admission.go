package lifecycle

import v1 "k8s.io/api/core/v1"

// admit lets the pod start. If an earlier agent has published a start time, that one is
// kept, since activeDeadlineSeconds counts from it.
func (p *Pod) admit() {
	if p.Admitted {
		return
	}
	p.Admitted, p.admissionPending = true, Problem{}
	p.StartTime, p.AdmittedAt = p.now.Wall, p.now.Mono
	if start := p.spec.Status.StartTime; start != nil && p.fromAPI() {
		p.StartTime, p.AdmittedAt = start.Time, p.now.Mono.Add(-p.now.age(start.Time))
	}
	p.requestSave()
}

func (p *Pod) noteAdmissionPending(why Problem) {
	if p.Admitted || p.admissionPending == why {
		return
	}
	p.admissionPending = why
	p.statusCache.needsRebuild = true
	if why.Reason != "" {
		p.warn(nil, why.Reason, "%s", why.Message)
	}
}

// reject fails a pod that was not admitted.
func (p *Pod) reject(why Problem) {
	if p.Admitted || p.ending() {
		return
	}
	p.admissionPending = Problem{}
	p.warn(nil, why.Reason, "%s", why.Message)
	why.Message = "Pod was rejected: " + why.Message
	p.end(Ending{Cause: CauseRejected, Phase: v1.PodFailed, Problem: why}, p.gracePeriod())
}
