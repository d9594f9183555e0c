//go:build !linux

package images

func (*Store) mountOverlay(string, []string, MountOptions) error { return canWrite() }

func detach(string) error { return canWrite() }
