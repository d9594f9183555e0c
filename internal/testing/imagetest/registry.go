package imagetest

import (
	"bytes"
	"encoding/json"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
)

// Registry is the handler of a registry that anyone may read. A test wraps it for logins
// and faults. The zero value is empty.
type Registry struct {
	mu       sync.Mutex
	blobs    Blobs
	tags     map[string]digest.Digest
	requests map[digest.Digest]int
}

// Push serves an image, or an index of several, as repository:tag. It returns the digest.
func (r *Registry) Push(name string, images ...Image) digest.Digest {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.prepare()
	r.tags[name] = r.blobs.Add(images...).Digest
	return r.tags[name]
}

// PushManifest serves any text as the manifest of repository:tag.
func (r *Registry) PushManifest(name, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.prepare()
	r.tags[name] = r.blobs.add("", []byte(text)).Digest
}

// Replace serves other content under a digest.
func (r *Registry) Replace(id digest.Digest, data []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.blobs[id] = data
}

// Requests counts the requests for a digest.
func (r *Registry) Requests(id digest.Digest) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.requests[id]
}

func (r *Registry) prepare() {
	if r.blobs == nil {
		r.blobs, r.tags, r.requests = Blobs{}, map[string]digest.Digest{}, map[digest.Digest]int{}
	}
}

func (r *Registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if request.URL.Path == "/v2/" {
		return
	}
	repository, tag, isManifest := strings.Cut(strings.TrimPrefix(request.URL.Path, "/v2/"), "/manifests/")
	r.mu.Lock()
	r.prepare()
	id, ok := r.tags[repository+":"+tag]
	if !ok {
		id = digest.Digest(path.Base(request.URL.Path))
	}
	data, ok := r.blobs[id]
	r.requests[id]++
	r.mu.Unlock()
	if !ok {
		http.Error(w, `{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}`, http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	if document := (struct{ MediaType string }{}); isManifest && json.Unmarshal(data, &document) == nil {
		w.Header().Set("Content-Type", document.MediaType)
	}
	w.Header().Set("Docker-Content-Digest", id.String())
	http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(data))
}
