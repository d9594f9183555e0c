package poddir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/crilog"
	"github.com/keelet/keelet/internal/sys/volume"
)

// Logs is the log directories of all pods.
type Logs struct {
	Dir string
	// LinkDir holds a link to each log. If it is empty, no links are made.
	LinkDir string
}

const maxFileName = 255

func truncate(text string, length int) string { return text[:min(len(text), length)] }

// PodDir returns a pod's log directory. The pod's name is cut short where the whole would
// be too long for a directory.
func (l Logs) PodDir(pod backend.PodRef) string {
	room := max(maxFileName-len(pod.Namespace)-len(pod.UID)-len("__"), 0)
	return filepath.Join(l.Dir, pod.Namespace+"_"+truncate(pod.Name, room)+"_"+string(pod.UID))
}

// ContainerDir returns the directory with the logs of all attempts of a container.
func (l Logs) ContainerDir(pod backend.PodRef, name string) string {
	return filepath.Join(l.PodDir(pod), name)
}

// LogName returns the path of a container's log, relative to [Logs.PodDir].
func LogName(key backend.ContainerKey) string { return fmt.Sprintf("%s/%d.log", key.Name, key.Attempt) }

// File returns the path of a container's log.
func (l Logs) File(key backend.ContainerKey) string {
	return filepath.Join(l.PodDir(key.Pod), LogName(key))
}

// CreatePodDir makes a pod's log directory. It keeps other users out of the directory of
// all logs, unless an operator has made that already.
func (l Logs) CreatePodDir(pod backend.PodRef) error {
	if err := os.MkdirAll(filepath.Dir(l.Dir), 0o755); err != nil {
		return err
	}
	if err := os.MkdirAll(l.Dir, 0o750); err != nil {
		return err
	}
	return os.MkdirAll(l.PodDir(pod), 0o755)
}

// CreateContainerDir makes the directory of a container's log.
func (l Logs) CreateContainerDir(key backend.ContainerKey) error {
	return os.MkdirAll(l.ContainerDir(key.Pod, key.Name), 0o755)
}

// IsEmpty reports whether it is certain that no pod has a log directory.
func (l Logs) IsEmpty() bool {
	entries, err := readDir(l.Dir)
	return err == nil && len(entries) == 0
}

// Pods returns the pods that have a log directory.
func (l Logs) Pods() ([]backend.PodRef, error) {
	names, err := subdirectories(l.Dir)
	var refs []backend.PodRef
	for _, name := range names {
		if parts := strings.SplitN(name, "_", 3); len(parts) == 3 && isPathElement(parts[2]) {
			refs = append(refs, backend.PodRef{Namespace: parts[0], Name: parts[1], UID: types.UID(parts[2])})
		}
	}
	return refs, err
}

// CompleteRef fills in the names of a pod that is known by its UID only, if it has logs.
func (l Logs) CompleteRef(pod backend.PodRef) (backend.PodRef, error) {
	if pod.Name != "" {
		return pod, nil
	}
	refs, err := l.Pods()
	for _, ref := range refs {
		if ref.UID == pod.UID {
			return ref, nil
		}
	}
	return pod, err
}

// LastAttempts returns the highest attempt of each container that has a log, or nil if none has.
func (l Logs) LastAttempts(pod backend.PodRef) (map[string]uint32, error) {
	names, err := subdirectories(l.PodDir(pod))
	if err != nil {
		return nil, err
	}
	var attempts map[string]uint32
	for _, name := range names {
		logs, err := readDir(l.ContainerDir(pod, name))
		if err != nil {
			return nil, err
		}
		for _, log := range logs {
			number, _, isLog := strings.Cut(log.Name(), ".log")
			attempt, err := strconv.ParseUint(number, 10, 32)
			if !isLog || err != nil {
				continue
			}
			if attempts == nil {
				attempts = map[string]uint32{}
			}
			attempts[name] = max(attempts[name], uint32(attempt))
		}
	}
	return attempts, nil
}

// linkStem cuts the start of a link's name to leave room for ".log".
func linkStem(stem string) string { return truncate(stem, maxFileName-len(".log")) }

// Link makes the link from which log shippers learn a container's identity, unless it exists.
func (l Logs) Link(key backend.ContainerKey, id string) error {
	if l.LinkDir == "" {
		return nil
	}
	link := filepath.Join(l.LinkDir, linkStem(key.Pod.Name+"_"+key.Pod.Namespace+"_"+key.Name+"-"+id)+".log")
	err := os.Symlink(l.File(key), link)
	if errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(l.LinkDir, 0o755); err != nil {
			return err
		}
		err = os.Symlink(l.File(key), link)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// unlink removes those of a pod's links whose targets match. It goes by the
// target because the ID in the name is not known once the container has gone.
func (l Logs) unlink(pod backend.PodRef, matches func(target string) bool) error {
	if l.LinkDir == "" {
		return nil
	}
	links, err := readDir(l.LinkDir)
	prefix := linkStem(pod.Name)
	for _, link := range links {
		if !strings.HasPrefix(link.Name(), prefix) {
			continue
		}
		path := filepath.Join(l.LinkDir, link.Name())
		if target, _ := os.Readlink(path); target != "" && matches(target) {
			err = errors.Join(err, ignoreAbsent(os.Remove(path)))
		}
	}
	return err
}

// RemoveContainer removes a container's log, with its rotations and its link.
func (l Logs) RemoveContainer(key backend.ContainerKey) error {
	log := l.File(key)
	return errors.Join(l.unlink(key.Pod, func(target string) bool { return target == log }), crilog.Remove(log))
}

// RemovePod removes all of a pod's logs and links. It goes by the UID, since a static pod
// may have had other logs under another name.
func (l Logs) RemovePod(uid types.UID) error {
	refs, err := l.Pods()
	if err != nil {
		return err
	}
	for _, ref := range refs {
		if ref.UID != uid {
			continue
		}
		dir := l.PodDir(ref)
		if err := l.unlink(ref, func(target string) bool { return strings.HasPrefix(target, dir+"/") }); err != nil {
			return err
		}
		if err := volume.RemoveAll(dir); err != nil {
			return err
		}
	}
	return nil
}
