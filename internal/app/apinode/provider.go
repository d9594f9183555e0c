package apinode

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/kube/podwatch"
)

// connectProvider shows the pod watch to a provider.
func (n *Node) connectProvider(provider podwatch.Observer, watch *podwatch.Source) {
	// A provider's pods go through no admission, so they need not wait for the Node.
	noWait := make(chan struct{})
	close(noWait)
	watch.Observer, watch.NodeRead = provider, noWait
	n.runPods = func(ctx context.Context) error { return watch.Run(ctx, noSink{}) }
}

// noSink discards what the pod watch would give an agent. A provider needs every version
// of a pod, which only the observer is shown.
type noSink struct{}

func (noSink) Replace([]*v1.Pod) {}
func (noSink) Put(*v1.Pod)       {}
func (noSink) Gone(types.UID)    {}
func (noSink) Known() []*v1.Pod  { return nil }
