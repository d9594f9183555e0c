package standalone

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/core/workloads"
)

// listTimeout bounds the listing of a runtime, which may hang.
const listTimeout = 5 * time.Second

// newUID returns a UUID of version 8 whose first half comes from a pod's fingerprint.
// So whatever is left of a pod says which manifest it stands for, even without a record.
func newUID(fingerprint string) types.UID {
	prefix := uidPrefix(fingerprint)
	return types.UID(prefix) + uuid.NewUUID()[len(prefix):]
}

func uidPrefix(fingerprint string) string {
	return fingerprint[:8] + "-" + fingerprint[8:12] + "-8" + fingerprint[12:15] + "-"
}

// leftover is a pod of an earlier run that has no readable record.
type leftover struct {
	// ref lacks the names if only a directory was found.
	ref     backend.PodRef
	created time.Time
}

// standsFor reports whether a stamped pod is the leftover's. A random UID, as the first
// release gave, says nothing of the content, and then the name decides.
func (l leftover) standsFor(pod *v1.Pod) bool {
	const versionAt = len("00000000-0000-")
	if uid := string(l.ref.UID); len(uid) > versionAt && uid[versionAt] == '8' {
		return strings.HasPrefix(uid, uidPrefix(pod.Annotations[files.ContentAnnotation]))
	}
	return l.ref.Namespace == pod.Namespace && l.ref.Name == pod.Name
}

// podDirs returns the pods that have a directory in a backend, which keeps them as
// WorkDir/BACKEND/pods/UID.
func podDirs(rootDir string) (map[types.UID]time.Time, error) {
	backends, err := readDirIfPresent(WorkDir(rootDir))
	if err != nil {
		return nil, err
	}
	found := map[types.UID]time.Time{}
	for _, b := range slices.DeleteFunc(backends, func(e fs.DirEntry) bool { return e.Type().IsRegular() }) {
		pods, err := readDirIfPresent(filepath.Join(WorkDir(rootDir), b.Name(), "pods"))
		if err != nil {
			return nil, err
		}
		for _, pod := range pods {
			if info, err := pod.Info(); err == nil && info.IsDir() {
				found[types.UID(pod.Name())] = info.ModTime()
			}
		}
	}
	return found, nil
}

func readDirIfPresent(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	if os.IsNotExist(err) {
		return nil, nil
	}
	return entries, err
}

// findLeftovers reads the pods' directories, which needs no runtime, and lists the
// backends, which may have pods whose directories are lost too.
func (s *session) findLeftovers(ctx context.Context, set *workloads.Set) ([]leftover, error) {
	dirs, err := podDirs(s.config.RootDir)
	if err != nil {
		return nil, err
	}
	found := map[types.UID]leftover{}
	for uid, changed := range dirs {
		found[uid] = leftover{backend.PodRef{UID: uid}, changed}
	}
	backends := []backend.Backend{s.config.Host}
	if slices.ContainsFunc(set.Pods, func(p workloads.Pod) bool { return !workloads.OnHost(p.Pod) }) {
		backends = append(backends, s.config.Containers)
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	for _, b := range backends {
		pods, _ := b.List(ctx) // The directories stand in for a runtime that is out of reach.
		for _, pod := range pods {
			l := leftover{pod.Ref, dirs[pod.Ref.UID]}
			if len(pod.Sandboxes) > 0 && !pod.Sandboxes[0].CreatedAt.IsZero() {
				l.created = pod.Sandboxes[0].CreatedAt
			}
			found[pod.Ref.UID] = l
		}
	}
	for _, recorded := range s.agent.Pods() {
		delete(found, recorded.Pod.UID)
	}
	leftovers := make([]leftover, 0, len(found))
	for _, l := range found {
		leftovers = append(leftovers, l)
	}
	slices.SortFunc(leftovers, func(a, b leftover) int { return b.created.Compare(a.created) })
	return leftovers, nil
}

// adoptLeftover gives a pod the identity of its newest leftover, if it has one.
func (s *session) adoptLeftover(pod *v1.Pod) {
	i := slices.IndexFunc(s.leftovers, func(l leftover) bool { return l.standsFor(pod) })
	if i < 0 {
		return
	}
	pod.UID, pod.CreationTimestamp = s.leftovers[i].ref.UID, metav1.NewTime(s.leftovers[i].created)
	s.leftovers = slices.Delete(s.leftovers, i, i+1)
	s.earlier[pod.UID] = true
}
