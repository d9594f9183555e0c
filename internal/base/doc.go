// Package base groups the small helpers that any other package may use: questions about
// a pod's spec, quantities, waits and retries, terminal text, tunnels and version numbers.
//
// A package belongs here if it knows nothing of how keelet works. It may import only
// other packages of this group.
package base
