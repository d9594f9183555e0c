package standalone

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/keelet/keelet/internal/agent/source/files"
)

// Project is the owner of a run and of claims. It is a name, or the absolute path of a directory
// of manifests.
type Project string

// With the length in it, this would cost every start of the program 5 MB and 18 ms.
var projectName = regexp.MustCompile(`^[\pL\pN_][-\pL\pN_.]*$`)

// ParseProject takes a name, or a directory, which is told by its slash or is "." or "..".
func ParseProject(text string) (Project, error) {
	if projectName.MatchString(text) && utf8.RuneCountInString(text) <= 128 {
		return Project(text), nil
	}
	if !strings.Contains(text, "/") && text != "." && text != ".." {
		return "", fmt.Errorf("the project %q is neither a directory, such as ./shop, nor a name of up to 128 letters, digits, '-', '_' and '.'", text)
	}
	if info, err := os.Stat(text); err != nil || !info.IsDir() {
		return "", fmt.Errorf("the project %q is not a directory", text)
	}
	return directoryProject(text), nil
}

// directoryProject gives each spelling of a directory the same project.
func directoryProject(dir string) Project {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	resolved, _ := filepath.EvalSymlinks(dir) // It is empty for a directory that has gone.
	return Project(cmp.Or(resolved, dir))
}

var descriptorPath = regexp.MustCompile(`^/dev/stdin$|^/dev/fd/|^/proc/`)

func isStream(path string) bool { return files.IsStdin(path) || descriptorPath.MatchString(path) }

// projectOf returns the project of a directory or a file of manifests, or "" if there
// is none at the path. That of a stream is the working directory.
func projectOf(path string) Project {
	if isStream(path) {
		return directoryProject(".")
	}
	switch info, err := os.Stat(path); {
	case err != nil:
		return ""
	case info.IsDir():
		return directoryProject(path)
	case info.Mode().IsRegular():
		return directoryProject(filepath.Dir(path))
	}
	return directoryProject(".")
}

var plainWord = regexp.MustCompile(`^[-\w./]+$`)

// Quoted returns the project as a word for a shell.
func (p Project) Quoted() string {
	if plainWord.MatchString(string(p)) {
		return string(p)
	}
	return "'" + strings.ReplaceAll(string(p), "'", `'\''`) + "'"
}

// projectFile is ROOT/projects/NAMESPACE/NAME. It holds the project and a newline.
func (c Claim) projectFile() string { return filepath.Join(c.rootDir, "projects", c.Namespace, c.Name) }

// Project returns the claim's owner, or "" if it is free for the first run that uses it.
func (c Claim) Project() (Project, error) {
	text, err := os.ReadFile(c.projectFile())
	if _, noData := os.Lstat(c.Dir); errors.Is(err, fs.ErrNotExist) || errors.Is(noData, fs.ErrNotExist) {
		return "", nil
	}
	project, whole := strings.CutSuffix(string(text), "\n")
	if err == nil && (!whole || project == "") {
		err = fmt.Errorf("%s is damaged", c.projectFile())
	}
	return Project(project), err
}

// GiveTo makes the claim a project's.
func (c Claim) GiveTo(project Project) error {
	return replaceFile(c.projectFile(), string(project)+"\n")
}

// temporaryPrefix begins the name of a file that is being written. No claim's name starts so.
const temporaryPrefix = "..new"

// replaceFile writes a file atomically. The temporary name does not hold the file's own,
// as renameio's does, because a claim's name may be nearly as long as a file's can be.
func replaceFile(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), temporaryPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(text)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
