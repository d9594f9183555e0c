package host

import "golang.org/x/sys/unix"

func bootID() (string, error) { return unix.Sysctl("kern.bootsessionuuid") }

// isWritableMemory is false, since macOS gives a user no tmpfs.
func isWritableMemory(string) bool { return false }
