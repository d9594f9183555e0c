package backend

import "context"

// ImageCollector is optional. It lets the agent remove the images that nothing uses.
// A library node does not use it.
type ImageCollector interface {
	ListImages(ctx context.Context) ([]StoredImage, error)
	// RemoveImage removes an image by its ID. An absent image is a success.
	RemoveImage(ctx context.Context, id string) error
}

// StoredImage is an image on the node.
type StoredImage struct {
	ID   string
	Size uint64
	// InUse is set if any container was made from it, even one that has exited or
	// is not this agent's, or if the runtime needs it for sandboxes.
	InUse bool
}
