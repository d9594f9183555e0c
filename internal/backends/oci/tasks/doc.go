//go:build linux

// Package tasks runs containers' processes under a supervisor, so that killing or upgrading
// the agent changes nothing for them.
//
// A supervisor is a second run of the agent's binary. It calls the OCI runtime, is the parent of
// the containers' first processes, writes their logs and records their exits. One serves all the
// containers that one run of the agent has started, because each Go process costs megabytes and
// milliseconds. It ends once that agent and those containers have.
//
// Containers outlive a supervisor that is killed. Their output goes to FIFOs that they hold open
// for reading too, so a write waits and does not fail, and the next supervisor takes them over.
//
// [Main] is the supervisor's side. The agent's is a [Launcher], and a [Process] for each
// container. A supervisor may be of an older release than the agent, so the files in a bundle and
// the requests on its socket can be added to, but not changed.
package tasks
