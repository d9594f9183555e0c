// Package source says how pods reach the agent. Its subpackages are the sources.
package source

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
)

// Source delivers pods.
type Source interface {
	Kind() podspec.Source
	// Run feeds the sink until the context ends. It retries for ever; an error
	// stops the agent.
	Run(ctx context.Context, sink Sink) error
}

// Sink takes one source's pods. No method blocks on a pod. A pod has its API
// defaults applied and its UID set, and is never modified once it is passed.
type Sink interface {
	// Replace gives the whole list: each pod that is not in it has gone. Until
	// the first call no pod of this source is removed. Passing the same pointer
	// again costs nothing.
	Replace(pods []*v1.Pod)
	// Put adds or updates one pod. Setting its deletion time and grace period
	// ends it and keeps it listed; a later, shorter grace period shortens the wait.
	// A UID that has gone is a new pod, which starts once the old one is torn down.
	Put(pod *v1.Pod)
	// Gone removes one pod. It stops within its own grace period.
	Gone(uid types.UID)
	// Known returns the pods of this source that are wanted as far as the agent
	// knows. Before the first Replace, those are the ones in its records.
	Known() []*v1.Pod
}
