package volume

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/keelet/keelet/backend"
)

// ReadAll returns the files that a volume of [WriteFiles], or a [Snapshot], shows. Their
// paths are relative to it, so "." if it is a file. An absent one has none. A link at top
// is followed, so its directory must be out of a container's reach.
func ReadAll(top string) (files []backend.File, err error) {
	top, err = filepath.EvalSymlinks(top)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if version, err := os.Readlink(filepath.Join(top, dataLink)); err == nil {
		top = filepath.Join(top, version)
	}
	err = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		files = append(files, backend.File{Path: filepath.Join(".", strings.TrimPrefix(path, top)), Data: data})
		return err
	})
	return files, err
}
