package files

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/keelet/keelet/internal/manifest"
)

type parsedFile struct {
	sum      [sha256.Size]byte
	once     bool
	objects  []*manifest.Object
	problems manifest.Problems
	// incomplete means that the objects may be fewer than the author meant.
	incomplete bool
	// saved is when the newest input of a build was written.
	saved time.Time
	// replaced has the keys of [Loader.Images] that applied.
	replaced []string
}

// scanner makes one snapshot.
type scanner struct {
	*Snapshot
	loader      *Loader
	parsed      map[string]*parsedFile
	savingSince map[string]time.Time
	// charts is set if a path is a chart.
	charts bool
}

func (l *Loader) newScanner() scanner {
	snapshot := &Snapshot{incomplete: map[string]bool{}, read: map[string]bool{}, overdue: map[string]bool{}}
	return scanner{Snapshot: snapshot, loader: l, parsed: map[string]*parsedFile{}, savingSince: map[string]time.Time{}}
}

func (l *Loader) scan() *Snapshot {
	s := l.newScanner()
	for _, path := range slices.Concat(l.Paths, l.Overrides) {
		s.scanPath(path)
	}
	l.parsed, l.savingSince = s.parsed, s.savingSince
	s.keepLastGood()
	s.applyOverrides()
	s.dropDuplicates()
	s.reportUnused()
	return s.Snapshot
}

func (s *scanner) scanPath(path string) {
	if earlier := s.loader.parsed[absolute(path)]; earlier != nil && earlier.once {
		s.use(path, earlier)
		return
	}
	if content, wasRead := s.loader.Streams[path]; wasRead {
		s.readStream(path, bytes.NewReader(content))
		return
	}
	if path == Stdin {
		s.readStream(path, s.loader.Input)
		return
	}
	tool, dir := s.loader.toolFor(path)
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		s.Missing = append(s.Missing, path)
	case err != nil:
		s.reportUnreadable(path, err)
	case tool != nil:
		s.scanBuild(tool, dir)
	case info.IsDir():
		s.scanDirectory(path)
	case info.Mode().IsRegular() || s.loader.Options.Static:
		s.scanFile(path, true)
	default:
		s.readPipe(path)
	}
}

func (s *scanner) scanDirectory(dir string) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		s.reportUnreadable(dir, err)
		return
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		switch why := whyIgnored(entry.Name()); {
		case err == nil && info.IsDir():
			if why == "" {
				s.scanSubdirectory(path, entry)
			}
		case why != "":
			s.report(manifest.Note, path, "ignored: "+why)
		case errors.Is(err, fs.ErrNotExist):
			if entry.Type()&fs.ModeSymlink != 0 {
				s.report(manifest.Warning, path, "ignored: a link to nothing")
			}
		case err != nil:
			s.reportUnreadable(path, err)
		case !info.Mode().IsRegular():
			s.report(manifest.Note, path, "ignored: not a regular file")
		default:
			s.scanFile(path, HasManifestExtension(path))
		}
	}
}

func (s *scanner) scanSubdirectory(path string, entry fs.DirEntry) {
	switch tool := toolIn(path); {
	case !s.loader.Recursive:
		s.report(manifest.Note, path, "ignored: a subdirectory")
	case !entry.IsDir():
		s.report(manifest.Note, path, "ignored: a link to a directory")
	case tool != nil:
		// A tree often has a base and several overlays, which define the same objects.
		s.report(manifest.Warning, path, fmt.Sprintf("ignored: it has a %s, so name it as a path to have it built", filepath.Base(tool.markerIn(path))))
	default:
		s.scanDirectory(path)
	}
}

// scanFile reads a regular file. One that need not be a manifest is ignored unless it
// looks like one.
func (s *scanner) scanFile(path string, mustBeManifest bool) {
	earlier := s.loader.parsed[absolute(path)]
	if !mustBeManifest && earlier == nil && isOtherFile(path) {
		s.incomplete[absolute(path)] = true
		s.report(manifest.Note, path, "ignored: not a manifest")
		return
	}
	s.read[filepath.Base(path)] = true
	content, saving, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	switch {
	case err != nil:
		s.reportUnreadable(path, err)
	case saving:
		s.noteSaving(path)
		if earlier != nil {
			s.use(path, earlier)
		}
	case earlier != nil && earlier.sum == sha256.Sum256(content):
		s.use(path, earlier)
	default:
		s.use(path, s.parse(path, content))
	}
}

func (s *scanner) noteSaving(path string) {
	since := cmp.Or(s.loader.savingSince[absolute(path)], time.Now())
	s.savingSince[absolute(path)], s.incomplete[absolute(path)] = since, true
	if time.Since(since) <= saveTimeout {
		s.Saving = true
		return
	}
	s.overdue[filepath.Base(path)] = true
	s.report(manifest.Warning, path, "is still being written; it is read once that ends")
}

// headSize is how much of a file is read to tell whether it is meant as a manifest.
const headSize = 64 << 10

// isOtherFile reports whether a file can be read, and does not start like a manifest.
func isOtherFile(path string) bool {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	head, err := io.ReadAll(io.NewSectionReader(f, 0, headSize))
	return err == nil && !manifest.Resembles(head)
}

