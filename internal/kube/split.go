package kube

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
)

// maxNodeRetry is the longest wait between tries to follow a node's own objects.
const maxNodeRetry = 2 * time.Second

// FollowPodsOf is [Resource.Follow] for the pods that are bound to a node. It sets the
// follower's Selector and MaxRetry.
func (c *Client) FollowPodsOf(ctx context.Context, node string, f Follower[*v1.Pod]) {
	if c.podsByNode != nil {
		c.podsByNode.follow(ctx, node, f)
		return
	}
	f.Selector, f.MaxRetry = fields.OneTermEqualSelector("spec.nodeName", node), maxNodeRetry
	c.Pods("").Follow(ctx, f)
}

// FollowNode is [Client.FollowPodsOf] for the Node itself.
func (c *Client) FollowNode(ctx context.Context, node string, f Follower[*v1.Node]) {
	if c.nodesByName != nil {
		c.nodesByName.follow(ctx, node, f)
		return
	}
	f.Selector, f.MaxRetry = Named(node), maxNodeRetry
	c.Nodes().Follow(ctx, f)
}

// ShareWatches has one watch of pods and one of Nodes serve all the named nodes, until
// the context ends. It must be called before any of them is followed.
func (c *Client) ShareWatches(ctx context.Context, group *sync.WaitGroup, nodes []string) {
	c.podsByNode = newSplit(nodes, func(pod *v1.Pod) string { return pod.Spec.NodeName })
	c.nodesByName = newSplit(nodes, (*v1.Node).GetName)
	group.Go(func() {
		c.podsByNode.run(ctx, c.Pods(""), fields.OneTermNotEqualSelector("spec.nodeName", ""), &ErrorLog{Log: c.log, Task: "watch pods"})
	})
	group.Go(func() {
		c.nodesByName.run(ctx, c.Nodes(), fields.Everything(), &ErrorLog{Log: c.log, Task: "watch Nodes"})
	})
}

// split divides one watch among nodes. Each is shown what a watch of its own would show, in the
// same order, except for failures, which are logged once for all.
type split[T Object] struct {
	nodeOf func(T) string

	// mu is held while a follower is called.
	mu     sync.Mutex
	listed bool
	shares map[string]*share[T]
}

// share is one node's part of a split.
type share[T Object] struct {
	// follower is nil until the node starts.
	follower *Follower[T]
	// waiting holds the objects until then.
	waiting map[types.UID]T
}

func newSplit[T Object](nodes []string, nodeOf func(T) string) *split[T] {
	s := &split[T]{nodeOf: nodeOf, shares: make(map[string]*share[T], len(nodes))}
	for _, node := range nodes {
		s.shares[node] = &share[T]{}
	}
	return s
}

func (s *split[T]) run(ctx context.Context, r Resource[T], selector fields.Selector, errorLog *ErrorLog) {
	r.Follow(ctx, Follower[T]{
		Selector: selector, MaxRetry: maxNodeRetry, Listed: errorLog.Note,
		Replace: s.replace,
		Put:     func(obj T) { s.change(obj, (*share[T]).put) },
		Delete:  func(obj T) { s.change(obj, (*share[T]).delete) },
	})
}

// follow may be called once for each node.
func (s *split[T]) follow(ctx context.Context, node string, f Follower[T]) {
	s.mu.Lock()
	own := s.shares[node]
	own.follower = &f
	if s.listed {
		own.replace(slices.SortedFunc(maps.Values(own.waiting), func(a, b T) int { return cmp.Compare(keyOf(a), keyOf(b)) }))
	}
	s.mu.Unlock()

	<-ctx.Done()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.shares, node)
}

func (s *split[T]) replace(all []T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	byNode := map[string][]T{}
	for _, obj := range all {
		byNode[s.nodeOf(obj)] = append(byNode[s.nodeOf(obj)], obj)
	}
	for node, own := range s.shares {
		own.replace(byNode[node])
	}
	s.listed = true
}

func (s *split[T]) change(obj T, apply func(*share[T], T)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if own := s.shares[s.nodeOf(obj)]; own != nil {
		apply(own, obj)
	}
}

func (s *share[T]) replace(all []T) {
	s.waiting = nil
	if s.follower != nil {
		s.follower.Replace(all)
		return
	}
	for _, obj := range all {
		s.put(obj)
	}
}

func (s *share[T]) put(obj T) {
	if s.follower != nil {
		s.follower.Put(obj)
		return
	}
	if s.waiting == nil {
		s.waiting = map[types.UID]T{}
	}
	s.waiting[obj.GetUID()] = obj
}

func (s *share[T]) delete(obj T) {
	if s.follower != nil {
		s.follower.Delete(obj)
		return
	}
	delete(s.waiting, obj.GetUID())
}
