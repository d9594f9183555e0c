package eviction

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

// collectTimeout is how long an eviction waits for pods to remove their exited containers.
const collectTimeout = 20 * time.Second

// reclaim is the progress of the garbage collection that comes before each eviction for
// the disk.
type reclaim struct {
	// begun is set once the pods have been asked to remove their exited containers. Their
	// answers are awaited until deadline.
	begun    bool
	deadline lifecycle.Instant
	// freed is set if they removed something that no measurement has had time to show.
	freed bool
}

// reclaimDisk takes the next step of garbage collection, and reports whether none is left.
// Containers are removed before images, since they keep their images in use.
func (m *Manager) reclaimDisk(now lifecycle.Instant, t *thresholdState, pods []Pod) (done bool) {
	r := &m.reclaim
	if !r.begun {
		*r = reclaim{begun: true, deadline: now.Add(collectTimeout)}
		m.warnThresholdMet(t)
		m.collectContainers(pods)
	}
	if m.anyPodAwaited() && now < r.deadline {
		return false
	}
	if r.freed {
		// Runtimes free a container's layer some time after its removal.
		r.freed, m.diskSettledAt = false, now.Add(diskSettleTime)
		return false
	}
	imagesWouldHelp := m.canCollectImages && t.Signal.contents(&m.node).images
	if imagesWouldHelp && m.images.purge != purged {
		m.purgeImages()
		return false
	}
	return true
}

// collectContainers asks each pod to remove its exited containers. A pod that has not
// answered the last request is stuck, and is not waited for a second time.
func (m *Manager) collectContainers(pods []Pod) {
	for _, pod := range pods {
		state := m.stateOf(pod.UID)
		if state.collecting {
			state.awaited = false
			continue
		}
		state.collecting, state.awaited = true, true
		m.emit(CollectContainers{pod.UID})
	}
}

func (m *Manager) anyPodAwaited() bool {
	for _, state := range m.pods {
		if state.awaited {
			return true
		}
	}
	return false
}

// ContainersCollected takes a pod's answer to a [CollectContainers], and whether it removed any.
func (m *Manager) ContainersCollected(uid types.UID, freed bool) []Action {
	state := m.stateOf(uid)
	wasAwaited := state.awaited
	state.collecting, state.awaited = false, false
	m.reclaim.freed = m.reclaim.freed || freed
	if wasAwaited && m.reclaim.begun && !m.anyPodAwaited() {
		m.remeasureNode()
	}
	return m.flush()
}

func (m *Manager) resetReclaim() { m.reclaim, m.images.purge = reclaim{}, noPurge }
