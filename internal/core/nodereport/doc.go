// Package nodereport decides what a backend's [backend.NodeReport] does to a Node.
//
// A report is taken apart into [Fields]: each label, annotation, resource and condition, the
// addresses, and the provider ID. An annotation on the Node lists the fields that are the
// backend's, and changes in the same write as they do. So a field that is no longer reported
// can be told from another writer's, across restarts and with no state on disk.
//
// The API server refuses a whole write for one field, and which fields it refuses depends on
// the caller's identity and the cluster's policies. So a [Tracker] finds them by trying: after
// a refusal it writes the Node without the changes, and then makes them one at a time.
package nodereport
