package images

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/keelet/keelet/internal/sys/images/layer"
)

// maxArchiveEntries bounds the memory for an archive's table of contents.
const maxArchiveEntries = 100_000

var errNotAnArchive = errors.New("it is not an archive from `docker save`, nor one of an OCI layout")

// archive is a tar file of images. Its entries are read in place, and never become files.
type archive struct {
	files map[string]*io.SectionReader
	links map[string]string
}

// seekable returns the plain content of r in a form that can be read in any order, since an
// archive's list comes last. Unless r is such a file, it makes a copy, which has no name.
func (s *Store) seekable(ctx context.Context, r io.Reader) (_ *io.SectionReader, release func(), err error) {
	if file, ok := r.(*os.File); ok {
		head := make([]byte, 10)
		info, statErr := file.Stat()
		start, seekErr := file.Seek(0, io.SeekCurrent)
		if _, readErr := file.ReadAt(head, start); errors.Join(statErr, seekErr, readErr) == nil && info.Mode().IsRegular() && !layer.IsCompressed(head) {
			return io.NewSectionReader(file, start, info.Size()-start), func() {}, nil
		}
	}
	plain, err := layer.Decompress(r)
	if err != nil {
		return nil, nil, err
	}
	defer plain.Close()
	spool, err := os.CreateTemp(s.path("work"), "archive-")
	if err != nil {
		return nil, nil, err
	}
	_ = os.Remove(spool.Name()) // A collection may have been quicker.
	size, err := io.Copy(spool, io.LimitReader(readerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		return plain.Read(p)
	}), s.maxBytes+1))
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errCutShort
	} else if size > s.maxBytes {
		err = fmt.Errorf("%w: the archive has more than %d bytes", ErrTooLarge, s.maxBytes)
	}
	if err != nil {
		spool.Close()
		return nil, nil, err
	}
	return io.NewSectionReader(spool, 0, size), func() { spool.Close() }, nil
}

var errCutShort = errors.New("the archive is cut short")

func readArchive(content *io.SectionReader) (*archive, error) {
	if content.Size() == 0 {
		return nil, errors.New("the archive is empty")
	}
	a := &archive{files: map[string]*io.SectionReader{}, links: map[string]string{}}
	entries := tar.NewReader(content)
	for count := 0; ; count++ {
		header, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF):
			return a, nil
		case err != nil && count == 0:
			return nil, notTar(content)
		case errors.Is(err, io.ErrUnexpectedEOF):
			return nil, errCutShort
		case err != nil:
			return nil, fmt.Errorf("the archive is damaged: %w", err)
		case count == maxArchiveEntries:
			return nil, fmt.Errorf("%w: it has more than %d entries", errNotAnArchive, maxArchiveEntries)
		case len(header.Name) > 1024 || len(header.Linkname) > 1024: // No image's files have such names.
			continue
		}
		// Joining copies the name out of the header's records, which may be large.
		switch name := path.Join("/", header.Name); header.Typeflag {
		case tar.TypeReg:
			offset, _ := content.Seek(0, io.SeekCurrent) // This cannot fail.
			a.files[name] = io.NewSectionReader(content, offset, header.Size)
		case tar.TypeLink:
			a.links[name] = path.Join("/", header.Linkname)
		case tar.TypeSymlink: // Docker writes a repeated layer so.
			a.links[name] = path.Join(path.Dir(name), header.Linkname)
		}
	}
}

func notTar(content *io.SectionReader) error {
	head := make([]byte, 2)
	if _, err := content.ReadAt(head, 0); err == nil && string(head) == "\xff\xfe" {
		return fmt.Errorf("%w: it is UTF-16 text, as PowerShell's > makes of it; use `docker save -o FILE`", errNotAnArchive)
	}
	return errNotAnArchive
}

// open returns a reader of its own for a file, or nil.
func (a *archive) open(name string) *io.SectionReader {
	name = path.Join("/", name)
	for range 8 {
		if file, ok := a.files[name]; ok {
			return io.NewSectionReader(file, 0, file.Size())
		}
		name = a.links[name]
	}
	return nil
}

// errMissing means that an archive lists something that it does not hold.
var errMissing = errors.New("the archive lacks")

func (a *archive) read(name string) ([]byte, error) {
	file := a.open(name)
	if file == nil {
		return nil, fmt.Errorf("%w %.200q", errMissing, name)
	}
	if file.Size() > maxDocument {
		return nil, fmt.Errorf("%.200q has %d bytes, and the limit is %d", name, file.Size(), maxDocument)
	}
	return io.ReadAll(file)
}

func (a *archive) decode(name string, into any) error {
	data, err := a.read(name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("the archive's %s is malformed: %w", name, err)
	}
	return nil
}

func blobPath(id digest.Digest) string {
	return path.Join(ocispec.ImageBlobsDir, id.Algorithm().String(), id.Encoded())
}

func (a *archive) manifest(_ context.Context, id digest.Digest) ([]byte, error) {
	data, err := a.read(blobPath(id))
	if err == nil && id.Algorithm().FromBytes(data) != id {
		return nil, fmt.Errorf("the manifest %s is corrupt", id)
	}
	return data, err
}

// pathAnnotation locates a layer of `docker save`, which has no digest.
const pathAnnotation = "path"

func (a *archive) blob(_ context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	name := blob.Annotations[pathAnnotation]
	if blob.Digest != "" {
		name = blobPath(blob.Digest)
	}
	file := a.open(name)
	if file == nil {
		return nil, fmt.Errorf("%w %.200q", errMissing, name)
	}
	return io.NopCloser(file), nil
}
