package lab

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"time"
)

const manifestType = "application/vnd.oci.image.manifest.v1+json"

// Registry serves images over plain HTTP on the loopback address, which every
// runtime allows. It can ask for a login, and stall.
type Registry struct {
	// Host is the first part of its images' names.
	Host   string
	server *httptest.Server

	mu                 sync.Mutex
	objects            map[string]object // by digest, and manifests by repository:tag too
	username, password string
	stall              chan struct{}
	downloads          int
}

type object struct {
	data  []byte
	layer bool
}

// NewRegistry starts an empty registry that anyone may read.
func NewRegistry() *Registry {
	r := &Registry{objects: map[string]object{}}
	r.server = httptest.NewServer(http.HandlerFunc(r.serve))
	r.Host = r.server.Listener.Addr().String()
	return r
}

// Close stops the registry.
func (r *Registry) Close() {
	r.server.CloseClientConnections()
	r.server.Close()
}

// Push serves an image as repository:tag, and returns its full name.
func (r *Registry) Push(name string, image Image) (string, error) {
	config, layer, err := image.blobs()
	if err != nil {
		return "", err
	}
	describe := func(mediaType string, blob []byte) map[string]any {
		return map[string]any{"mediaType": mediaType, "digest": digest(blob), "size": len(blob)}
	}
	manifest, err := json.Marshal(map[string]any{
		"schemaVersion": 2, "mediaType": manifestType,
		"config": describe("application/vnd.oci.image.config.v1+json", config),
		"layers": []any{describe("application/vnd.oci.image.layer.v1.tar", layer)},
	})
	if err != nil {
		return "", err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.objects[name], r.objects[digest(manifest)] = object{data: manifest}, object{data: manifest}
	r.objects[digest(config)], r.objects[digest(layer)] = object{data: config}, object{data: layer, layer: true}
	return r.Host + "/" + name, nil
}

// RequireLogin refuses every request that lacks these credentials.
func (r *Registry) RequireLogin(username, password string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.username, r.password = username, password
}

// Stall holds back every layer until resume is called.
func (r *Registry) Stall() (resume func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	stall := make(chan struct{})
	r.stall = stall
	return func() { close(stall) }
}

// Downloads counts the requests for a layer, stalled ones too.
func (r *Registry) Downloads() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.downloads
}

// serve answers /v2/REPOSITORY/manifests/REFERENCE and /v2/REPOSITORY/blobs/DIGEST.
func (r *Registry) serve(w http.ResponseWriter, request *http.Request) {
	username, password, _ := request.BasicAuth()
	repository, key, isManifest := strings.Cut(strings.TrimPrefix(request.URL.Path, "/v2/"), "/manifests/")
	if !isManifest {
		key = path.Base(request.URL.Path)
	} else if !strings.HasPrefix(key, "sha256:") {
		key = repository + ":" + key
	}

	r.mu.Lock()
	allowed := r.username == "" || username == r.username && password == r.password
	found, exists := r.objects[key]
	var stall chan struct{}
	if allowed && found.layer && request.Method == http.MethodGet {
		r.downloads++
		stall = r.stall
	}
	r.mu.Unlock()

	switch {
	case !allowed:
		w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
		w.WriteHeader(http.StatusUnauthorized)
		return
	case !exists:
		w.WriteHeader(http.StatusNotFound)
		return
	case isManifest:
		w.Header().Set("Content-Type", manifestType)
	case stall != nil:
		select {
		case <-stall:
		case <-request.Context().Done():
			return
		}
	}
	w.Header().Set("Docker-Content-Digest", digest(found.data))
	http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(found.data))
}
