// Package ledger is the node's state machine. It decides whatever concerns more than one
// pod: which pods exist, which are admitted, who gets capacity, host ports and names, which
// are orphans, and in which order they stop when the node shuts down.
//
// The package is pure. Each method of [Ledger] takes one input and returns the [Order]s that
// follow from it, and package agent carries them out. The inputs come from:
//
//   - the sources of pods: [Ledger.Replace], [Ledger.Put] and [Ledger.Gone];
//   - the runtimes: [Ledger.Listed], [Ledger.Changed] and [Ledger.Recovered];
//   - the pods' own state machines: [Ledger.Notice];
//   - the device plugins: [Ledger.SetInventory], [Ledger.Advised] and [Ledger.Allocated];
//   - the node: [Ledger.SetNode], [Ledger.Shutdown] and [Ledger.Tick].
//
// Every input for a pod passes through the ledger, which forwards it with a [Tell]. So
// the order of arrivals is decided in one place, where the simulator can vary it.
//
// # Reservations
//
// The ledger has an entry for each pod, from its [Spawn] to its [Forget]. The entry's
// reservation says whether the pod counts against the node's resources and host ports:
//
//	            admitted            deleted or evicted           no process is left
//	requested ───────────▶ reserved ──────────────────▶ releasing ──────────────────▶ released
//	  │  │                                                  ▲                            ▲
//	  │  └──────────────── deleted ─────────────────────────┘                            │
//	  └─────────────────── rejected ─────────────────────────────────────────────────────┘
//
// Admission runs again after each input, for every pod whose reservation is still
// requested. A pod is rejected if it does not fit beside the pods that are staying. If it only
// lacks what a stopping pod is about to release, it waits. A critical pod that does not fit
// preempts others, if it could then be given its grant too. A pod that an earlier agent admitted
// is not checked for fit again.
//
// # Grants
//
// A pod's grant is its devices, exclusive CPUs and NUMA memory, which package placement chooses
// (grants.go). They are taken from the moment that they are chosen until the pod is released, however
// it was deleted. A pod waits for a plugin that is missing, and only a true shortage rejects it.
//
// A starting agent has the grants from the records and the checkpoints. That of a pod with a ready
// sandbox stands. Any other is checked against the machine and the plugins as they are now, and is
// moved if it no longer fits. If there is no room, the pod gives it up and waits. The shared CPUs
// and the health of devices follow from the grants (assignments.go).
//
// # Orphans and reused UIDs
//
// A pod that is in a runtime or has a record, but that no source names, is an orphan. It is
// stopped and removed only after its source has delivered a full list, so that an agent which
// cannot reach the API server stops nothing.
//
// A source may name a UID again while the old pod is still being removed. The new spec is kept
// as the entry's successor, and starts once the old pod has finished.
//
// # Eviction
//
// Package eviction decides about pressure, eviction and unused images. The ledger tells it
// which pods exist and turns its actions into orders.
package ledger
