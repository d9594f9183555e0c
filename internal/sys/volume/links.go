package volume

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
)

// nextEntry is where an entry is made ready before it takes a link's place.
const nextEntry = "..entry_tmp"

// MakeMountPoint makes a directory or an empty file within the volume at dir, if
// nothing has that name. A runtime cannot, once it has mounted the volume
// read-only.
//
// A mount point within a version would go with that version, and the mount with
// it. So each link that [WriteFiles] made on the way to name becomes a real entry.
// A real directory shows the volume's files below it through links of its own.
func MakeMountPoint(dir, name string, isDir bool) error {
	root, unlock, err := lockVolume(dir)
	if err != nil {
		return err
	}
	defer unlock()
	version, _ := root.Readlink(dataLink) // A snapshot has none, and no links.
	l := linker{root: root, version: version}
	var reached string
	for element := range strings.SplitSeq(name, "/") {
		reached = path.Join(reached, element)
		if err := l.makeReal(reached, isDir || reached != name); err != nil {
			return err
		}
	}
	return nil
}

// linker keeps the visible names of a volume in step with a version.
type linker struct {
	root              *os.Root
	version, previous string
}

// targetOf returns what the link with this name must hold.
func targetOf(name string) string {
	return strings.Repeat("../", strings.Count(name, "/")) + dataLink + "/" + name
}

func (l linker) isLink(name string) bool {
	target, err := l.root.Readlink(name)
	return err == nil && target == targetOf(name)
}

// link makes the real directory at show what the version has under dir.
func (l linker) link(dir, at string) error {
	wanted, err := fs.ReadDir(l.root.FS(), path.Join(l.version, dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return err
	}
	visible := make(map[string]bool, len(wanted))
	for _, entry := range wanted {
		visible[entry.Name()] = true
		err := l.root.Symlink(targetOf(path.Join(dir, entry.Name())), path.Join(at, entry.Name()))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	present, err := fs.ReadDir(l.root.FS(), at)
	if err != nil {
		return err
	}
	for _, entry := range present {
		name := path.Join(at, entry.Name())
		switch {
		case entry.Type() == fs.ModeSymlink:
			if !visible[entry.Name()] && l.isLink(name) {
				err = l.root.Remove(name)
			}
		case !strings.HasPrefix(name, ".."):
			err = l.updateMountPoint(name, entry.IsDir())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// updateMountPoint keeps a real entry current, for the containers that mount nothing on it.
func (l linker) updateMountPoint(name string, isDir bool) error {
	// With bidirectional propagation the container's mount shows here too.
	if mounted, err := mountinfo.Mounted(path.Join(l.root.Name(), name)); mounted || err != nil {
		return err
	}
	switch {
	case isDir:
		return l.link(name, name)
	case l.hasFile(l.version, name):
		return l.copyInPlace(name, name)
	case l.hasFile(l.previous, name):
		return l.root.WriteFile(name, nil, 0o644)
	}
	return nil
}

func (l linker) hasFile(version, name string) bool {
	info, err := l.root.Lstat(path.Join(version, name))
	return version != "" && err == nil && info.Mode().IsRegular()
}

// copyInPlace gives the file at the content, mode and owner of the version's file
// name. A mount point cannot be replaced without losing its mount.
func (l linker) copyInPlace(name, at string) error {
	info, err := l.root.Lstat(path.Join(l.version, name))
	if err != nil {
		return err
	}
	data, err := l.root.ReadFile(path.Join(l.version, name))
	if err != nil {
		return err
	}
	out, err := l.root.OpenFile(at, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	err = copyAccess(out, info)
	if current, _ := l.root.ReadFile(at); err == nil && !bytes.Equal(current, data) {
		_, err = out.Write(data)
		err = errors.Join(err, out.Truncate(int64(len(data))))
	}
	return errors.Join(err, out.Close())
}

func copyAccess(to *os.File, from fs.FileInfo) error {
	if err := to.Chown(int(statOf(from).Uid), int(statOf(from).Gid)); err != nil {
		return err
	}
	return to.Chmod(from.Mode())
}

// makeReal makes name a directory or a file, unless it is one.
func (l linker) makeReal(name string, isDir bool) error {
	if l.isLink(name) {
		return l.replaceLink(name, isDir)
	}
	if _, err := l.root.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if isDir {
		return makeDirs(l.root, name, nil)
	}
	return l.root.WriteFile(name, nil, 0o644)
}

// replaceLink does it in one step, since other containers may be reading through the link.
func (l linker) replaceLink(name string, isDir bool) (err error) {
	if err := l.root.RemoveAll(nextEntry); err != nil {
		return err
	}
	switch {
	case isDir:
		if err = makeDirs(l.root, nextEntry, nil); err == nil {
			err = l.link(name, nextEntry)
		}
	case l.hasFile(l.version, name):
		err = l.copyInPlace(name, nextEntry)
	default:
		err = l.root.WriteFile(nextEntry, nil, 0o644)
	}
	if err != nil {
		return err
	}
	if err := exchange(l.root, nextEntry, name); err == nil {
		return l.root.Remove(nextEntry)
	}
	// Some file systems cannot exchange.
	if err := l.root.Remove(name); err != nil {
		return err
	}
	return l.root.Rename(nextEntry, name)
}
