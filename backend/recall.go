package backend

import (
	"context"

	v1 "k8s.io/api/core/v1"
)

// Recaller is optional. A container keeps what it was given when a Secret changes,
// and the agent stores no Secret. So after a restart the agent asks the backend which
// values to hide in the output of probes and hooks. Without a Recaller it hides only
// what the pod's Secrets hold now.
type Recaller interface {
	// Recall returns what a container of the pod was given. It fails with
	// [ErrAbsent] if the container has gone, and with [ErrUnsupported] if the
	// backend cannot tell.
	Recall(ctx context.Context, pod *v1.Pod, key ContainerKey) (Given, error)
}

// Given is what a container holds that may be secret.
type Given struct {
	// Env is the container's environment. It may include the image's variables.
	Env []EnvVar
	// Files holds what each mount of a Secret or projected volume shows, by its index in
	// the container's volumeMounts. Paths are relative to the mount, so "." for a file.
	Files map[int][]File
}
