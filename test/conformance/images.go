package conformance

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/keelet/keelet/test/lab"
)

// provideImages makes stand-ins for upstream's test images, puts them on the node
// and in the registry, and returns the environment that leads the specs to them.
func (r *run) provideImages(ctx context.Context, l *lab.Lab, node *lab.Node, registry *lab.Registry) ([]string, error) {
	list := filepath.Join(l.Dir, "registries.yaml")
	text := fmt.Sprintf("promoterE2eRegistry: %[1]s\ngcRegistry: %[1]s\nsigStorageRegistry: %[1]s\ninvalidRegistry: %[1]s/invalid\nprivateRegistry: %[1]s/private\n", registry.Host)
	if err := os.WriteFile(list, []byte(text), 0o600); err != nil {
		return nil, err
	}
	env := append(os.Environ(), "KUBE_TEST_REPO_LIST="+list)
	cmd := exec.CommandContext(ctx, "e2e.test", "--list-images")
	cmd.Env = env
	wanted, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("list the images: %w", err)
	}
	// The list shows the images of CSI's manifests in their own registries, though the specs ask this one.
	names := strings.Fields(regexp.MustCompile(`registry\.k8s\.io/[^/\s]+/`).ReplaceAllString(string(wanted), registry.Host+"/"))
	// It also has an older tag than the manifest of the sample device plugin.
	names = append(names, registry.Host+"/sample-device-plugin:1.8.0")
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	images, err := standIns(ctx, l, registry)
	if err == nil {
		err = addDriverImages(images, r.drivers)
	}
	if err != nil {
		return nil, err
	}
	var all []lab.Image
	for repository, image := range images {
		for _, name := range names {
			if tag, ok := strings.CutPrefix(name, registry.Host+"/"+repository+":"); ok {
				image.Names = append(image.Names, name)
				if _, err := registry.Push(repository+":"+tag, image); err != nil {
					return nil, err
				}
			}
		}
		all = append(all, image)
	}
	return env, node.Import(ctx, all...)
}

// standIns returns the images by repository.
func standIns(ctx context.Context, l *lab.Lab, registry *lab.Registry) (map[string]lab.Image, error) {
	base, err := lab.Busybox()
	if err != nil {
		return nil, err
	}
	shell := func(script string) []string { return []string{"sh", "-c", script} }
	pause := lab.Image{Files: maps.Clone(base), Config: lab.ImageConfig{Entrypoint: shell(`trap "exit 0" TERM INT; sleep 2147483647 & wait`)}}

	// Debian's busybox shell is older than upstream's, and drops variables with a
	// dash in their name. So "sh" is bash; "/bin/sh" stays, for its error texts.
	shellErr := addProgram(base, "bin/bash", "bash-static", 0)
	base["usr/local/bin/sh"] = lab.File{Link: "/bin/bash"}
	base["var/tmp/"] = base["tmp/"]
	base["etc/nsswitch.conf"] = lab.File{Data: []byte("hosts: files\n"), Mode: 0o644}

	agnhost, setuid, kitten := maps.Clone(base), maps.Clone(base), maps.Clone(base)
	agnhost["bin/sh"] = lab.File{Link: "bash"} // Busybox would run its own nc, which lacks UDP.
	agnhost["agnhost-2"] = lab.File{Link: "agnhost"}
	// The volume specs run the node's own mkfs and losetup, through an nsenter that is not busybox's.
	onNode := []string{"PATH=/usr/local/bin:/bin:/usr/bin:/usr/sbin:/sbin"}
	addImageUser(agnhost)
	nginx, nautilus, glibc := maps.Clone(base), maps.Clone(base), maps.Clone(base)
	glibc["bin/sh"] = lab.File{Link: "bash"} // Busybox would run its own dd, which cannot bypass the cache.
	nginx["usr/share/nginx/html/index.html"] = lab.File{Data: []byte("Welcome to nginx!\n"), Mode: 0o644}
	nautilus["data.json"] = lab.File{Data: []byte(`{"image": "nautilus.jpg"}`), Mode: 0o644}
	serve := func(dir string) lab.ImageConfig {
		return lab.ImageConfig{Cmd: shell(`trap "exit 0" TERM; httpd -f -p 80 -h ` + dir + ` & wait`)}
	}
	kitten["data.json"] = lab.File{Data: []byte(`{"image": "kitten.jpg"}`), Mode: 0o644}
	kitten["etc/os-release"] = lab.File{Data: []byte(`NAME="A stand-in for Alpine Linux"`), Mode: 0o644}
	server, issueErr := l.Issue("localhost")
	if err := errors.Join(shellErr, issueErr); err != nil {
		return nil, err
	}
	sh := lab.ImageConfig{Cmd: []string{"sh"}, Env: []string{"PATH=/usr/local/bin:/bin:/usr/bin"}}
	return map[string]lab.Image{
			"pause":             pause,
			"busybox":           {Files: base, Config: sh},
			"glibc-dns-testing": {Files: glibc, Config: sh},
			"kitten":            {Files: kitten, Config: sh},
			"nonroot":           {Files: base, Config: lab.ImageConfig{Cmd: sh.Cmd, User: "1234"}},
			"nonewprivs":        {Files: setuid, Config: lab.ImageConfig{Cmd: []string{"nnp"}}},
			"agnhost":           {Files: agnhost, Config: lab.ImageConfig{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}, Env: onNode}},
			"nginx":             {Files: nginx, Config: serve("/usr/share/nginx/html")},
			"nautilus":          {Files: nautilus, Config: serve("/")},
		}, errors.Join(
			addProgram(setuid, "bin/nnp", "nonewprivs", 0o4755),
			addProgram(agnhost, "agnhost", "agnhost", 0),
			addProgram(agnhost, "usr/bin/curl", "curl", 0),
			addProgram(agnhost, "bin/nc", "nc.openbsd", 0),
			addProgram(agnhost, "bin/nsenter", "nsenter", 0),
			addProgram(agnhost, "usr/bin/getent", "getent", 0),
			addProgram(glibc, "usr/bin/getent", "getent", 0),
			addProgram(glibc, "bin/dd", "dd", 0),
			addFile(agnhost, "localhost.crt", server.Cert, 0o644),
			addFile(agnhost, "localhost.key", server.Key, 0o644),
			addServedImage(ctx, agnhost, registry, pause),
		)
}

