package lab

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// The images that every node has.
const (
	BusyboxImage = "lab.test/busybox:1"
	PauseImage   = "lab.test/pause:1"
)

// Image is an image of one layer, made on this machine.
type Image struct {
	Names  []string
	Config ImageConfig
	Files  Files
}

// ImageConfig is how an image runs. Env always starts with a PATH.
type ImageConfig struct {
	User, WorkingDir     string
	Entrypoint, Cmd, Env []string
	StopSignal           string              `json:",omitzero"`
	Volumes              map[string]struct{} `json:",omitzero"`
}

// Files is a root filesystem, by path. A path that ends in a slash is a
// directory; parents need no entry.
type Files map[string]File

// File is a regular file or a directory, or with Link a symbolic link.
type File struct {
	Data []byte
	// Mode is as for chmod, such as 0o4755. Zero means 0o755.
	Mode int64
	Link string
}

// Busybox returns a new root filesystem that holds busybox and little else.
func Busybox() (Files, error) {
	const program = "/bin/busybox"
	binary, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	applets, err := exec.Command(program, "--list").Output()
	if err != nil {
		return nil, err
	}
	files := Files{
		"usr/bin/env": {Link: program},
		"etc/passwd":  {Data: []byte("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"), Mode: 0o644},
		"etc/group":   {Data: []byte("root:x:0:\nnogroup:x:65534:\n"), Mode: 0o644},
		"root/":       {},
		"tmp/":        {Mode: 0o1777},
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		files["bin/"+applet] = File{Link: "busybox"}
	}
	files["bin/busybox"] = File{Data: binary}
	return files, nil
}

func pauseCommand() []string { return []string{"sleep", "2147483647"} }

func baseImages() ([]Image, error) {
	files, err := Busybox()
	return []Image{
		{[]string{BusyboxImage}, ImageConfig{Cmd: []string{"sh"}}, files},
		{[]string{PauseImage}, ImageConfig{Entrypoint: pauseCommand()}, files},
	}, err
}

// archive returns the files as a tar archive, the same for the same files.
func (f Files) archive() ([]byte, error) {
	all := Files{}
	for name, file := range f {
		name = strings.TrimPrefix(name, "/")
		all[name] = file
		for dir := path.Dir(path.Clean(name)); dir != "."; dir = path.Dir(dir) {
			if _, ok := all[dir+"/"]; !ok {
				all[dir+"/"] = File{}
			}
		}
	}
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		file := all[name]
		header := &tar.Header{Name: name, Mode: file.Mode, Size: int64(len(file.Data)), Linkname: file.Link}
		if file.Mode == 0 {
			header.Mode = 0o755
		}
		if file.Link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		if err := w.WriteHeader(header); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if _, err := w.Write(file.Data); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	err := w.Close()
	return out.Bytes(), err
}

func digest(blob []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(blob)) }

// blobs returns the image's OCI configuration and its layer.
func (i Image) blobs() (config, layer []byte, err error) {
	if layer, err = i.Files.archive(); err != nil {
		return nil, nil, err
	}
	i.Config.Env = append([]string{"PATH=/bin:/usr/bin"}, i.Config.Env...)
	config, err = json.Marshal(map[string]any{
		"architecture": runtime.GOARCH, "os": "linux", "config": i.Config,
		"rootfs": map[string]any{"type": "layers", "diff_ids": []string{digest(layer)}},
	})
	return config, layer, err
}

// ID returns the ID that a runtime gives the image.
func (i Image) ID() (string, error) {
	config, _, err := i.blobs()
	return digest(config), err
}

// BaseImageArchive returns the images that every node has, for "ctr images import".
func BaseImageArchive() ([]byte, error) {
	images, err := baseImages()
	if err != nil {
		return nil, err
	}
	return imageArchive(images)
}

// imageArchive packs images in the format of "docker save".
func imageArchive(images []Image) ([]byte, error) {
	type entry struct {
		Config           string
		Layers, RepoTags []string
	}
	var entries []entry
	files := Files{}
	add := func(blob []byte) string {
		name := digest(blob)
		files[name] = File{Data: blob}
		return name
	}
	for _, image := range images {
		config, layer, err := image.blobs()
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry{add(config), []string{add(layer)}, image.Names})
	}
	manifest, err := json.Marshal(entries)
	if err != nil {
		return nil, err
	}
	files["manifest.json"] = File{Data: manifest}
	return files.archive()
}

// Import puts images into the node's runtime.
func (n *Node) Import(ctx context.Context, images ...Image) error {
	archive, err := imageArchive(images)
	if err != nil {
		return err
	}
	if n.Kind == OCI {
		return n.loadIntoStore(ctx, bytes.NewReader(archive))
	}
	args := []string{"--address=" + n.Socket, "--namespace=k8s.io", "images", "import"}
	if n.Kind != Containerd16 {
		args = append(args, "--local")
	}
	cmd := exec.CommandContext(ctx, filepath.Join(n.Kind.bin(n.lab.Dir), "ctr"), append(args, "-")...)
	cmd.Stdin = bytes.NewReader(archive)
	if err := run(cmd); err != nil {
		return err
	}
	return n.awaitImages(ctx, images)
}
