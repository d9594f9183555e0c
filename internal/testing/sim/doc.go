// Package sim checks keelet's guarantees by simulation.
//
// A seed gives a [Schedule]: a few pods, a script of what users and faults do to
// them, and the rates at which calls and events go wrong. [Schedule.Run] plays it
// on one goroutine and a virtual clock, through the real lifecycle, ledger and
// statussync machines, against a model runtime and a model API server. The models
// know the truth, and each [Check] compares the agent with that, never with the
// agent's own opinion.
//
// Every fifth seed adds a device plugin, exclusive CPUs, their checkpoint and claims.
//
// A run has four periods:
//
//	faulty      the script plays and calls go wrong; safety is checked at every step
//	settling    all faults have ended, and every pod must converge
//	quiet       nothing may be written or called, but probes
//	restarting  the agent is killed and started, and nothing may change
//
// The script is a list of operations, each of which a user or a fault performs on a pod
// or on the node. Random faults strike single calls, events and requests. Each fault
// excuses, for a bounded time, the delays that it can cause. A promise, such as "this
// container restarts in 10 s", is checked only if no such excuse overlaps it.
//
// Only tests import this package. docs/develop/testing.md lists the checks.
package sim
