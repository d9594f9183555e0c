package files

import (
	"os"
	"path/filepath"
	"strings"
)

// tree lists the regular files and the directories under a directory, through links too. It
// leaves out hidden files and editors' leftovers, and the logs that a run's own output may go to.
func tree(root string) (files, dirs []string) {
	seen := map[string]bool{}
	var visit func(dir string)
	visit = func(dir string) {
		resolved, err := filepath.EvalSymlinks(dir)
		if err != nil || seen[resolved] {
			return
		}
		seen[resolved], dirs = true, append(dirs, dir)
		entries, _ := os.ReadDir(dir) // The program that reads it reports this.
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			switch info, err := os.Stat(path); {
			case err != nil || isScratch(entry.Name()):
			case info.IsDir():
				visit(path)
			case info.Mode().IsRegular():
				files = append(files, path)
			}
		}
	}
	visit(root)
	return files, dirs
}

// isScratch is narrower than whyIgnored, since a template may be called config.yaml.tpl.
func isScratch(name string) bool {
	extension := filepath.Ext(name)
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") || strings.HasSuffix(name, "~") || name == "4913" ||
		strings.Contains(name, "___jb_") || extension == ".log" || extension == ".out"
}

// subdirectories returns those that a recursive scan reads, with the directory itself.
func subdirectories(dir string) []string {
	dirs := []string{dir}
	entries, _ := os.ReadDir(dir) // The scan reports this.
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); entry.IsDir() && whyIgnored(entry.Name()) == "" && toolIn(path) == nil {
			dirs = append(dirs, subdirectories(path)...)
		}
	}
	return dirs
}

// watched returns every path whose change may change a snapshot.
func (l *Loader) watched() (paths []string) {
	for _, path := range l.Paths {
		if _, wasRead := l.Streams[path]; wasRead {
			continue
		}
		switch t, dir := l.toolFor(path); {
		case t != nil:
			files, dirs := t.inputs(l, dir)
			paths = append(append(append(paths, dir), dirs...), files...)
		case l.Recursive && path != Stdin:
			paths = append(paths, subdirectories(path)...)
		default:
			paths = append(paths, path)
		}
	}
	return append(paths, l.Overrides...)
}
