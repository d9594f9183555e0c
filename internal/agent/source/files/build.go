package files

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/keelet/keelet/internal/manifest"
)

const (
	// buildTimeout leaves time to clone a remote base.
	buildTimeout = 2 * time.Minute
	// maxBuildErrorLines and maxBuildErrorBytes bound what is shown of a program's standard error.
	maxBuildErrorLines = 20
	maxBuildErrorBytes = 16 << 10
)

// A tool makes manifests from a directory, with a program of the user's.
type tool struct {
	// output stands for the file of the objects, whose lines are those of the program's output.
	output string
	// markers are the names of the file by which such a directory is known.
	markers []string
	// inputs returns the files that the output depends on, and the directories in which a new file counts.
	inputs func(l *Loader, dir string) (files, dirs []string)
	// command returns the program and its arguments.
	command func(l *Loader, dir string) ([]string, error)
}

func (t *tool) markerIn(dir string) string {
	for _, name := range t.markers {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return filepath.Join(dir, name)
		}
	}
	return ""
}

func toolIn(dir string) *tool {
	for _, t := range []*tool{kustomize, helm} {
		if t.markerIn(dir) != "" {
			return t
		}
	}
	return nil
}

// toolFor returns the tool for a path and the directory to give it, or nil. A path keeps its tool,
// or an editor that saves by renaming would have the unpatched files applied for a moment.
func (l *Loader) toolFor(path string) (t *tool, dir string) {
	if l.Options.Static || path == Stdin {
		return nil, ""
	}
	dir = path
	if name := filepath.Base(path); slices.Contains(kustomizationNames, name) || name == chartFile {
		dir = filepath.Dir(path)
	}
	if t = toolIn(dir); t != nil {
		if l.tools == nil {
			l.tools = map[string]*tool{}
		}
		l.tools[path] = t
	}
	return l.tools[path], dir
}

// scanBuild runs a tool, unless its inputs are as they were at its last run.
func (s *scanner) scanBuild(t *tool, dir string) {
	name := filepath.Join(dir, t.output)
	s.charts = s.charts || t == helm
	argv, err := t.command(s.loader, dir)
	if t.markerIn(dir) == "" {
		err = fmt.Errorf("its %s has gone; to have the directory read as plain files, start keelet again", t.markers[0])
	}
	if err != nil {
		s.incomplete[absolute(dir)] = true
		s.report(manifest.Error, dir, err.Error())
		return
	}
	inputs, _ := t.inputs(s.loader, dir)
	sum, saving := s.sumInputs(inputs)
	parsed := s.loader.parsed[absolute(name)]
	// The cause of a failure may lie elsewhere, as with a remote base, so any save tries again.
	saved := lastSave(inputs)
	if !saving && (parsed == nil || parsed.sum != sum || parsed.incomplete && !parsed.saved.Equal(saved)) {
		isFirst := parsed == nil
		parsed = s.build(name, argv)
		if isFirst && t == helm && !parsed.incomplete {
			parsed.problems = append(parsed.problems, randomObjects(parsed, s.build(name, argv))...)
		}
		parsed.sum, parsed.saved = sum, saved
	}
	// This also covers the files that were read before the directory had a tool.
	if saving || parsed.incomplete {
		s.incomplete[absolute(dir)] = true
	}
	if parsed != nil {
		s.use(name, parsed)
	}
}

// sumInputs goes by content, since a chart may give new random values each time that it is rendered.
func (s *scanner) sumInputs(paths []string) (sum [sha256.Size]byte, saving bool) {
	all := sha256.New()
	for _, path := range paths {
		content, open, err := readFile(path)
		if open {
			s.noteSaving(path)
			saving = true
		}
		fmt.Fprintf(all, "%q %v %x\n", path, err, sha256.Sum256(content))
	}
	return [sha256.Size]byte(all.Sum(nil)), saving
}

func lastSave(paths []string) (last time.Time) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.ModTime().After(last) {
			last = info.ModTime()
		}
	}
	return last
}

func (s *scanner) build(name string, argv []string) *parsedFile {
	ctx, cancel := context.WithTimeout(context.Background(), buildTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	stdout, stderr := &head{limit: manifest.MaxSize + 1}, &head{limit: maxBuildErrorBytes}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = stdout, stderr, time.Second
	if s.loader.Prepare != nil {
		s.loader.Prepare(cmd)
	}
	err := cmd.Run()
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("it did not end within %v", buildTimeout)
	}
	var said []string
	for line := range strings.Lines(string(stderr.text)) {
		if line = strings.TrimSpace(line); line != "" && len(said) < maxBuildErrorLines {
			said = append(said, line)
		}
	}
	parsed := &parsedFile{}
	if err != nil {
		// Warnings may come first, and hints last.
		cause := err.Error()
		if i := slices.IndexFunc(said, errorPrefix.MatchString); i >= 0 {
			cause, said = errorPrefix.ReplaceAllString(said[i], ""), slices.Delete(said, i, i+1)
		}
		parsed.incomplete = true
		parsed.problems = manifest.Problems{{Severity: manifest.Error, File: name, Cause: filepath.Base(argv[0]) + " failed: " + cause}}
	} else if !manifest.Blank(stdout.text) {
		parsed = s.parse(name, stdout.text)
	}
	for _, line := range said {
		parsed.problems = append(parsed.problems, manifest.Problem{Severity: manifest.Note, File: name, Cause: line})
	}
	return parsed
}

// errorPrefix also knows the line that some builds of kubectl log in place of the usual one.
var errorPrefix = regexp.MustCompile(`^([Ee]rror: |E\d{4} .*\] "command failed" err=)`)

// head keeps the start of what is written to it.
type head struct {
	text  []byte
	limit int
}

func (h *head) Write(p []byte) (int, error) {
	h.text = append(h.text, p[:min(len(p), h.limit-len(h.text))]...)
	return len(p), nil
}
