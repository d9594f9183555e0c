// Package files turns manifest files into objects, and follows their changes. It
// holds the source of static pods.
//
// A file on disk is not always what its author means: it may be half written,
// briefly absent, mistyped or a backup. So nothing that a file defined is removed
// while that file is empty, unreadable or invalid, and a removal counts only once
// it has lasted.
package files

import (
	"io"
	"maps"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/keelet/keelet/internal/manifest"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

const stdinName = "<stdin>"

// saveTimeout is how long after its last write a file that is still open counts as
// being saved, and how long other files wait for one that is.
const saveTimeout = 10 * time.Second

// Loader reads a set of paths, again and again. It is not safe for concurrent use.
type Loader struct {
	// Paths are files, directories or [Stdin]. Standard input and pipes are read once. Unless
	// the pods are static, a directory with a kustomization is built, and a chart is rendered.
	Paths []string
	// Recursive has subdirectories read too.
	Recursive bool
	Helm      Helm
	// Prepare, if set, adjusts the commands that build and render.
	Prepare func(*exec.Cmd)
	// Overrides are paths whose objects replace those with the same key. The last one wins.
	Overrides []string
	// Images has the replacements for some images, by reference or by repository.
	Images map[string]string
	Input  io.Reader
	// Streams, unless it is nil, gets what each of those held, by path. One that is in it is not read.
	Streams map[string][]byte
	Options manifest.Options
	// Rescan is how often Watch scans without an event, for file systems that
	// raise none. Zero means never.
	Rescan time.Duration

	parsed  map[string]*parsedFile
	objects map[manifest.Key]*manifest.Object
	// tools has the tool of each path that has had one.
	tools map[string]*tool
	// savingSince has when each file that is being written was first seen so.
	savingSince map[string]time.Time
	// lastFiles has the file of each object that was in use before the first load.
	lastFiles map[manifest.Key]string
}

// Snapshot is what the paths hold at one moment.
type Snapshot struct {
	// Objects holds each key once. With them are the last good objects of files
	// that are now incomplete. An object of an unchanged file stays the same pointer.
	Objects  []*manifest.Object
	Problems manifest.Problems
	// Missing holds those of the paths that do not exist.
	Missing []string
	// Saving means that a file is being written. Another snapshot will follow.
	Saving bool

	incomplete map[string]bool
	// read has the base names of the files that count as manifests, and overdue of those
	// that have been written to for so long that nothing waits for them any more.
	read, overdue map[string]bool
}

// Incomplete reports whether a file, or a directory above it, could not be read in full.
// Whatever came from it earlier is still wanted.
func (s *Snapshot) Incomplete(file string) bool {
	for file = absolute(file); !s.incomplete[file]; file = filepath.Dir(file) {
		if file == filepath.Dir(file) {
			return false
		}
	}
	return true
}

func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil && path != Stdin && path != stdinName {
		return abs
	}
	return path
}

// Prefer says which file an object came from in an earlier process, so that a
// second file with the same object does not take over at a restart.
func (l *Loader) Prefer(key manifest.Key, file string) {
	if l.lastFiles == nil {
		l.lastFiles = map[manifest.Key]string{}
	}
	l.lastFiles[key] = file
}

// Load reads the paths, once any save in progress has ended.
func (l *Loader) Load() *Snapshot {
	deadline := time.Now().Add(saveTimeout)
	s := l.scan()
	for s.Saving && time.Now().Before(deadline) {
		time.Sleep(settleTime)
		s = l.scan()
	}
	l.accept(s)
	return s
}

// accept makes a snapshot the one that later ones fall back on.
func (l *Loader) accept(s *Snapshot) {
	l.objects = make(map[manifest.Key]*manifest.Object, len(s.Objects))
	for _, object := range s.Objects {
		l.objects[object.Key] = object
		l.Prefer(object.Key, absolute(object.File))
	}
	maps.DeleteFunc(l.lastFiles, func(key manifest.Key, file string) bool { return l.objects[key] == nil && !s.Incomplete(file) })
}
