// Package workloads stands in for a cluster's controllers and scheduler on one machine. Like
// package lifecycle, it has no goroutine, clock, chance or I/O.
//
// [New] turns the manifests' objects into a [Set]: a [Workload] for each that runs pods, and
// notes on what is left out. A [Controller] follows one set after another.
//
// # Using a Controller
//
// The caller (package standalone) passes inputs: [Controller.Apply] for the manifests,
// [Controller.Observe] for a pod's status, and the user's commands. After any number of them,
// and at [Output.Wake], it calls [Controller.Step]. That compares what is known with what is
// wanted, so no input is the only chance to do a piece of work. A step takes time in proportion
// to the number of pods.
//
// # One step
//
// The workloads are visited in the order of their hooks and waves (hooks.go). Each one:
//
//  1. lets go of its deleted pods that have ended;
//  2. takes up its latest manifest, unless something earlier holds that back;
//  3. creates and deletes pods, by the rules in replicas.go, rollback.go, statefulset.go, job.go or cronjob.go.
//
// There are no ReplicaSets or ControllerRevisions. Each pod knows its revision, and the pods of
// one revision are what a ReplicaSet would own.
//
// # The record
//
// The [Record] is saved before the agent hears of a pod that is created or deleted, and a
// finished pod is counted in the same write that marks it so. So after a crash no pod is made or
// counted twice. Without a record the workloads are rebuilt from their pods (restore.go).
//
// # Tests
//
// Each file in testdata is a transcript of inputs and their effects. TestSchedules runs random
// histories with crashes, and checks the bounds of rollouts, the order of pods and hooks, the
// Jobs' counts and the endpoints.
package workloads
