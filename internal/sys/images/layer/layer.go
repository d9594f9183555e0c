// Package layer unpacks one layer of an image to a directory that overlayfs can stack.
package layer

import (
	"archive/tar"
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
	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/images/internal/thread"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	xattrPrefix    = "SCHILY.xattr."
	userOpaque     = "user.overlay.opaque"
	// maxName is the longest path that Linux takes.
	maxName = 4096
)

// Options describes a layer, and where it lies in its image.
type Options struct {
	// DiffID is the digest that the layer must have once it is decompressed.
	DiffID digest.Digest
	// Parents are the directories of the layers below, the nearest first. They need not
	// exist until AwaitParents has returned. Few layers need them, so most unpack at once.
	Parents      []string
	AwaitParents func() error
	// UserXattrs is for a mount with the option userxattr, which a user namespace needs.
	UserXattrs bool
	Budget     *Budget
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
	u := &unpacker{Options: opts, dirs: map[string]bool{"/": true}, opaque: map[string]bool{}}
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
		_, err := archive.Apply(ctx, dir, u, archive.WithFilter(u.admit), archive.WithConvertWhiteout(u.convertWhiteout), archive.WithParents(opts.Parents))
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
	stream     io.Reader
	uids, gids idSet
	info       Info
	// prepaid is the part of the current entry that has been counted but not yet read.
	prepaid int64
	// dirs holds the directories that the layer has listed. It is nil once the parents are there.
	dirs   map[string]bool
	opaque map[string]bool
	last   *tar.Header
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
	if err := u.spend(u.prepaid, 1); err != nil {
		return false, err
	}
	if header.Typeflag == tar.TypeXGlobalHeader {
		return false, nil
	}
	if header.Typeflag == tar.TypeGNUSparse { // The reader fills its holes.
		header.Typeflag = tar.TypeReg
	}
	u.reown(header)
	maps.DeleteFunc(header.PAXRecords, func(key, _ string) bool {
		attribute, ok := strings.CutPrefix(key, xattrPrefix)
		return ok && !u.allowsXattr(attribute)
	})
	return true, u.awaitParentsFor(name, header.Typeflag == tar.TypeDir)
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
		return !u.UserXattrs
	}
	return strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "security.") || strings.HasPrefix(name, "system.")
}

// awaitParentsFor waits for the layers below unless the entry's directory is one that this
// layer has listed. Any other takes its owner and mode from them.
func (u *unpacker) awaitParentsFor(name string, isDir bool) error {
	switch {
	case u.dirs == nil:
		return nil
	case !u.dirs[path.Dir(name)], !isDir && u.dirs[name]:
		u.dirs = nil
		return u.AwaitParents()
	case isDir && !strings.HasPrefix(path.Base(name), whiteoutPrefix):
		u.dirs[name] = true
	}
	return nil
}

// convertWhiteout writes a deletion as overlayfs does. The library has confined file to the layer.
func (u *unpacker) convertWhiteout(_ *tar.Header, file string) (write bool, _ error) {
	dir, base := filepath.Dir(file), filepath.Base(file)
	if base == opaqueMarker {
		attribute := "trusted.overlay.opaque"
		if u.UserXattrs {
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
	if !u.UserXattrs || u.dirs != nil {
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
