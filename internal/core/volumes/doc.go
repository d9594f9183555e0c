// Package volumes is the state machine of the volumes that a driver puts in place: CSI volumes,
// and the kinds whose drivers are built in. There is one for the node, because pods share such
// volumes and leave them behind. Like package lifecycle, it has no goroutine, clock or I/O.
//
// # Using a Machine
//
// The caller (package storage) passes the time and one [Input] to [Machine.Step], begins the
// [Effect]s, and queues the [Result] of each [Call] as another input. At [Machine.Wake] it sends
// a [Tick]. Nothing happens before [Found], which says what an earlier agent left on disk.
//
// # Terms
//
// The words are CSI's. The control plane attaches a volume to the node. A driver stages it once,
// and publishes it once for each pod. A staging and a publication are both a mount here, though
// a driver need not mount anything. To undo is to unpublish or unstage.
//
// # From Want to ready
//
//  1. If the volume needs attaching, it joins the Node's volumesInUse ([InUse]). The machine waits
//     until that is written, and then for volumesAttached. In that order the two lists are a lock
//     against the controller that detaches (attach.go).
//  2. It waits for its driver, and for any pod that excludes it (setup.go).
//  3. [Stage], then [Publish]. A driver has one call at a time for each volume.
//  4. [GiveToGroup] applies the fsGroup, and a claim that has grown is expanded (expand.go).
//
// From then on the volume is measured, published again if its driver asks for that, and expanded
// when its claim grows. A failure of any of those changes nothing for the pod.
//
// # From Release to gone
//
// [Unpublish] follows the pod's [Release], and [Unstage] the volume's last publication (undo.go).
// The volume then leaves volumesInUse. Undoing needs the driver and what is on disk, but no
// object of the API server and no set-up before it.
//
// # The states of a mount
//
//	        set-up is issued            it succeeds
//	down ─────────────────────▶ maybeUp ───────────▶ up
//	 ▲                           ▲   │                │
//	 │          set-up is issued │   │ undo is issued │
//	 │ it succeeds               │   ▼                │
//	 └───────────────────────── maybeDown ◀───────────┘
//
// Only up can be used, and only down is forgotten. A first set-up that the driver refuses goes back
// to down. Whatever is found on disk is one of the two states in between, so nothing counts as
// ready after a restart or a reboot until the driver has said so again.
//
// An undo that got no answer may still be running, and would take away what a later set-up makes.
// So it is repeated until the driver has ended it, before any set-up.
//
// # Tests
//
// Each file in testdata is a transcript of inputs and their effects. TestSchedules runs random
// histories against a strict driver, and checks the guarantees.
package volumes
