package poddir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// readDir takes an absent directory for an empty one.
func readDir(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	return entries, ignoreAbsent(err)
}

func subdirectories(dir string) ([]string, error) {
	entries, err := readDir(dir)
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// ensureFile creates an empty file and its directory, if there is none.
func ensureFile(path string, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	return errors.Join(file.Chmod(mode), file.Close())
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
