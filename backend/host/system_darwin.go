package host

import "golang.org/x/sys/unix"

// isWritableMemory is false, since macOS gives a user no tmpfs.
func isWritableMemory(string) bool { return false }
