package files

// IsStdin reports whether a path, or the file of an object, stands for standard input.
func IsStdin(path string) bool { return path == Stdin || path == stdinName }
