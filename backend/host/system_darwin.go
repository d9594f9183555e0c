package host

// isWritableMemory is false, since macOS gives a user no tmpfs.
func isWritableMemory(string) bool { return false }
