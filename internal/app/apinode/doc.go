// Package apinode wires a node's API side: the Node object and its lease, the pod watch,
// the status publisher, the events, and the objects that pods read.
//
// A cluster node, a library node and a provider's node all come from [New], and pass in
// only what differs between them. [Virtual] has what the last two share besides.
package apinode
