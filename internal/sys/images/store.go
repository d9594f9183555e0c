// Package images keeps container images in a directory, and mounts them. Any number of
// processes may use one store at once, and any of them may be killed at any time.
//
//	format            whether the layers are root's or a user namespace's
//	names.json        the image that each name stands for
//	images/ID         an image's configuration and layers; the image exists while this does
//	layers/CHAIN/     a layer, by its chain ID: its files in fs, and info.json
//	holds/KEY         a link to a directory in which an image is mounted
//	work/NAME/        a pull, a load or a deletion, which lasts while a process locks it
//
// Each is renamed into place once it is whole and on disk, so readers take no lock. Writers
// lock the store's directory. A removal only unlinks at first, so it works on a full disk.
package images

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/moby/sys/userns"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/keelet/keelet/internal/base/durable"
	"github.com/keelet/keelet/internal/sys/images/layer"
	"github.com/keelet/keelet/internal/sys/images/registry"
)

// The limits on one image.
const (
	MaxBytes   = 256 << 30
	MaxEntries = 5_000_000
	MaxLayers  = 256
	// MaxHeaders is for its paths and the attributes of its directories.
	MaxHeaders = 1 << 30
)

var (
	// ErrNotFound means that the store has no such image, or for a pull that the registry has none.
	ErrNotFound = registry.ErrNotFound
	// ErrInUse means that the image is mounted.
	ErrInUse = errors.New("the image is in use")
	// ErrInvalidName means that no image can have the name.
	ErrInvalidName = errors.New("invalid image name")
	// ErrDenied means that the registry refused the login, or wants one.
	ErrDenied = registry.ErrDenied
	// ErrUnavailable means that the registry did not answer, or failed.
	ErrUnavailable = registry.ErrUnavailable
	// ErrTooLarge means that an image is over one of the limits.
	ErrTooLarge = layer.ErrTooLarge
)

// Config configures a [Store].
type Config struct {
	Dir string
	// HostsDirs are certs.d directories, with containerd's HOST/hosts.toml or Docker's
	// HOST/*.crt. They are read at each pull.
	HostsDirs []string
	Log       *slog.Logger
}

// Store is a directory of images.
type Store struct {
	dir      string
	registry registry.Options
	log      *slog.Logger
	// inUserNS is set without root, where overlayfs keeps its marks in user attributes.
	inUserNS                         bool
	maxBytes, maxEntries, maxHeaders int64
}

// Image is an image in the store.
type Image struct {
	// ID is the digest of its configuration.
	ID string
	// Tags and Digests are its full names, such as docker.io/library/nginx:latest and
	// docker.io/library/nginx@sha256:….
	Tags, Digests []string
	// Size is that of its unpacked layers, some of which other images may share.
	Size   uint64
	Config ocispec.ImageConfig
	// Created is zero if the image does not say.
	Created time.Time
	// Notes say how the image differs here from what its maker meant.
	Notes []string
}

// Open returns the store in a directory, which need not exist. It changes nothing on disk.
func Open(config Config) (*Store, error) {
	if config.Dir == "" {
		return nil, errors.New("the image store has no directory")
	}
	dir, err := filepath.Abs(config.Dir)
	if err != nil {
		return nil, err
	}
	return &Store{
		dir: dir, registry: registry.Options{HostsDirs: config.HostsDirs}, log: cmp.Or(config.Log, slog.New(slog.DiscardHandler)),
		inUserNS: userns.RunningInUserNS(), maxBytes: MaxBytes, maxEntries: MaxEntries, maxHeaders: MaxHeaders,
	}, nil
}

// Dir returns the store's directory.
func (s *Store) Dir() string { return s.dir }

func (s *Store) path(names ...string) string {
	return filepath.Join(s.dir, filepath.Join(names...))
}

func (s *Store) layerDir(chain digest.Digest) string { return s.path("layers", chain.Encoded()) }

// create makes the store's directories. They are closed to others, since layers hold set-ID programs.
func (s *Store) create() error {
	if err := canWrite(); err != nil {
		return err
	}
	err := s.checkFormat()
	if errors.Is(err, fs.ErrNotExist) {
		err = s.claim()
	}
	for _, name := range subdirectories {
		if err == nil {
			err = os.MkdirAll(s.path(name), 0o700)
		}
	}
	return err
}

var subdirectories = []string{"images", "layers", "holds", "work"}

// claim marks a directory as a store, unless that would put someone's files up for collection.
func (s *Store) claim() error {
	for _, name := range subdirectories {
		if _, err := os.Lstat(s.path(name)); err != nil {
			continue
		}
		// Another process may have made the store since the first look.
		if err := s.checkFormat(); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return fmt.Errorf("%s is not a store of images, and already has %q: use an empty directory", s.dir, name)
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	return durable.WriteFile(s.path("format"), []byte(s.format()))
}

func canWrite() error {
	if runtime.GOOS != "linux" {
		return errors.New("images need Linux")
	}
	if os.Geteuid() != 0 {
		return errors.New("an image's files have many owners, so changing the store needs root or a user namespace")
	}
	return nil
}

const (
	rootFormat = "1 root\n"
	userFormat = "1 user\n"
)

func (s *Store) format() string {
	if s.inUserNS {
		return userFormat
	}
	return rootFormat
}

// checkFormat refuses layers whose deletions and owners would be misread.
func (s *Store) checkFormat() error {
	text, err := os.ReadFile(s.path("format"))
	switch {
	case err != nil || string(text) == s.format():
		return err
	case string(text) == rootFormat:
		return fmt.Errorf("the images in %s were stored by root, and cannot be used without: set $%s to another directory", s.dir, DirVariable)
	case string(text) == userFormat:
		return fmt.Errorf("the images in %s were stored without root, and root cannot use them: set $%s to another directory", s.dir, DirVariable)
	}
	return fmt.Errorf("the images in %s were stored by a newer keelet", s.dir)
}
