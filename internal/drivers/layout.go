package drivers

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/volumes"
)

const dirMode = 0o750

// layout gives the kubelet's paths.
type layout struct {
	// Drivers are given paths below root. The mount table has them below resolvedRoot.
	root, resolvedRoot string
}

// escape makes a name one element of a path.
func escape[S ~string](name S) string { return strings.ReplaceAll(string(name), "/", "~") }

func (l layout) podDir(pod types.UID) string { return filepath.Join(l.root, "pods", string(pod)) }

func (l layout) pluginDir(plugin volumes.Plugin, below ...string) string {
	return filepath.Join(l.root, "plugins", string(plugin), filepath.Join(below...))
}

// volumeDir is a volume's own directory in a pod's.
func (l layout) volumeDir(pod types.UID, v volumes.Volume) string {
	plugin := string(v.Plugin)
	if v.Plugin == volumes.Flex {
		plugin = v.Driver
	}
	return filepath.Join(l.podDir(pod), "volumes", escape(plugin), escape(v.Name))
}

// target is where a volume of files is mounted for a pod.
func (l layout) target(pod types.UID, v volumes.Volume) string {
	if v.Plugin == volumes.CSI {
		return filepath.Join(l.volumeDir(pod, v), "mount")
	}
	return l.volumeDir(pod, v)
}

// deviceLink is the symbolic link that leads a pod to a block volume.
func (l layout) deviceLink(pod types.UID, v volumes.Volume) string {
	return filepath.Join(l.podDir(pod), "volumeDevices", escape(v.Plugin), escape(v.Name))
}

// podEntry is a name in a plugin's part of a pod's directory.
type podEntry struct {
	pod        types.UID
	name, path string
}

// podEntries lists what all pods have of a plugin, among their "volumes" or their "volumeDevices".
func (l layout) podEntries(kind string, plugin volumes.Plugin) (entries []podEntry, _ error) {
	pods, err := names(l.podDir(""))
	for _, pod := range pods {
		dir := filepath.Join(l.podDir(types.UID(pod)), kind, escape(plugin))
		found, podErr := names(dir)
		for _, name := range found {
			entries = append(entries, podEntry{types.UID(pod), name, filepath.Join(dir, name)})
		}
		err = errors.Join(err, podErr)
	}
	return entries, err
}

func (l layout) resolved(path string) string {
	return filepath.Join(l.resolvedRoot, strings.TrimPrefix(path, l.root))
}

// hasMountOption reports whether the topmost mount on a path below the root has an option of its
// file system. It reads the mount table, since a look at the path would hang with the volume's server.
func (l layout) hasMountOption(path, option string) (bool, error) {
	path = l.resolved(path)
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	return len(mounts) > 0 && slices.Contains(strings.Split(mounts[len(mounts)-1].VFSOptions, ","), option), err
}

// source is what a mount shows: a directory of a file system.
type source struct {
	major, minor int
	root         string
}

// sourceOf is zero if nothing is mounted on the path.
func (l layout) sourceOf(table []*mountinfo.Info, path string) (found source) {
	path = l.resolved(path)
	for _, m := range table {
		if m.Mountpoint == path {
			found = source{m.Major, m.Minor, m.Root}
		}
	}
	return found
}

// names lists a directory, which may be missing, without a look at any entry.
func names(dir string) ([]string, error) {
	file, err := os.Open(dir)
	if isAbsent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	found, err := file.Readdirnames(0)
	if isAbsent(err) {
		return nil, nil
	}
	slices.Sort(found)
	return found, err
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// removeEmpty removes files and empty directories in turn, and stops at one that it cannot. The
// kernel refuses a mount point.
func removeEmpty(paths ...string) error {
	for _, path := range paths {
		if err := os.Remove(path); err != nil && !isAbsent(err) {
			return err
		}
	}
	return nil
}
