package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// CheckSubPath fails with [backend.ErrPermanent] if sub is absolute or has a ".." in it.
func CheckSubPath(sub string) error {
	if !staysBelow(sub) {
		return backend.Errorf(backend.ErrPermanent, "subPath %q must be a relative path without \"..\"", sub)
	}
	return nil
}

func staysBelow(path string) bool {
	return !filepath.IsAbs(path) && !slices.Contains(strings.Split(path, "/"), "..") && !strings.ContainsRune(path, 0)
}

// CheckSubPathExists fails if a container's mount names a missing part of a volume that must not be written.
func CheckSubPathExists(spec backend.ContainerSpec, mount v1.VolumeMount, dir string) error {
	if mount.SubPath == "" || !spec.External[mount.Name].Unwritable {
		return nil
	}
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	if _, err := resolve(dir, mount.SubPath); err != nil {
		return fmt.Errorf("subPath %q is not in the volume, which is read-only", mount.SubPath)
	}
	return nil
}

// SubPath returns the path of sub within the volume at dir, free of links. If
// it is missing it is made, as a directory with the volume's mode. It fails if a
// link leads out of the volume.
//
// Whoever can write to the volume can make the answer untrue afterwards. For
// isolated containers use [BindSubPath].
func SubPath(dir, sub string) (string, error) {
	root, name, err := openSubPath(dir, sub)
	if err != nil {
		return "", err
	}
	defer root.Close()
	return filepath.Join(root.Name(), name), nil
}

// openSubPath returns the volume, and the name that sub resolves to within it.
func openSubPath(dir, sub string) (*os.Root, string, error) {
	if err := CheckSubPath(sub); err != nil {
		return nil, "", err
	}
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, "", err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, "", err
	}
	name, err := resolveOrMake(root, filepath.Clean(sub))
	if err != nil {
		return nil, "", errors.Join(fmt.Errorf("subPath %q: %w", sub, err), root.Close())
	}
	return root, name, nil
}

// resolveOrMake resolves links by path, because an absolute link that stays in
// the volume is allowed. It acts only through root, so a link swapped in
// meanwhile still cannot lead outside.
func resolveOrMake(root *os.Root, sub string) (string, error) {
	if name, err := resolve(root.Name(), sub); err == nil || sub == "." {
		return name, err
	}
	parent, err := resolveOrMake(root, filepath.Dir(sub))
	if err != nil {
		return "", err
	}
	volume, err := root.Stat(".")
	if err != nil {
		return "", err
	}
	name := filepath.Join(parent, filepath.Base(sub))
	switch err := root.Mkdir(name, volume.Mode().Perm()); {
	case errors.Is(err, fs.ErrExist): // Another container's doing, or a link that cannot be followed.
		return resolve(root.Name(), name)
	case err != nil:
		return "", err
	}
	made, err := root.OpenFile(name, openDirFlags, 0)
	if err != nil {
		return "", err
	}
	defer made.Close()
	return name, made.Chmod(volume.Mode())
}

// errBadLink is the one answer for every link that cannot be followed. A pod makes
// the links, so a precise cause would tell it which paths the host has.
var errBadLink = errors.New("a symbolic link does not lead to anything within the volume")

func resolve(dir, sub string) (string, error) {
	path, err := filepath.EvalSymlinks(filepath.Join(dir, sub))
	if err != nil {
		return "", errBadLink
	}
	name, err := filepath.Rel(dir, path)
	if err != nil || !filepath.IsLocal(name) {
		return "", errBadLink
	}
	return name, nil
}
