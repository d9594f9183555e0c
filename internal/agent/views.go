package agent

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

// FindUID returns the pod that has a UID.
func (a *Agent) FindUID(uid types.UID) (Pod, bool) {
	pods := a.read(func(id lifecycle.Identity) bool { return id.UID == uid })
	if len(pods) == 0 {
		return Pod{}, false
	}
	return pods[0], true
}

// View is a pod's spec and the agent's status of it, which may be nil. Neither is ever
// modified, so a pod has not changed while its view is equal.
type View struct {
	Spec   *v1.Pod
	Status *v1.PodStatus
}

// Views returns the pods that a source wants. It copies nothing, so it is cheap.
func (a *Agent) Views() map[types.UID]View {
	views := map[types.UID]View{}
	for _, w := range a.allWorkers() {
		w.Read(func(p *lifecycle.Pod) {
			if p.Spec() != nil && !p.Gone {
				views[p.Identity().UID] = View{p.Spec(), p.Status()}
			}
		})
	}
	return views
}

// Listed reports whether every source has delivered its first full list.
func (a *Agent) Listed() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.ledger.SourcesListed()
}
