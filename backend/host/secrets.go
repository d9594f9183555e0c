package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/sys/volume"
)

// A pod's volumes with secrets lie in a directory of its own on a tmpfs. Containers
// reach it through the pod's memoryLink, so it can be made anew after a reboot.
const memoryDirPrefix = "keelet-pod-"

func holdsSecrets(v *v1.Volume) bool {
	if v.Secret != nil {
		return true
	}
	return v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(s v1.VolumeProjection) bool {
		return s.Secret != nil || s.ServiceAccountToken != nil || s.PodCertificate != nil
	})
}

// placeInMemory returns the directory for the files of a volume with secrets. It
// needs the pod's files locked.
func (b *Backend) placeInMemory(p *pod, name string) (string, error) {
	link := p.volumeDir(name)
	if info, err := os.Lstat(link); err == nil && info.IsDir() {
		return link, nil // It is on disk already, and running containers use that path.
	}
	dir, err := p.ensureMemoryDir()
	if err != nil {
		return "", err
	}
	if dir == "" {
		b.opts.Log.Warn("this user has no tmpfs, so a volume with secrets is kept on disk", "pod", p.ref, "volume", name)
		return link, volume.RemoveAll(link)
	}
	if err := os.MkdirAll(filepath.Dir(link), 0o755); err != nil {
		return "", err
	}
	if err := os.Symlink(filepath.Join("..", memoryLink, volumesDir, name), link); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return filepath.Join(dir, volumesDir, name), nil
}

// ensureMemoryDir returns "" if the user has no tmpfs.
func (p *pod) ensureMemoryDir() (string, error) {
	if dir := p.memoryDir(); dir != "" {
		return dir, nil
	}
	link := filepath.Join(p.dir, memoryLink)
	for _, base := range []string{p.dir, os.Getenv("XDG_RUNTIME_DIR"), "/dev/shm", "/run"} {
		if !filepath.IsAbs(base) || !isWritableMemory(base) {
			continue
		}
		// The link comes first, so that a crash leaves no directory that nothing names.
		dir := filepath.Join(base, memoryDirPrefix+newID())
		if err := volume.RemoveAll(link); err != nil {
			return "", err
		}
		if err := os.Symlink(dir, link); err != nil {
			return "", err
		}
		return dir, os.Mkdir(dir, privateDir)
	}
	return "", nil
}

// memoryDir returns "" unless the pod has one. After a reboot the name may be
// another user's.
func (p *pod) memoryDir() string {
	dir, _ := os.Readlink(filepath.Join(p.dir, memoryLink))
	info, err := os.Lstat(dir)
	if err != nil || !info.IsDir() {
		return ""
	}
	isOurs := strings.HasPrefix(filepath.Base(dir), memoryDirPrefix) && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
	if !isOurs {
		return ""
	}
	return dir
}

func (p *pod) removeMemoryDir() error {
	if dir := p.memoryDir(); dir != "" {
		return volume.RemoveAll(dir)
	}
	return nil
}

// snapshotsDir holds a container's sub-paths of the volumes in memory.
func (c *container) snapshotsDir() string {
	return filepath.Join(c.pod.dir, memoryLink, fmt.Sprintf("%s.%d", c.name, c.attempt))
}

func (c *container) removeSnapshots() error {
	if c.pod.memoryDir() == "" {
		return nil
	}
	return volume.RemoveAll(c.snapshotsDir())
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}
