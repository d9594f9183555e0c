// Package core groups the pure state machines, which make every decision: what a pod
// does next, which pods the node admits or evicts, and what the API server is told.
//
// A package here has no goroutine, lock, clock, chance or I/O. Time and results are
// inputs, and the same inputs give the same effects, so transcripts and the simulator can
// drive it. It may import base, manifest and the backend contract.
package core
