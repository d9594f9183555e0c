// Package manifest reads Kubernetes manifests as people save them, and stands in
// for the API server: it applies the defaults, and rejects what the server would
// reject, with the file, line, field and cause of every error.
//
// It does no I/O, and may import only base.
package manifest
