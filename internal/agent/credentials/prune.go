package credentials

import (
	"errors"
	"path/filepath"
	"strings"
)

// Prune removes the records of images that have gone. It calls list for the IDs of
// all that are present, unless there is no record.
func (g *Grants) Prune(list func() ([]string, error)) error {
	g.pruning.Lock()
	defer g.pruning.Unlock()
	names, err := g.files.list(g.pulled)
	if len(names) == 0 {
		return err
	}

	// An image that is pulled meanwhile may be missing from the list, and without its
	// record it would pass for a preloaded one.
	g.mu.Lock()
	g.keptByPrune = map[string]bool{}
	g.mu.Unlock()
	ids, err := list()
	g.mu.Lock()
	defer g.mu.Unlock()
	keep := g.keptByPrune
	g.keptByPrune = nil
	if err != nil {
		return err
	}

	for _, id := range ids {
		keep[fileFor(g.pulled, id)] = true
	}
	for _, name := range names {
		if file := filepath.Join(g.pulled, name); !keep[file] && strings.HasPrefix(name, filePrefix) {
			err = errors.Join(err, g.files.remove(file))
		}
	}
	return err
}
