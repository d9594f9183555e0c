// Package app groups the wiring: it builds a cluster node, a library node, a provider's
// node, `keelet run` and the command line from the parts in the other groups.
//
// A package here chooses and connects parts, and leaves the decisions about pods to core.
// It may import every group but testing. Only cli and fleet may import a backend or the
// root package.
package app
