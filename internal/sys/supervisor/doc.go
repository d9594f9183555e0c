// Package supervisor keeps a container's processes independent of the agent.
//
// A supervisor is a second run of the agent's binary, in a session of its own, and the parent
// of one container's processes. It writes their log, sends the stop signal, enforces the
// deadline of a stop, kills what is left when the main process ends, and records the exit.
// So killing or upgrading the agent changes nothing for the container.
//
// [Main] is the supervisor's side. The agent starts a supervisor with a [Launcher], and a
// later agent finds it again through its [Dir]. A supervisor may be of an older release than
// the agent, so the files in that directory and the requests on its socket must stay compatible.
package supervisor
