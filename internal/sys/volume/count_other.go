//go:build !linux

package volume

func statAt(dir int, name string) (fileInfo, error) { return statPortably(dir, name) }
