// Package jsonfile stores small JSON files that describe running processes.
package jsonfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// unfinished follows the name of a file while it is written.
const unfinished = ".new"

// Write replaces a file atomically, with one that only its owner can read. It does not sync,
// because a power cut that loses the file also ends the processes that it describes.
func Write[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+unfinished, data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+unfinished, path)
}

// Remove removes a file, and what a Write of it left when it was cut off. Neither has to exist.
func Remove(path string) error {
	for _, file := range []string{path + unfinished, path} {
		if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Read decodes a file. With an error it returns the zero value.
func Read[T any](path string) (value T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return *new(T), fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}