func readFile(path string) (content []byte, saving bool, err error) {
	// O_NONBLOCK keeps this from blocking if the file has become a pipe.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, false, err
	}
	defer f.Close()
	before, err := f.Stat()
	if err != nil {
		return nil, false, err
	}
	if isRecent(before) && hasWriter(f) {
		return nil, true, nil
	}
	if content, err = io.ReadAll(io.LimitReader(f, manifest.MaxSize+1)); err != nil {
		return nil, false, err
	}
	open := hasWriter(f)
	after, err := f.Stat()
	if err != nil {
		return nil, false, err
	}
	changed := before.Size() != after.Size() || !before.ModTime().Equal(after.ModTime())
	return content, changed || open && isRecent(after), nil
}

func isRecent(info fs.FileInfo) bool { return time.Since(info.ModTime()).Abs() < saveTimeout }

func (s *scanner) readPipe(path string) {
	f, err := os.Open(path)
	if err != nil {
		s.reportUnreadable(path, err)
		return
	}
	defer f.Close()
	s.readStream(path, f)
}

func (s *scanner) readStream(path string, r io.Reader) {
	name := path
	if path == Stdin {
		name = stdinName
	}
	if s.parsed[absolute(path)] != nil {
		return
	}
	content, err := io.ReadAll(io.LimitReader(r, manifest.MaxSize+1))
	if err != nil {
		s.reportUnreadable(name, err)
		return
	}
	if s.loader.Streams != nil {
		s.loader.Streams[path] = content
	}
	parsed := s.parse(name, content)
	parsed.once = true
	s.incomplete[absolute(name)] = parsed.incomplete
	s.use(path, parsed)
}

func (s *scanner) parse(name string, content []byte) *parsedFile {
	parsed := &parsedFile{sum: sha256.Sum256(content)}
	parsed.objects, parsed.problems = manifest.Read(name, content, s.loader.Options)
	parsed.replaced = s.loader.replaceImages(parsed.objects)
	parsed.incomplete = parsed.problems.Count(manifest.Error) > 0
	if len(parsed.objects) == 0 && manifest.Blank(content) {
		parsed.incomplete = true
		parsed.problems = manifest.Problems{{Severity: manifest.Warning, File: name, Cause: "empty, which changes nothing; to stop what a file held, delete it"}}
	}
	return parsed
}

func (s *scanner) use(path string, parsed *parsedFile) {
	path = absolute(path)
	if s.parsed[path] != nil {
		return // It was named twice.
	}
	s.parsed[path] = parsed
	s.incomplete[path] = s.incomplete[path] || parsed.incomplete
	s.Objects = append(s.Objects, parsed.objects...)
	s.Problems = append(s.Problems, parsed.problems...)
}

func (s *scanner) report(severity manifest.Severity, path, cause string) {
	s.Problems = append(s.Problems, manifest.Problem{Severity: severity, File: path, Cause: cause})
}

func (s *scanner) reportUnreadable(path string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	s.incomplete[absolute(path)] = true
	s.report(manifest.Error, path, fmt.Sprintf("cannot be read: %v", err))
}

// keepLastGood adds the earlier objects that incomplete files no longer yield.
func (s *scanner) keepLastGood() {
	type place struct {
		key  manifest.Key
		file string
	}
	present := map[place]bool{}
	for _, object := range s.Objects {
		present[place{object.Key, object.File}] = true
	}
	fresh := len(s.Objects)
	for key, object := range s.loader.objects {
		if s.Incomplete(object.File) && !present[place{key, object.File}] {
			s.Objects = append(s.Objects, object)
		}
	}
	slices.SortFunc(s.Objects[fresh:], func(a, b *manifest.Object) int { return cmp.Compare(a.String(), b.String()) })
}

// dropDuplicates keeps one object of each key: that of the file which had it
// last, or else that of the shortest file name, since copies have longer ones.
func (s *scanner) dropDuplicates() {
	rank := func(o *manifest.Object) int {
		if s.loader.lastFiles[o.Key] == absolute(o.File) {
			return 0
		}
		return len(filepath.Base(o.File))
	}
	winners := map[manifest.Key]*manifest.Object{}
	for _, object := range s.Objects {
		if winner := winners[object.Key]; winner == nil || rank(object) < rank(winner) {
			winners[object.Key] = object
		}
	}
	s.Objects = slices.DeleteFunc(s.Objects, func(object *manifest.Object) bool {
		winner := winners[object.Key]
		if winner == object || object.Value == nil {
			return false
		}
		s.Problems = append(s.Problems, object.Problemf(manifest.Error, "metadata.name", "already defined at %s:%d", winner.File, winner.Line))
		return true
	})
	// After a restart the last good object is not in memory, but its name is still taken.
	s.Objects = slices.DeleteFunc(s.Objects, func(object *manifest.Object) bool {
		lastFile := s.loader.lastFiles[object.Key]
		return s.loader.objects[object.Key] == nil && lastFile != "" && lastFile != absolute(object.File) && s.Incomplete(lastFile)
	})
}
