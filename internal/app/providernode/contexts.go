package providernode

import (
	"context"
	"sync"
	"time"
)

const (
	// lookupTimeout bounds the calls that change nothing. The others may rightly
	// take as long as a pull or a grace period.
	lookupTimeout = time.Minute
	// maxLinked bounds a [linked] list, at about 400 bytes an entry.
	maxLinked = 2048
)

// callContext is the context of one call to a provider. It can be cancelled while the
// call is in flight, but the call's return does not end it: virtual-kubelet passes its
// own context, and providers start goroutines with that and keep it in their clients.
type callContext struct {
	ctx    context.Context
	cancel context.CancelFunc
	// unlink frees what the node holds of the context, which then never ends.
	unlink func() bool
}

func newCallContext(node context.Context) callContext {
	ctx, cancel := context.WithCancel(context.WithoutCancel(node))
	return callContext{ctx, cancel, context.AfterFunc(node, cancel)}
}

// linked holds the contexts of the latest calls that have returned, which end with the
// node. Older ones are unlinked, or memory would grow with every call.
type linked struct {
	mu   sync.Mutex
	ring []func() bool
	next int
}

func (l *linked) add(unlink func() bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.ring) < maxLinked {
		l.ring = append(l.ring, unlink)
		return
	}
	l.ring[l.next]()
	l.ring[l.next], l.next = unlink, (l.next+1)%maxLinked
}

// lookUp makes a call that changes nothing, outside any pod's calls.
func (p *pods) lookUp(node context.Context, call func(context.Context) error) error {
	c := newCallContext(node)
	defer p.lookups.add(c.unlink)
	defer time.AfterFunc(lookupTimeout, c.cancel).Stop()
	return Recovered(p.log, func() error { return call(c.ctx) })
}
