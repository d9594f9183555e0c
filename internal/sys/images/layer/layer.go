// Package layer unpacks one layer of an image to a directory that overlayfs can stack.
package layer

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive"
	rootfs "github.com/containerd/continuity/fs"
	"github.com/containerd/log"
	"github.com/opencontainers/go-digest"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/images/internal/thread"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	xattrPrefix    = "SCHILY.xattr."
	userOpaque     = "user.overlay.opaque"
	// maxName is the longest path that Linux takes.
	maxName       = 4096
	maxCachedDirs = 4096
)

// Options describes a layer, and where it lies in its image.
type Options struct {
	// DiffID is the digest that the layer must have once it is decompressed.
	DiffID digest.Digest
	// Parents are the directories of the layers below, the nearest first. They need not
	// exist until AwaitParents has returned. Few layers need them, so most unpack at once.
	Parents      []string
	AwaitParents func() error
	// InUserNS makes a layer for a user namespace, whose mounts need the option userxattr.
	InUserNS bool
	Budget   *Budget
}

// Info describes an unpacked layer.
type Info struct {
	// Bytes is the size of its files and their headers.
	Bytes   int64 `json:"bytes"`
	Entries int64 `json:"entries"`
	// Reowned counts the entries that were given to root, because their user or group
	// does not exist in this user namespace.
	Reowned int64 `json:"reowned,omitzero"`
}

// Unpack makes dir and fills it from r, which it reads to the end. After an error the
// directory is partly filled.
func Unpack(ctx context.Context, dir string, r io.Reader, opts Options) (Info, error) {
	u := &unpacker{Options: opts, root: filepath.Clean(dir), dirs: map[string]bool{}, opaque: map[string]bool{}, devices: map[string]bool{}}
	var err error
	if u.uids, err = readIDs("/proc/self/uid_map"); err != nil {
		return Info{}, err
	}
	if u.gids, err = readIDs("/proc/self/gid_map"); err != nil {
		return Info{}, err
	}
	plain, err := Decompress(r)
	if err != nil {
		return Info{}, err
	}
	defer plain.Close()
	digester := opts.DiffID.Algorithm().Digester()
	u.stream = io.TeeReader(plain, digester.Hash())

	err = thread.Run(func() error {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		how := []archive.ApplyOpt{archive.WithFilter(u.admit)}
		// The lowest layer has nothing to hide, and overlayfs would list a whiteout in it as a file.
		if len(opts.Parents) > 0 {
			how = append(how, archive.WithConvertWhiteout(u.convertWhiteout), archive.WithParents(opts.Parents))
		}
		// The library would write to standard error of each attribute that a file cannot have.
		silent := logrus.NewEntry(&logrus.Logger{Level: logrus.PanicLevel})
		_, err := archive.Apply(log.WithLogger(ctx, silent), dir, u, how...)
		return err
	})
	if err != nil {
		return u.info, u.explain(err)
	}
	// A tar reader stops at the archive's end mark, but the digests cover all.
	if _, err := io.Copy(io.Discard, u); err != nil {
		return u.info, err
	}
	if got := digester.Digest(); got != opts.DiffID {
		return u.info, fmt.Errorf("its content has the digest %s, but the image's configuration says %s", got, opts.DiffID)
	}
	return u.info, u.clearInheritedOpaque(dir)
}

type unpacker struct {
	Options
	root       string
	stream     io.Reader
	uids, gids idSet
	info       Info
	// prepaid is the part of the current entry that has been counted but not yet read.
	prepaid int64
	// admitted is what had been counted with the last entry.
	admitted int64
	// dirs remembers directories that exist and have no link in their paths, each with all above it.
	dirs map[string]bool
	// inherited is set once a directory has been made from those of the layers below.
	inherited       bool
	opaque, devices map[string]bool
	last            *tar.Header
}

// Read counts what no header has announced, so that padding cannot go on for ever.
func (u *unpacker) Read(p []byte) (int, error) {
	n, err := u.stream.Read(p)
	covered := min(int64(n), u.prepaid)
	u.prepaid -= covered
	if over := u.spend(int64(n)-covered, 0); over != nil {
		return 0, over
	}
	return n, err
}

func (u *unpacker) spend(bytes, entries int64) error {
	if err := u.Budget.Spend(bytes, entries); err != nil {
		return err
	}
	u.info.Bytes += bytes
	u.info.Entries += entries
	return nil
}

// admit sees each entry before it is written.
func (u *unpacker) admit(header *tar.Header) (bool, error) {
	if len(header.Name) > maxName {
		return false, fmt.Errorf("an entry's name has %d bytes, and the limit is %d", len(header.Name), maxName)
	}
	u.last = header
	u.prepaid = max(header.Size, 0)
	name := path.Join("/", header.Name)
	header.Name = name
	// The library keeps every path in memory, and all of a directory's header.
	kept := int64(len(u.root) + len(name))
	if header.Typeflag == tar.TypeDir {
		kept += u.info.Bytes - u.admitted
	}
	if err := cmp.Or(u.Budget.spendMemory(kept), u.spend(u.prepaid, 1)); err != nil {
		return false, err
	}
	u.admitted = u.info.Bytes
	if header.Typeflag == tar.TypeXGlobalHeader || name == "/" {
		return false, nil
	}
	if header.Typeflag == tar.TypeGNUSparse { // The reader fills its holes.
		header.Typeflag = tar.TypeReg
	}
	if header.Typeflag == tar.TypeLink {
		header.Linkname = path.Join("/", header.Linkname)
	}
	if u.InUserNS && u.omitsDevice(header) {
		return false, nil
	}
	u.reown(header)
	maps.DeleteFunc(header.PAXRecords, func(key, _ string) bool {
		attribute, ok := strings.CutPrefix(key, xattrPrefix)
		return ok && !u.allowsXattr(attribute)
	})
	return true, u.prepareParent(name, header.Typeflag == tar.TypeDir)
}

