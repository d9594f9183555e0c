// Package kube is keelet's client of the API server.
//
// It speaks protobuf through one REST client whose scheme has only the groups
// that a node uses; client-go's typed clients would link every group. It has no
// client-side rate limit unless it is given one, but slows down as soon as the server
// says that it is overloaded.
//
// It also heads the group of all that talks to the API server: the pod watch, statuses, the
// Node, events and certificates. They may import agent, core, base and the backend contract.
package kube
