package standalone

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/workloads"
)

// listTimeout bounds the listing of a runtime, which may hang.
const listTimeout = 5 * time.Second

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
func (s *session) findLeftovers(ctx context.Context, set *workloads.Set) ([]workloads.Leftover, error) {
	dirs, err := podDirs(s.config.RootDir)
	if err != nil {
		return nil, err
	}
	found := map[types.UID]workloads.Leftover{}
	for uid, changed := range dirs {
		found[uid] = workloads.Leftover{UID: uid, Created: changed}
	}
	backends := []backend.Backend{cmp.Or(s.config.Host, s.config.Containers)}
	if slices.ContainsFunc(set.Pods, func(p workloads.Pod) bool { return !workloads.OnHost(p.Pod) }) {
		backends = append(backends, s.config.Containers)
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	for _, b := range backends {
		pods, _ := b.List(ctx) // The directories stand in for a runtime that is out of reach.
		for _, pod := range pods {
			l := workloads.Leftover{UID: pod.Ref.UID, Name: types.NamespacedName{Namespace: pod.Ref.Namespace, Name: pod.Ref.Name}, Created: dirs[pod.Ref.UID]}
			if len(pod.Sandboxes) > 0 && !pod.Sandboxes[0].CreatedAt.IsZero() {
				l.Created = pod.Sandboxes[0].CreatedAt
			}
			found[pod.Ref.UID] = l
		}
	}
	for _, recorded := range s.agent.Pods() {
		delete(found, recorded.Pod.UID)
	}
	return slices.SortedFunc(maps.Values(found), func(a, b workloads.Leftover) int { return b.Created.Compare(a.Created) }), nil
}