// addImageUser adds the user and the groups that the specs of supplemental groups expect in agnhost.
func addImageUser(files lab.Files) {
	for name, lines := range map[string]string{
		"etc/passwd": "user-defined-in-image:x:1000:1000::/:/bin/sh\n",
		"etc/group":  "user-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\n",
	} {
		files[name] = lab.File{Data: slices.Concat(files[name].Data, []byte(lines)), Mode: 0o644}
	}
}

func addFile(files lab.Files, name, source string, mode int64) error {
	data, err := os.ReadFile(source)
	files[strings.TrimPrefix(name, "/")] = lab.File{Data: data, Mode: mode}
	return err
}

// addProgram copies a program from the PATH, with its libraries.
func addProgram(files lab.Files, name, program string, mode int64) error {
	path, err := exec.LookPath(program)
	if err != nil {
		return err
	}
	errs := []error{addFile(files, name, path, mode)}
	libraries, _ := exec.Command("ldd", path).Output() // It fails on a static program.
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1) {
		errs = append(errs, addFile(files, library, library, 0))
	}
	return errors.Join(errs...)
}

// addServedImage lays an image out as "agnhost fake-registry-server" serves pause:testing.
func addServedImage(ctx context.Context, files lab.Files, registry *lab.Registry, image lab.Image) error {
	const dir = "var/registry/pause/"
	// With a content of its own, the image is not on the node under another name.
	image.Files = maps.Clone(image.Files)
	image.Files["private"] = lab.File{}
	if _, err := registry.Push("served:1", image); err != nil {
		return err
	}
	mirror := func(kind, reference string) (data []byte, digest string, err error) {
		data, err = fetch(ctx, "http://"+registry.Host+"/v2/served/"+kind+"/"+reference)
		hash := fmt.Sprintf("%x", sha256.Sum256(data))
		files[dir+kind+"/sha256/"+hash[:2]+"/"+hash+"/data"] = lab.File{Data: data, Mode: 0o644}
		return data, "sha256:" + hash, err
	}
	text, digest, err := mirror("manifests", "1")
	if err != nil {
		return err
	}
	files[dir+"manifests/testing"] = lab.File{Data: []byte(digest), Mode: 0o644}
	var manifest struct {
		Config struct{ Digest string }
		Layers []struct{ Digest string }
	}
	if err := json.Unmarshal(text, &manifest); err != nil {
		return err
	}
	for _, blob := range append(manifest.Layers, manifest.Config) {
		if _, _, err := mirror("blobs", blob.Digest); err != nil {
			return err
		}
	}
	return nil
}

func fetch(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}
