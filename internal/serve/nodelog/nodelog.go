// Package nodelog serves a node's own logs: the files under /var/log, and queries of
// the journal.
package nodelog

import (
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"syscall"
)

// Handler serves GET requests, whose paths are relative to Dir.
type Handler struct {
	// Dir is usually /var/log.
	Dir string
	// PodLogDir is the one other place to which links in Dir may lead.
	PodLogDir string
	// Queries turns on the parameter query and its options.
	Queries bool
}

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// A container chooses what its log says, so a browser must not run it.
	w.Header().Set("Content-Security-Policy", "sandbox")
	files := http.FileServer(logFiles{h})
	if !h.Queries {
		files.ServeHTTP(w, r)
		return
	}
	q, err := parseQuery(r.URL.Query())
	switch {
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	case q.isEmpty():
		files.ServeHTTP(w, r)
		return
	case r.URL.Path != "/" && r.URL.Path != "":
		http.Error(w, "a query cannot be combined with a path", http.StatusNotAcceptable)
		return
	}
	if err := q.validate(); err != nil {
		http.Error(w, err.Error(), http.StatusNotAcceptable)
		return
	}
	if len(q.files) == 0 {
		h.serveServices(w, r, q)
		return
	}
	file, err := h.open(q.files[0])
	if err != nil {
		http.Error(w, "query: "+err.Error(), http.StatusNotAcceptable)
		return
	}
	_ = file.Close()
	r = r.Clone(r.Context())
	r.URL.Path = q.files[0]
	files.ServeHTTP(w, r)
}

type logFiles struct{ Handler }

func (l logFiles) Open(name string) (http.File, error) {
	file, err := l.open(name)
	if err != nil {
		return nil, err
	}
	return file, nil
}

// open opens a file or directory among the logs. A pod that mounts /var/log can plant
// a link to any file of the host there, or a pipe that would never answer.
func (h Handler) open(name string) (*os.File, error) {
	refused := &fs.PathError{Op: "open", Path: name, Err: fs.ErrPermission}
	target, err := filepath.EvalSymlinks(filepath.Join(h.Dir, path.Clean("/"+name)))
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	for _, dir := range []string{h.Dir, h.PodLogDir} {
		top, err := filepath.EvalSymlinks(dir)
		if err != nil || dir == "" {
			continue
		}
		below, err := filepath.Rel(top, target)
		if err != nil || !filepath.IsLocal(below) {
			continue
		}
		file, err := openBelow(top, below)
		if err != nil {
			return nil, refused
		}
		if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() && !info.IsDir() {
			_ = file.Close()
			return nil, refused
		}
		return file, nil
	}
	return nil, refused
}

// openBelow stays within dir even if a link appears after the path was resolved.
func openBelow(dir, name string) (*os.File, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
}
