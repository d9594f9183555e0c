package cli

import "golang.org/x/sys/unix"

// memoryFile returns a descriptor that survives an exec.
func memoryFile() (int, error) { return unix.MemfdCreate("manifests", 0) }
