package crilog

import (
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A rotation of N.log is N.log.STAMP or N.log.STAMP.gz, as with the kubelet.
const (
	stampLayout = "20060102-150405"
	gzipSuffix  = ".gz"
	tempSuffix  = ".tmp"
)

// Rotate renames a log file and calls reopen, which must make its writer start
// a new one. If that fails the file gets its name back. The oldest rotations
// are removed, so that at most maxFiles files are left in all, or two if that
// is more.
func Rotate(path string, maxFiles int, reopen func() error) error {
	old := stampsAfter(path, "")
	at := time.Now().UTC().Truncate(time.Second)
	if len(old) > 0 {
		// Names must rise, however fast the log grows and wherever the clock goes.
		if newest, _ := time.Parse(stampLayout, old[len(old)-1]); !at.After(newest) {
			at = newest.Add(time.Second)
		}
	}
	rotated := path + "." + at.Format(stampLayout)
	if err := os.Rename(path, rotated); err != nil {
		return err
	}
	if err := reopen(); err != nil {
		// A call that failed may yet have made the new file. Link never replaces it.
		if linkErr := os.Link(rotated, path); linkErr == nil {
			err = errors.Join(err, os.Remove(rotated))
		}
		return err
	}
	var errs []error
	for _, stamp := range old[:max(0, len(old)-max(0, maxFiles-2))] {
		errs = append(errs, removeRotation(path+"."+stamp))
	}
	return errors.Join(errs...)
}

// Compress gzips each rotation of a log file but the newest.
func Compress(path string) error {
	stamps := stampsAfter(path, "")
	var errs []error
	for _, stamp := range stamps[:max(0, len(stamps)-1)] {
		if err := compress(path + "." + stamp); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func compress(path string) error {
	plain, err := os.Open(path)
	if err != nil {
		return err
	}
	defer plain.Close()
	temp, err := os.OpenFile(path+tempSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
	if err != nil {
		return err
	}
	packer := gzip.NewWriter(temp)
	_, err = io.Copy(packer, plain)
	if err := errors.Join(err, packer.Close(), temp.Close()); err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	if err := os.Rename(temp.Name(), path+gzipSuffix); err != nil {
		return err
	}
	return os.Remove(path)
}

// Remove removes a log file and its rotations. Their absence is no error.
func Remove(path string) error {
	var errs []error
	for _, stamp := range stampsAfter(path, "") {
		errs = append(errs, removeRotation(path+"."+stamp))
	}
	return errors.Join(append(errs, removeIfPresent(path))...)
}

func removeRotation(path string) error {
	return errors.Join(removeIfPresent(path+tempSuffix), removeIfPresent(path+gzipSuffix), removeIfPresent(path))
}

func removeIfPresent(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// stampsAfter returns the stamps of a log's rotations that are later than the
// given one, oldest first. A directory that cannot be read has none.
func stampsAfter(path, after string) []string {
	entries, _ := os.ReadDir(filepath.Dir(path))
	var stamps []string
	for _, entry := range entries {
		stamp, ok := strings.CutPrefix(entry.Name(), filepath.Base(path)+".")
		stamp = strings.TrimSuffix(stamp, gzipSuffix)
		if _, err := time.Parse(stampLayout, stamp); ok && err == nil && stamp > after {
			stamps = append(stamps, stamp)
		}
	}
	return slices.Compact(stamps)
}

func newestStamp(path string) string { return stampBefore(path, "~") }

// stampBefore returns the newest stamp that is earlier than limit, or "".
func stampBefore(path, limit string) string {
	stamps := stampsAfter(path, "")
	if i, _ := slices.BinarySearch(stamps, limit); i > 0 {
		return stamps[i-1]
	}
	return ""
}
