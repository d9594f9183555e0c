package backend

import "context"

// MemoryWatcher is optional. It lets a node evict pods between two of its regular
// measurements (kernelMemcgNotification).
type MemoryWatcher interface {
	// AwaitMemoryGrowth returns nil as soon as the memory in use may have grown by the
	// headroom of the node or of all pods together. It fails if the context ends first.
	AwaitMemoryGrowth(ctx context.Context, headroom MemoryHeadroom) error
}

// MemoryHeadroom is in bytes. Zero means that no growth is of interest.
type MemoryHeadroom struct{ Node, AllPods uint64 }

// OOMWatcher is optional. It reports when the machine itself runs out of memory.
type OOMWatcher interface {
	// WatchSystemOOMs calls killed for each process that the kernel kills for that
	// reason, until the context ends or it fails. The callback does not block.
	WatchSystemOOMs(ctx context.Context, killed func(process string, pid int)) error
}
