// Package lifecycle is the state machine of one pod. It decides when to mount volumes, pull
// images, start, probe, restart and stop containers, and what the pod's status is. It does none
// of that itself: it has no goroutine, clock, lock or I/O, so the same inputs always give the
// same effects, and a simulator can replay any history from a seed.
//
// # Using a Pod
//
// A [Pod] holds all that is known of one pod. [New] makes one, and [Restore] loads one that an
// earlier agent process saved. The caller (package worker) then repeats this:
//
//  1. Pass the time and one [Input] to [Pod.Step].
//  2. Begin the [Effect]s that it returns, in order. Run each [Call] concurrently with the others,
//     and queue its [Result] as an input. Every call needs exactly one, even after a [Cancel].
//  3. Publish [Pod.Status], if [Pod.Publishable] allows it.
//  4. Wait for the next input. At the time that [Pod.Wake] gives, that is a [Tick].
//
// The caller drops the pod when it reaches [StateForgotten].
//
// # Terms
//
// Sandbox, probe, hook and phase mean what they do in Kubernetes. The other terms are:
//
//   - The source is where the spec comes from: the API server, a static pod's manifest or `keelet run`.
//   - The runtime is whatever runs the containers, behind the interface of package backend.
//   - The ledger (package ledger) is the node's state machine. It admits and evicts pods, and a pod
//     tells it with a [Notice] when its resources are free.
//   - A run is one instance of a container. Each restart is a new run, with the next attempt number.
//     Sandboxes have attempt numbers too.
//   - A call is one [Action] in progress, such as a request to the runtime or a write to disk.
//   - An inspection is an [Inspect] call, which asks the runtime about this pod alone. A relist is
//     the periodic listing of all pods, as in the kubelet's PLEG.
//   - The record ([Record]) is the part of a Pod that is saved to disk.
//   - An orphan is a pod that the runtime has, and no source or record does. It is stopped and removed.
//   - To adopt is to take over what an earlier agent process left.
//   - A pod is gone once its source no longer has it. It is deleted once it has a deletion timestamp
//     or is gone.
//   - A pod is ending from the decision to terminate it, for good. It has also ended once no process
//     is left. Its deadline is the end of its grace period.
//
// # One step
//
// [Pod.Step] first applies its input. That may change the state and emit events and notices, but
// issues no call. It then reconciles: it ignores the input, compares what is known with the spec,
// and asks for every call that is needed now. Last, it rebuilds the status and saves the record,
// if they have changed.
//
// A call that is asked for is issued, unless it is in flight or has just failed. A call in flight
// that is no longer asked for is cancelled, but one that makes or removes something first gets its
// [CancelDelay] to finish. A [Stop] is also cancelled, and repeated, 10 s after its deadline.
//
// So there is no queue of work, and no code for "on deletion, cancel the pull": a deleted pod stops
// asking for the pull. A failed call is repeated because the next steps still ask for it, after a
// back-off that begins at 250 ms and doubles, for most calls up to 10 s.
//
// Nothing here blocks. The names of functions say how they wait:
//
//   - ensureCall asks for a call, in this step only.
//   - awaitX reports whether a wait is over. If it is not, its caller returns, and a timer that
//     awaitX sets, or an input that is expected, brings another step.
//   - requestX notes a decision, which another part of the step carries out.
//   - handleX applies the result of the call X, or a report from the runtime.
//
// # States
//
// Every pod begins in [StateInspecting], whether it is new or was left by an earlier agent.
//
//	                 ┌──── Inspecting
//	                 │         │      the first inspection has succeeded
//	                 │         ▼
//	                 │       Active
//	                 │         │      it is deleted, rejected or evicted, or has finished or failed
//	                 │         ▼
//	already ending   ├───▶  Stopping
//	                 │         │      no process is left, and no call in flight could start one
//	                 │         ▼
//	already ended    └───▶   Ended
//	                           │      it is deleted and, if the API server has it, is terminal there
//	                           ▼
//	                 ┌───▶  Removing
//	a late sandbox   │         │      its sandboxes, containers, volumes and files are removed
//	or container     │         ▼
//	                 └────  Removed
//	                           │      it is gone, and its record is erased
//	                           ▼
//	                       Forgotten
//
// A pod goes back from Removed if a call that had timed out makes a sandbox or a container after
// all. Any transition that is not shown panics.
//
// # From a spec to Ready
//
//  1. [Spec] gives the pod its containers, and the pod issues its first inspection. The result
//     makes it Active (adopt.go). [Admitted] then lets it start (admission.go).
//  2. It mounts its volumes (volumes.go), runs its sandbox (sandbox.go) and gets its first images
//     (image.go), all at once. An image volume is found or pulled first, like a container's image.
//     The sandbox waits until the devices of its [Granted] are allocated (grant.go), and its
//     ResourceClaims are prepared (claims.go).
//  3. Each container goes through [FindImage], [PullImage] if its policy says so, [Create] and [Start].
//     Init containers and sidecars go one by one, and then the regular containers (start.go).
//  4. A running container runs its postStart hook (hooks.go), then its startup probe, and then its
//     liveness and readiness probes (probes.go).
//  5. The pod is Ready when its regular containers and sidecars are, and its readiness gates are
//     true (conditions.go).
//
// When a container exits, its restart policy says whether it gets another run, and after what
// back-off (restart.go). If no regular container does, the pod ends. Until it has ended,
// [VolumeStale] and [HostsStale] make it bring its files up to date (refresh.go).
//
// # From a deletion to Forgotten
//
//  1. A [Spec] with a deletion timestamp, or [Gone], makes an Active pod Stopping and sets its
//     deadline, which can later only move earlier (ending.go).
//  2. For each container it saves the deadline, runs the preStop hook and issues [Stop], which signals
//     the container and kills it at the deadline, or 2 s after the signal if that is later. Sidecars
//     go last, in reverse order (stop.go).
//  3. It stops the sandbox (sandbox.go) and releases its ResourceClaims. It is then Ended, and its
//     phase is terminal (teardown.go).
//  4. It releases its volumes. [Pod.Deletable] is then true, and package statussync writes the
//     terminal status and deletes the pod from the API server.
//  5. Once the API server has that status, the pod removes its sandbox, containers and files.
//  6. After [Gone] it erases its record, and is Forgotten.
//
// A pod that finishes or is evicted stops in the same way, and stays Ended until it is deleted.
//
// # What is believed of the runtime
//
// Events and relists can be late, repeated or lost, and a call that timed out can still take effect.
// These rules keep that from starting a container twice, or giving up one that runs (inspect.go,
// observe.go):
//
//   - A run's [Stage] only moves forward: created, starting, running, ended. The one exception
//     is in adoptTrace, when a log shows that a run which was taken never to have started did start.
//   - The result of a call counts like any other report, so a start waits for no event or relist.
//   - An event can only move forward a run whose ID is known. Any other event, and a relist that
//     differs from what is known, only makes the pod issue an inspection.
//   - Only an inspection proves that a run is absent, and only if it was issued after the run was
//     known. Call IDs give that order.
//   - A run's name and attempt are chosen before it is created, so a call is safe to repeat.
//   - A run that may be alive is not replaced, and keeps the pod from a terminal phase.
//
// # Restarts of the agent
//
// Containers go on running when the agent exits or crashes. The next agent process merges the record
// with the first inspection and the API server's status (adopt.go). Most changes are saved within
// half a second, and nothing waits for them. These wait for the write (save.go):
//
//   - The start of a container that must not run twice, or that repeats an interrupted start.
//   - The first hook or signal of a stop, so that its deadline is not reset.
//   - A status that a later agent could otherwise contradict, such as one with a new exit.
//   - The new runs of a restart of all containers.
//   - The removal of a container whose start was interrupted, or whose disk space is reclaimed.
//   - A sandbox or container that needs a new grant or prepared claims, and the release of those claims.
//
// Only the first waits for as long as it takes. The others go on if the write fails or takes
// more than a second, so that a broken disk cannot keep a pod from stopping. While writes fail,
// no new start is decided for any container.
//
// # Tests
//
// Each file in testdata is a transcript of inputs and their effects, and pod-job.txt is a good one
// to read first. Package sim runs random histories with faults, and checks keelet's guarantees.
package lifecycle
