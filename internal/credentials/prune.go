package credentials

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// Prune removes the records of images that have gone. It calls list for the IDs of
// all that are present, unless there is no record.
func (g *Grants) Prune(list func() ([]string, error)) error {
	g.pruning.Lock()
	defer g.pruning.Unlock()
	entries, err := os.ReadDir(g.pulled)
	if len(entries) == 0 {
		return err
	}

	// An image that is pulled meanwhile may be missing from the list, and without its
	// record it would pass for a preloaded one.
	g.mu.Lock()
	g.spared = map[string]bool{}
	g.mu.Unlock()
	ids, err := list()
	g.mu.Lock()
	defer g.mu.Unlock()
	spared := g.spared
	g.spared = nil
	if err != nil {
		return err
	}

	for _, id := range ids {
		spared[fileFor(g.pulled, id)] = true
	}
	for _, entry := range entries {
		if file := filepath.Join(g.pulled, entry.Name()); !spared[file] && strings.HasPrefix(entry.Name(), filePrefix) {
			err = errors.Join(err, os.Remove(file))
		}
	}
	return err
}
