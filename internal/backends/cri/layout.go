package cri

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
)

// What a pod's directory holds.
const (
	volumesDir    = "volumes"
	pluginsDir    = "plugins"
	subPathsDir   = "volume-subpaths"
	containersDir = "containers"
	hostsFile     = "etc-hosts"
	userRangeFile = "userns"
)

// The kubelet's volume plugins, as its directories spell them.
const (
	pluginEmptyDir    = "kubernetes.io~empty-dir"
	pluginConfigMap   = "kubernetes.io~configmap"
	pluginSecret      = "kubernetes.io~secret"
	pluginProjected   = "kubernetes.io~projected"
	pluginDownwardAPI = "kubernetes.io~downward-api"
	pluginLocal       = "kubernetes.io~local-volume"
)

// pluginOf returns the plugin of a volume that lives in the pod's directory, or
// nothing for any other.
func pluginOf(v *v1.Volume) string {
	switch {
	case v.EmptyDir != nil:
		return pluginEmptyDir
	case v.ConfigMap != nil:
		return pluginConfigMap
	case v.Secret != nil:
		return pluginSecret
	case v.Projected != nil:
		return pluginProjected
	case v.DownwardAPI != nil:
		return pluginDownwardAPI
	}
	return ""
}

// holdsFiles reports whether the agent writes a volume's content.
func holdsFiles(v *v1.Volume) bool { return pluginOf(v) != "" && v.EmptyDir == nil }

func (b *Backend) podDir(uid types.UID, below ...string) string {
	return filepath.Join(b.opts.RootDir, "pods", string(uid), filepath.Join(below...))
}

// podDirs returns the pods that have a directory.
func (b *Backend) podDirs() ([]types.UID, error) {
	names, err := subdirectories(b.podDir(""))
	var uids []types.UID
	for _, name := range names {
		if name != "lost+found" { // Where pods/ is a file system of its own.
			uids = append(uids, types.UID(name))
		}
	}
	return uids, err
}

// readyMarker is the file that says that a volume has been set up.
func (b *Backend) readyMarker(uid types.UID, plugin, volume string) string {
	return b.podDir(uid, pluginsDir, plugin, volume, "ready")
}

func (b *Backend) messageFile(k key) string {
	return b.podDir(k.pod, containersDir, k.name, fmt.Sprintf("%08x", k.attempt))
}

// logDir cuts a pod's name short where the whole would be too long for a directory.
func (b *Backend) logDir(pod backend.PodRef) string {
	room := max(maxFileName-len(pod.Namespace)-len(pod.UID)-len("__"), 0)
	return filepath.Join(b.opts.LogDir, pod.Namespace+"_"+cut(pod.Name, room)+"_"+string(pod.UID))
}

const maxFileName = 255

func cut(text string, length int) string { return text[:min(len(text), length)] }

// logName is a container's log, relative to its pod's log directory.
func logName(k key) string { return fmt.Sprintf("%s/%d.log", k.name, k.attempt) }

func (b *Backend) logFile(pod backend.PodRef, k key) string {
	return filepath.Join(b.logDir(pod), logName(k))
}

// loggedPods returns the pods that have a log directory.
func (b *Backend) loggedPods() ([]backend.PodRef, error) {
	names, err := subdirectories(b.opts.LogDir)
	var refs []backend.PodRef
	for _, name := range names {
		if parts := strings.SplitN(name, "_", 3); len(parts) == 3 && isPathElement(parts[2]) {
			refs = append(refs, backend.PodRef{Namespace: parts[0], Name: parts[1], UID: types.UID(parts[2])})
		}
	}
	return refs, err
}

// named fills in the names of a pod that is known by its UID only, if it has logs.
func (b *Backend) named(pod backend.PodRef) (backend.PodRef, error) {
	if pod.Name != "" {
		return pod, nil
	}
	refs, err := b.loggedPods()
	for _, ref := range refs {
		if ref.UID == pod.UID {
			return ref, nil
		}
	}
	return pod, err
}

// checkNames refuses an identity that would lead a path out of its directory.
func checkNames(pod backend.PodRef, names ...string) error {
	// In a path, the pod's name and namespace come with more text around them.
	for _, name := range append(names, string(pod.UID), pod.Namespace+"_"+pod.Name) {
		if !isPathElement(name) {
			return backend.Errorf(backend.ErrPermanent, "%q cannot be the name of a directory", name)
		}
	}
	return nil
}

func isPathElement(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}

// readDir takes an absent directory for an empty one.
func readDir(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	return entries, ignoreAbsent(err)
}

func subdirectories(dir string) ([]string, error) {
	entries, err := readDir(dir)
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// ensureFile creates an empty file and its directory, if there is none.
func ensureFile(path string, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	return errors.Join(file.Chmod(mode), file.Close())
}
