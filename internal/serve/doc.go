// Package serve groups what the agent serves to others: the kubelet's HTTPS API, the local
// socket of the command line, the Pods API, the node's logs and profiles.
//
// A package here reads the agent's views and passes calls to a backend; it changes no pod
// by itself. It may import agent, core, manifest, base and the backend contract.
package serve
