package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Snapshot puts at target, which must not exist, the part sub of a volume that
// [WriteFiles] fills, as it is now. In Kubernetes a sub-path does not follow
// updates, and an update removes the files that a mount or a link would lead to.
//
// Files are linked where that is possible, and else copied. A part that the volume
// lacks becomes an empty directory.
func Snapshot(dir, sub, target string) error {
	if err := CheckSubPath(sub); err != nil {
		return err
	}
	root, unlock, err := lockVolume(dir)
	if err != nil {
		return err
	}
	defer unlock()
	version, err := root.Readlink(dataLink)
	if err != nil {
		return err
	}
	if first, rest, _ := strings.Cut(path.Clean(sub), "/"); first == dataLink {
		sub = rest
	}
	source := path.Join(version, sub)
	if _, err := root.Lstat(source); errors.Is(err, fs.ErrNotExist) {
		return copyEntry(root, ".", target)
	}
	err = fs.WalkDir(root.FS(), source, func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return copyEntry(root, name, target+strings.TrimPrefix(name, source))
	})
	if err != nil {
		return fmt.Errorf("subPath %q: %w", sub, err)
	}
	return nil
}

// MountedVersions returns the versions that the mounts below dir show a part of. A
// kubelet mounts a sub-path from the volume itself, and not from a snapshot.
func MountedVersions(dir string) (versions []string, _ error) {
	dir, err := filepath.EvalSymlinks(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	for _, m := range mounts {
		for element := range strings.SplitSeq(m.Root, "/") {
			if strings.HasPrefix(element, "..") {
				versions = append(versions, element)
			}
		}
	}
	return versions, err
}

// copyEntry copies a file, or a directory without what it holds.
func copyEntry(root *os.Root, name, to string) error {
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.Mkdir(to, 0o700)
	} else if err = os.Link(path.Join(root.Name(), name), to); err == nil {
		return nil
	} else {
		err = copyContent(root, name, to)
	}
	if err != nil {
		return err
	}
	made, err := os.Open(to)
	if err != nil {
		return err
	}
	return errors.Join(copyAccess(made, info), made.Close())
}

func copyContent(root *os.Root, name, to string) error {
	data, err := root.ReadFile(name)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o600)
}
