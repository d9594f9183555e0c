package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// PrepareHostPath checks that a hostPath is of the type that it names, and
// creates it if the type says so.
func PrepareHostPath(source *v1.HostPathVolumeSource) error { return checkHostPath(source, true) }

// CheckHostPath is [PrepareHostPath], but takes a path that would be created for present.
func CheckHostPath(source *v1.HostPathVolumeSource) error { return checkHostPath(source, false) }

func checkHostPath(source *v1.HostPathVolumeSource, mayCreate bool) error {
	path := source.Path
	if !filepath.IsAbs(path) || !staysBelow(strings.TrimLeft(path, "/")) {
		return backend.Errorf(backend.ErrPermanent, "hostPath %q must be an absolute path without \"..\"", path)
	}
	if source.Type == nil || *source.Type == v1.HostPathUnset {
		return nil
	}
	var (
		want   fs.FileMode
		noun   string
		create func() error
	)
	switch *source.Type {
	case v1.HostPathDirectoryOrCreate:
		create = func() error { return os.MkdirAll(path, 0o755) }
		fallthrough
	case v1.HostPathDirectory:
		want, noun = fs.ModeDir, "directory"
	case v1.HostPathFileOrCreate:
		create = func() error { return touch(path, 0o644) }
		fallthrough
	case v1.HostPathFile:
		noun = "file"
	case v1.HostPathSocket:
		want, noun = fs.ModeSocket, "socket file"
	case v1.HostPathCharDev:
		want, noun = fs.ModeDevice|fs.ModeCharDevice, "character device"
	case v1.HostPathBlockDev:
		want, noun = fs.ModeDevice, "block device"
	default:
		return backend.Errorf(backend.ErrPermanent, "hostPath type %q is not known", *source.Type)
	}

	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && create != nil:
		if !mayCreate {
			return nil
		}
		return create()
	case err != nil:
		return fmt.Errorf("hostPath type check failed: %s is not a %s: %w", path, noun, errors.Unwrap(err))
	case info.Mode().Type() != want:
		return fmt.Errorf("hostPath type check failed: %s is not a %s", path, noun)
	}
	return nil
}

// touch creates a file if there is none.
func touch(path string, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	return file.Close()
}
