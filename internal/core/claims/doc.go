// Package claims is the state machine of the node's ResourceClaims and their DRA drivers. There is
// one for the node, because pods share claims and leave them behind. Like package lifecycle, it
// has no goroutine, clock or I/O.
//
// # Using a Machine
//
// The caller (package dra) passes the time and one [Input] to [Machine.Step], begins the
// [Effect]s, and queues the [Result] of each [Call] as another input. At [Machine.Wake] it sends a [Tick].
//
// # From Want to ready
//
//  1. A pod joins each of its claims. It waits while an older claim has the same name or may have one
//     of the devices, and while this one has other devices or may be in an unprepare (join.go).
//  2. The claim is saved with the pod among its holders, so that a crash cannot lose it.
//  3. Each driver prepares its part, in one call for all of the pod's claims (calls.go).
//  4. The answers are saved, since a kubelet that takes over needs them to restart a container.
//
// # From Release to gone
//
// A pod that is not a claim's last just leaves it. The last stays a holder until each driver has
// unprepared its part. That needs only what was saved, and no object of the API server.
//
// # The states of a part
//
// They are those of a mount in package volumes, except that every prepare which was issued is
// undone, even one that the driver refused. What is found on disk may or may not be prepared, and
// may be in the middle of an unprepare, so it is prepared again before any use.
//
// The machine also chooses among a driver's endpoints and deletes the ResourceSlices of a driver
// that has gone (drivers.go), and follows the health of the devices (health.go).
//
// # Tests
//
// Each file in testdata is a transcript of inputs and their effects. TestSchedules runs random
// histories against strict drivers, and checks the guarantees.
package claims
