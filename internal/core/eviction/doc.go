// Package eviction keeps the node from running out of memory, disk or process IDs. It
// decides which pressure conditions the node has, which pod is evicted, and which unused
// images are removed. Its signals, ranking and messages are the kubelet's.
//
// The package is pure. Each method of [Manager] takes one input and returns the [Action]s
// that follow from it. Package ledger owns the manager, tells it which pods exist, and
// routes its actions to a pod or to the agent.
//
// # From a tick to an eviction
//
//  1. [Manager.Tick] asks for the stats of the node alone, which are cheap.
//  2. [Manager.Measured] compares them with each [Threshold]. One that is crossed sets a
//     pressure condition. It is met at once if it is hard, and after its grace period if it
//     is soft. It stays met until its MinReclaim has been recovered too.
//  3. If a threshold of the disk is met, garbage goes first: every pod is asked to remove
//     its exited containers, and then all unused images are removed. The node is measured
//     again after each of those steps.
//  4. While a threshold is still met, the manager asks for the stats of every pod, ranks the
//     pods, and evicts the first. Critical pods are never evicted.
//  5. No other pod is evicted until that victim has stopped ([Manager.PodStopped]), or has
//     overrun its grace period by 30 s. Stats that were requested before it stopped are
//     discarded, and the manager goes back to step 1.
//
// # Other work of a tick
//
// A pod that has a limit on ephemeral storage or on an emptyDir is measured at each tick,
// and is evicted if it is over that limit, whatever the node has left.
//
// Images are listed every five minutes. Unused ones are removed when they are too old, or,
// least recently used first, when the image filesystem is too full. That is in this package
// because it shares the node's stats and step 3 with eviction.
package eviction