// omitsDevice reports whether an entry is a device, or a hard link to one. A user namespace can make none.
func (u *unpacker) omitsDevice(header *tar.Header) bool {
	if header.Typeflag == tar.TypeChar || header.Typeflag == tar.TypeBlock || header.Typeflag == tar.TypeLink && u.devices[header.Linkname] {
		u.devices[header.Name] = true
		return true
	}
	delete(u.devices, header.Name)
	return false
}

// reown gives root what cannot have its own owner. The set-ID bit goes, or it would grant root.
func (u *unpacker) reown(header *tar.Header) {
	user, group := u.uids.has(header.Uid), u.gids.has(header.Gid)
	if !user {
		header.Uid, header.Mode = 0, header.Mode&^unix.S_ISUID
	}
	if !group {
		header.Gid, header.Mode = 0, header.Mode&^unix.S_ISGID
	}
	if !user || !group {
		u.info.Reowned++
	}
}

// allowsXattr refuses the attributes that would steer overlayfs, and in a user namespace
// those that only the machine's root may set.
func (u *unpacker) allowsXattr(name string) bool {
	switch {
	case strings.HasPrefix(name, "trusted."):
		return false
	case strings.HasPrefix(name, "user.overlay."), strings.HasPrefix(name, "security.") && name != "security.capability":
		return !u.InUserNS
	}
	return strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "security.") || strings.HasPrefix(name, "system.")
}

// prepareParent counts the directories that an entry implies, and if there are any waits for
// the layers below, from which they take their owner and mode.
func (u *unpacker) prepareParent(name string, isDir bool) error {
	parent, direct := path.Dir(name), true
	if !u.dirs[parent] {
		resolved, err := rootfs.RootPath(u.root, parent)
		if err != nil {
			return err
		}
		direct = resolved == filepath.Join(u.root, parent)
		for ; len(resolved) > len(u.root); resolved = filepath.Dir(resolved) {
			if _, err := os.Lstat(resolved); !errors.Is(err, fs.ErrNotExist) {
				break
			}
			if err := u.imply(); err != nil {
				return err
			}
		}
	}
	// Through a link, an entry may replace any directory. In the lowest layer a whiteout deletes some.
	if !direct || !isDir && u.dirs[name] || strings.HasPrefix(path.Base(name), whiteoutPrefix) && len(u.Parents) == 0 {
		clear(u.dirs)
		return nil
	}
	if len(u.dirs) >= maxCachedDirs {
		clear(u.dirs)
	}
	for ; direct && !u.dirs[parent]; parent = path.Dir(parent) {
		u.dirs[parent] = true
	}
	return nil
}

func (u *unpacker) imply() error {
	if err := u.spend(0, 1); err != nil || u.inherited {
		return err
	}
	u.inherited = true
	return u.AwaitParents()
}

// convertWhiteout writes a deletion as overlayfs does. The library has confined file to the layer.
func (u *unpacker) convertWhiteout(_ *tar.Header, file string) (write bool, _ error) {
	dir, base := filepath.Dir(file), filepath.Base(file)
	if base == opaqueMarker {
		attribute := "trusted.overlay.opaque"
		if u.InUserNS {
			attribute = userOpaque
		}
		u.opaque[dir] = true
		return false, os.NewSyscallError("setting "+attribute, unix.Lsetxattr(dir, attribute, []byte("y"), 0))
	}
	deleted, ok := strings.CutPrefix(base, whiteoutPrefix)
	if !ok {
		return true, nil
	}
	return false, os.NewSyscallError("mknod", unix.Mknod(filepath.Join(dir, deleted), unix.S_IFCHR, 0))
}

// clearInheritedOpaque undoes a fault of the library. It copies a lower directory's user
// attributes to one that the layer only implies, and this one would hide the lower's files.
func (u *unpacker) clearInheritedOpaque(root string) error {
	if !u.InUserNS || !u.inherited {
		return nil
	}
	return filepath.WalkDir(root, func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || u.opaque[dir] {
			return err
		}
		if err := unix.Lremovexattr(dir, userOpaque); err != nil && !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.ENOTSUP) {
			return &fs.PathError{Op: "removexattr", Path: dir, Err: err}
		}
		return nil
	})
}

// explain names the entry in place of the temporary path that the library's errors have.
func (u *unpacker) explain(err error) error {
	if errors.Is(err, tar.ErrHeader) || u.last == nil && errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("it is not a valid tar archive: %w", err)
	}
	if u.last == nil || errors.Is(err, ErrTooLarge) {
		return err
	}
	if u.last.Typeflag == tar.TypeLink && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%q is a hard link to %q, which is not in the same layer", u.last.Name, u.last.Linkname)
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = os.NewSyscallError(failed.Op, failed.Err)
	}
	return fmt.Errorf("at %q: %w", u.last.Name, err)
}
