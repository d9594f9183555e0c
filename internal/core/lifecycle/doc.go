// Package lifecycle decides everything about one pod, and does nothing.
//
// A [Pod] holds all that is known of a pod. [Pod.Step] folds one [Input] into it
// and returns the [Effect]s that are now owed. The caller carries them out and
// feeds each result back as another input. There is no goroutine, clock, lock or
// I/O here, so the same inputs always give the same effects.
//
// Each step has two halves. The first records facts, which only move forward, so
// stale news changes nothing. The second ignores the input and plans from the
// facts alone: it names every call that is wanted now. A wanted call that is not
// in flight is issued, and one in flight that is no longer wanted is cancelled.
// No input can therefore be the only chance to do a piece of work.
//
//	Looking ─▶ Active ─▶ Stopping ─▶ Ended ─▶ Removing ─▶ Removed ─▶ Forgotten
package lifecycle
