package files

import "os"

// IsStdin reports whether a path, or the file of an object, stands for standard input.
func IsStdin(path string) bool { return path == Stdin || path == stdinName }

// ReadStreams fills Streams, and reads no other path.
func (l *Loader) ReadStreams() {
	s := l.newScanner()
	for _, path := range l.Paths {
		if info, err := os.Stat(path); path == Stdin || err == nil && !info.IsDir() && !info.Mode().IsRegular() {
			s.scanPath(path)
		}
	}
}
