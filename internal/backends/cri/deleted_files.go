package cri

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/diskusage"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// deletedUsage is the room of the files that a pod has deleted and keeps open, which no
// walk finds. The keys are the names of containers and of volumes.
type deletedUsage struct {
	layers, volumes map[string]backend.FilesystemStats
}

// findDeletedFiles names the sets whose counts fill the result.
func (m *measurement) findDeletedFiles(uid types.UID, files podFiles, want wantCount) deletedUsage {
	deleted := deletedUsage{layers: map[string]backend.FilesystemStats{}, volumes: map[string]backend.FilesystemStats{}}
	var all []string
	for _, o := range files.running {
		processes := m.processDirs(files.leaves, o.id)
		all = append(all, processes...)
		isRoot := func(_, mountPoint string) bool { return mountPoint == "/" }
		want(diskusage.Set{Name: "deleted/" + o.id, Kind: diskusage.DeletedFiles, Paths: processes, IsOwnMount: isRoot}, func(s *backend.FilesystemStats) {
			deleted.layers[o.name] = *s
		})
	}
	volumes, _ := m.dirs.EmptyDirs(uid) // What cannot be read is left out.
	for _, v := range volumes {
		isVolume := func(root, _ string) bool { return poddir.IsInEmptyDir(root, uid, v.Name) }
		want(diskusage.Set{Name: "deleted" + v.Path + "/", Kind: diskusage.DeletedFiles, Paths: all, IsOwnMount: isVolume}, func(s *backend.FilesystemStats) {
			deleted.volumes[v.Name] = *s
		})
	}
	return deleted
}

// addTo adds the files to the figures of their layers and volumes.
func (d deletedUsage) addTo(pod *backend.PodStats) {
	for _, c := range pod.Containers {
		if c.Rootfs != nil {
			addDeleted(c.Rootfs, d.layers[c.Name])
		}
	}
	for i, v := range pod.Volumes {
		addDeleted(&pod.Volumes[i].FilesystemStats, d.volumes[v.Name])
	}
}

// addDeleted counts no file twice, which could evict a pod that is within its limit. An
// older figure may hold the same files under their names, so then only the greater counts.
func addDeleted(named *backend.FilesystemStats, deleted backend.FilesystemStats) {
	if named.Time.Before(deleted.Time) {
		named.Used, named.InodesUsed = max(named.Used, deleted.Used), max(named.InodesUsed, deleted.InodesUsed)
		return
	}
	addUsage(named, &deleted)
}
