package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/crypto/bcrypt"
)

// ProvideDistribution puts Debian's docker-registry among a lab's tools. It is for [Options.Prepare].
func ProvideDistribution(ctx context.Context, dir string) error {
	bin, err := unpackPackage(ctx, "docker-registry", "docker-registry")
	if err != nil {
		return err
	}
	return os.Symlink(filepath.Join(bin, "docker-registry"), filepath.Join(dir, "bin", "docker-registry"))
}

// Distribution is a real registry on a workstation's loopback, which wants a login.
type Distribution struct {
	// Host is the first part of its images' names.
	Host               string
	Username, Password string

	process *Process
	client  *http.Client
}

const distributionConfig = `version: 0.1
log: {level: warn, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %[1]s/data}}
http: {addr: %[2]q, secret: lab}
auth: {htpasswd: {realm: lab, path: %[1]s/htpasswd}}
`

// StartDistribution starts an empty registry. The lab needs [ProvideDistribution].
func (w *Workstation) StartDistribution(ctx context.Context) (*Distribution, error) {
	d := &Distribution{Host: "127.0.0.1:5000", Username: "developer", Password: "open sesame"}
	d.client = &http.Client{Transport: &http.Transport{DialContext: w.Dial}}
	dir := filepath.Join(filepath.Dir(w.Home), "registry")
	hash, err := bcrypt.GenerateFromPassword([]byte(d.Password), bcrypt.MinCost)
	config := filepath.Join(dir, "config.yaml")
	if err := errors.Join(err,
		writeFile(filepath.Join(dir, "htpasswd"), fmt.Appendf(nil, "%s:%s\n", d.Username, hash)),
		writeFile(config, fmt.Appendf(nil, distributionConfig, dir, d.Host)),
	); err != nil {
		return nil, err
	}
	d.process = w.Process(filepath.Base(filepath.Dir(w.Home))+"-registry", w.RootCommand(context.WithoutCancel(ctx), w.lab.path("bin", "docker-registry"), "serve", config))
	if err := d.process.Start(); err != nil {
		return nil, err
	}
	return d, d.process.Await(ctx, func(ctx context.Context) error {
		_, err := d.send(ctx, http.MethodGet, d.url(""), "", nil)
		return err
	})
}

// Close stops the registry.
func (d *Distribution) Close() error { return d.process.Stop(syscall.SIGKILL) }

func (d *Distribution) url(path string) string { return "http://" + d.Host + "/v2/" + path }

// send returns the answer's Location.
func (d *Distribution) send(ctx context.Context, method, url, mediaType string, body []byte) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	request.SetBasicAuth(d.Username, d.Password)
	request.Header.Set("Content-Type", mediaType)
	response, err := d.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); response.StatusCode >= 300 {
		return "", fmt.Errorf("%s %s: %s: %s", method, url, response.Status, text)
	}
	return response.Header.Get("Location"), nil
}

type descriptor struct {
	MediaType string `json:"mediaType"`
	Digest    string `json:"digest"`
	Size      int    `json:"size"`
}

func (d *Distribution) upload(ctx context.Context, repository, mediaType string, blob []byte) (descriptor, error) {
	described := descriptor{mediaType, digest(blob), len(blob)}
	location, err := d.send(ctx, http.MethodPost, d.url(repository+"/blobs/uploads/"), "", nil)
	if err == nil {
		_, err = d.send(ctx, http.MethodPut, location+"&digest="+described.Digest, "application/octet-stream", blob)
	}
	return described, err
}

// Push uploads an image that has been fetched, and returns its full name.
func (d *Distribution) Push(ctx context.Context, image DebianImage) (string, error) {
	repository, tag, _ := strings.Cut(image.Name, ":")
	files, err := image.Fetch(ctx)
	if err != nil {
		return "", err
	}
	var layers []descriptor
	var diffIDs []string
	for i := range len(files) + 1 {
		read := image.Files.archive
		if i < len(files) {
			read = func() ([]byte, error) { return os.ReadFile(files[i]) }
		}
		blob, err := read()
		if err != nil {
			return "", err
		}
		layer, err := d.upload(ctx, repository, "application/vnd.oci.image.layer.v1.tar", blob)
		if err != nil {
			return "", err
		}
		layers, diffIDs = append(layers, layer), append(diffIDs, layer.Digest)
	}
	text, err := json.Marshal(map[string]any{
		"architecture": runtime.GOARCH, "os": "linux", "config": image.Config,
		"rootfs": map[string]any{"type": "layers", "diff_ids": diffIDs},
	})
	if err != nil {
		return "", err
	}
	config, err := d.upload(ctx, repository, "application/vnd.oci.image.config.v1+json", text)
	if err != nil {
		return "", err
	}
	if text, err = json.Marshal(map[string]any{"schemaVersion": 2, "mediaType": manifestType, "config": config, "layers": layers}); err == nil {
		_, err = d.send(ctx, http.MethodPut, d.url(repository+"/manifests/"+tag), manifestType, text)
	}
	return d.Host + "/" + image.Name, err
}
