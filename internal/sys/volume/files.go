// Package volume puts pods' volumes on disk, and takes them away again.
//
// A volume's content is not to be trusted: no symbolic link in it leads a
// write, a sub-path or a removal outside it. [WriteFiles], [SubPath],
// [RemoveAll] and the other functions on plain directories are portable and need
// no privilege. Those that mount work on Linux only.
package volume

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/keelet/keelet/backend"
)

// Programs watch for these names, so they are the kubelet's.
const (
	dataLink     = "..data"
	nextDataLink = "..data_tmp"
)

// WriteFiles makes files the whole content of the existing directory dir. A
// reader sees all of the old files or all of the new. If nothing differs,
// nothing is written. With an fsGroup, that group owns the files and may read
// them. A bad path fails with [backend.ErrPermanent] and changes nothing.
//
// Each version lies in a directory of its own, to which the link ..data points.
// Each top-level name is a link through ..data, unless [MakeMountPoint] needed it.
// Earlier versions are removed, except those that keep names.
func WriteFiles(dir string, files []backend.File, fsGroup *int64, keep ...string) error {
	wanted, err := indexFiles(files, fsGroup)
	if err != nil {
		return err
	}
	root, unlock, err := lockVolume(dir)
	if err != nil {
		return err
	}
	defer unlock()

	previous, err := root.Readlink(dataLink)
	version := previous
	if err != nil || !holds(root, version, wanted) {
		version = fmt.Sprintf("..%s.%d", time.Now().UTC().Format("2006_01_02_15_04_05"), rand.Uint32())
		if err := publish(root, version, wanted, fsGroup); err != nil {
			return errors.Join(fmt.Errorf("writing to %s: %w", dir, err), RemoveAll(path.Join(dir, version)))
		}
	}
	if err := (linker{root, version, previous}).link(".", "."); err != nil {
		return err
	}
	return removeOtherVersions(root, append([]string{version, dataLink}, keep...))
}

// lockVolume opens a volume, and keeps others from changing its files until unlock.
func lockVolume(dir string) (root *os.Root, unlock func(), err error) {
	if root, err = os.OpenRoot(dir); err != nil {
		return nil, nil, err
	}
	lock, err := root.Open(".")
	if err != nil {
		return nil, nil, errors.Join(err, root.Close())
	}
	unlock = func() { _, _ = lock.Close(), root.Close() } // Nothing was written through either.
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		unlock()
		return nil, nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
	}
	return root, unlock, nil
}

// indexFiles keys files by their clean paths. Of two with one path, the later wins.
func indexFiles(files []backend.File, fsGroup *int64) (map[string]backend.File, error) {
	index := make(map[string]backend.File, len(files))
	for _, file := range files {
		name := path.Clean(file.Path)
		if !staysBelow(file.Path) || name == "." || strings.HasPrefix(name, "..") {
			return nil, backend.Errorf(backend.ErrPermanent,
				"invalid file path %q: it must be relative, and must not contain or begin with \"..\"", file.Path)
		}
		file.Mode = file.Mode.Perm()
		if fsGroup != nil {
			file.Mode |= readOnlyAccess
		}
		index[name] = file
	}
	for name := range index {
		for parent := path.Dir(name); parent != "."; parent = path.Dir(parent) {
			if _, isFile := index[parent]; isFile {
				return nil, backend.Errorf(backend.ErrPermanent, "invalid file path %q: %q is a file", name, parent)
			}
		}
	}
	return index, nil
}

// holds reports whether a version has exactly the wanted files.
func holds(root *os.Root, version string, wanted map[string]backend.File) bool {
	found := 0
	err := fs.WalkDir(root.FS(), version, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, ok := wanted[strings.TrimPrefix(name, version+"/")]
		if !ok || !matches(root, name, file) {
			return fs.ErrInvalid
		}
		found++
		return nil
	})
	return err == nil && found == len(wanted)
}

func matches(root *os.Root, name string, file backend.File) bool {
	info, err := root.Lstat(name)
	if err != nil || info.Mode() != file.Mode || info.Size() != int64(len(file.Data)) {
		return false
	}
	if file.Owner != nil && int64(statOf(info).Uid) != *file.Owner {
		return false
	}
	data, err := root.ReadFile(name)
	return err == nil && bytes.Equal(data, file.Data)
}

// publish writes a new version and points ..data at it.
func publish(root *os.Root, version string, files map[string]backend.File, fsGroup *int64) error {
	if err := makeDirs(root, version, fsGroup); err != nil {
		return err
	}
	for name, file := range files {
		if parent := path.Dir(name); parent != "." {
			if err := makeDirs(root, path.Join(version, parent), fsGroup); err != nil {
				return err
			}
		}
		if err := writeFile(root, path.Join(version, name), file, fsGroup); err != nil {
			return err
		}
	}
	if err := root.RemoveAll(nextDataLink); err != nil {
		return err
	}
	if err := root.Symlink(version, nextDataLink); err != nil {
		return err
	}
	return root.Rename(nextDataLink, dataLink)
}

// makeDirs creates a directory and its parents, open to all whatever the umask.
func makeDirs(root *os.Root, name string, fsGroup *int64) error {
	mode := fs.FileMode(0o755)
	err := root.Mkdir(name, mode)
	if parent := path.Dir(name); parent != "." && errors.Is(err, fs.ErrNotExist) {
		if err = makeDirs(root, parent, fsGroup); err == nil {
			err = root.Mkdir(name, mode)
		}
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		return nil
	case err != nil:
		return err
	}
	if fsGroup != nil {
		mode |= fs.ModeSetgid
		if err := root.Lchown(name, -1, int(*fsGroup)); err != nil {
			return err
		}
	}
	return root.Chmod(name, mode)
}

func writeFile(root *os.Root, name string, file backend.File, fsGroup *int64) error {
	out, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = out.Write(file.Data)
	if err == nil && (file.Owner != nil || fsGroup != nil) {
		err = out.Chown(idOrKeep(file.Owner), idOrKeep(fsGroup))
	}
	if err == nil {
		err = out.Chmod(file.Mode)
	}
	return errors.Join(err, out.Close())
}

func idOrKeep(id *int64) int {
	if id == nil {
		return -1
	}
	return int(*id)
}

// removeOtherVersions removes what earlier writes left, also one that was cut short.
func removeOtherVersions(root *os.Root, keep []string) error {
	entries, err := fs.ReadDir(root.FS(), ".")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, "..") && !slices.Contains(keep, name) {
			if err := RemoveAll(path.Join(root.Name(), name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func statOf(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }
