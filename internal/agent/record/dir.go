package record

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/durable"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

const prefix, suffix = "pod-", ".json"

// DirName is what an agent calls the directory of its records.
const DirName = "records"

// Dir is a [Store] with one file for each pod, readable only by its owner.
type Dir struct{ path string }

// OpenDir makes the directory if it is missing. Only one agent may have it open.
func OpenDir(path string) (*Dir, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("making the directory of pod records: %w", err)
	}
	if err := durable.RemoveUnfinished(path, prefix); err != nil {
		return nil, fmt.Errorf("reading the directory of pod records: %w", err)
	}
	return &Dir{path: path}, nil
}

// Read returns what [Dir.Load] would, and changes nothing, so an agent may be running.
func Read(path string) (records []*lifecycle.Record, lost []error) {
	return read(path, func(string) {})
}

// Load implements [Store]. It removes the damaged files, since nothing else would
// if their pods have gone.
func (d *Dir) Load() (records []*lifecycle.Record, lost []error) {
	return read(d.path, func(file string) { _ = os.Remove(file) })
}

func read(path string, onDamaged func(file string)) (records []*lifecycle.Record, lost []error) {
	entries, err := os.ReadDir(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		lost = append(lost, err)
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) || !strings.HasSuffix(entry.Name(), suffix) {
			continue
		}
		file := filepath.Join(path, entry.Name())
		data, err := os.ReadFile(file)
		if err != nil {
			if !errors.Is(err, fs.ErrNotExist) {
				lost = append(lost, err)
			}
			continue
		}
		r, err := Decode(data)
		if err == nil && fileName(r.UID) != entry.Name() {
			err = fmt.Errorf("it is about pod %s", r.UID)
		}
		if err == nil {
			records = append(records, r)
			continue
		}
		lost = append(lost, fmt.Errorf("%s: %w", file, err))
		if !errors.Is(err, ErrNewer) {
			onDamaged(file)
		}
	}
	return records, lost
}

// fileName escapes the UID, which a manifest may choose.
func fileName(uid types.UID) string { return prefix + url.PathEscape(string(uid)) + suffix }

// Save implements [Store].
func (d *Dir) Save(r *lifecycle.Record) error {
	data, err := Encode(r)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(d.path, fileName(r.UID)), data)
}

// Erase implements [Store].
func (d *Dir) Erase(uid types.UID) error {
	if err := os.Remove(filepath.Join(d.path, fileName(uid))); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
