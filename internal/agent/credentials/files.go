package credentials

import (
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/keelet/keelet/internal/base/durable"
)

// fileStore holds the files of [Grants]. It is safe for concurrent use, and a
// reader sees all of a write or none of it.
type fileStore interface {
	// read fails with [fs.ErrNotExist] if there is no such file.
	read(path string) ([]byte, error)
	write(path string, data []byte) error
	remove(path string) error
	// list returns the names in a directory.
	list(dir string) ([]string, error)
}

type diskFiles struct{}

func (diskFiles) read(path string) ([]byte, error) { return os.ReadFile(path) }
func (diskFiles) remove(path string) error         { return os.Remove(path) }

func (diskFiles) write(path string, data []byte) error {
	return durable.WriteFile(path, data)
}

func (diskFiles) list(dir string) (names []string, _ error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

// memoryFiles serves a node that has no directory.
type memoryFiles struct {
	mu       sync.Mutex
	contents map[string][]byte
}

func (m *memoryFiles) read(path string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	data, ok := m.contents[path]
	if !ok {
		return nil, fs.ErrNotExist
	}
	return data, nil
}

func (m *memoryFiles) write(path string, data []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.contents[path] = data
	return nil
}

func (m *memoryFiles) remove(path string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.contents, path)
	return nil
}

func (m *memoryFiles) list(dir string) (names []string, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for path := range m.contents {
		if filepath.Dir(path) == dir {
			names = append(names, filepath.Base(path))
		}
	}
	return names, nil
}
