package cri

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/diskusage"
)

// podFiles is what is needed to find the files of a pod that is being measured.
type podFiles struct {
	sandbox object
	// running matches the pod's ContainerStats, and leaves are the cgroups below its own.
	running []object
	leaves  []string
	// names holds those of all its containers that the runtime has, exited or not.
	names []string
}

// wantCount asks for a count of a set, and says where its figure goes.
type wantCount func(set diskusage.Set, store func(*backend.FilesystemStats))

// addFiles fills in what pods have written: layers, logs, volumes and the rest.
func (m *measurement) addFiles(ctx context.Context, pods []backend.PodStats, files []podFiles) {
	// Deleted files come first, since a later walk cannot find one of them again.
	deleted := make([]deletedUsage, len(pods))
	if m.age != backend.CachedCounts {
		m.countFiles(ctx, pods, func(i int, want wantCount) { deleted[i] = m.findDeletedFiles(pods[i].Ref.UID, files[i], want) })
	}
	m.countFiles(ctx, pods, func(i int, want wantCount) { m.findFiles(ctx, &pods[i], files[i], deleted[i], want) })
	for i := range pods {
		deleted[i].addTo(&pods[i])
	}
}

// countFiles counts, side by side, the sets that find names for each pod.
func (m *measurement) countFiles(ctx context.Context, pods []backend.PodStats, find func(pod int, want wantCount)) {
	var (
		sets   []diskusage.Set
		stores []func(*backend.FilesystemStats)
		owners []*backend.PodStats
	)
	for i := range pods {
		pod := &pods[i]
		find(i, func(set diskusage.Set, store func(*backend.FilesystemStats)) {
			set.Pod = pod.Ref.UID
			sets, stores, owners = append(sets, set), append(stores, store), append(owners, pod)
		})
	}
	for i, f := range m.counts.Read(ctx, m.lifetime, sets, m.age) {
		if f.Stats != nil {
			stores[i](f.Stats)
		}
		if !f.Complete && m.age == backend.CachedCounts && sets[i].Kind != diskusage.WholeFilesystem {
			addOtherFiles(owners[i], &backend.FilesystemStats{Partial: true})
		}
	}
}

func addOtherFiles(pod *backend.PodStats, more *backend.FilesystemStats) {
	if pod.OtherFiles == nil {
		pod.OtherFiles = more
		return
	}
	addUsage(pod.OtherFiles, more)
}

func addUsage(sum, more *backend.FilesystemStats) {
	sum.Used, sum.InodesUsed, sum.Partial = sum.Used+more.Used, sum.InodesUsed+more.InodesUsed, sum.Partial || more.Partial
}

// findFiles names each set of a pod's files, with the place for its figure.
func (m *measurement) findFiles(ctx context.Context, pod *backend.PodStats, files podFiles, deleted deletedUsage, want wantCount) {
	uid := pod.Ref.UID
	small := m.dirs.OtherPaths(uid)
	for _, name := range files.names {
		if !slices.ContainsFunc(files.running, func(o object) bool { return o.name == name }) {
			small = append(small, m.logs.ContainerDir(pod.Ref, name))
		}
	}
	var runtimeMade []string
	for i, o := range files.running {
		c := &pod.Containers[i]
		want(diskusage.Set{Name: "logs/" + o.name, Paths: []string{m.logs.ContainerDir(pod.Ref, o.name)}}, func(s *backend.FilesystemStats) { c.Logs = s })
		c.Rootfs = m.reportedLayer(ctx, o.id)
		// The runtime's figure is some seconds old, and it has none for a tree that is too deep.
		if c.Rootfs == nil || m.age == backend.FreshCounts || deleted.layers[o.name].Used > 0 {
			if dir := m.layerDir(files.leaves, o.id); dir != "" {
				want(diskusage.Set{Name: "layer/" + o.id, Kind: diskusage.ManyFiles, Paths: []string{dir}}, func(s *backend.FilesystemStats) {
					if c.Rootfs == nil || !s.Partial || s.Used > c.Rootfs.Used {
						c.Rootfs = s
					}
				})
			}
		}
		runtimeMade = append(runtimeMade, m.runtimeMounts(ctx, o.id, files.sandbox.id)...)
	}
	addOther := func(s *backend.FilesystemStats) { addOtherFiles(pod, s) }
	want(diskusage.Set{Name: "small", Paths: small}, addOther)
	slices.Sort(runtimeMade)
	if len(runtimeMade) > 0 {
		want(diskusage.Set{Name: "runtime", Kind: diskusage.ManyFiles, Paths: slices.Compact(runtimeMade)}, addOther)
	}

	if m.age == backend.CachedCounts && m.opts.VolumeStatsPeriod < 0 {
		return
	}
	wantVolume := func(name, path string, kind diskusage.Kind) {
		want(diskusage.Set{Name: path, Kind: kind, Paths: []string{path}}, func(s *backend.FilesystemStats) {
			pod.Volumes = append(pod.Volumes, backend.VolumeStats{Name: name, FilesystemStats: *s})
		})
	}
	volumes, err := m.dirs.Volumes(uid)
	for _, v := range volumes {
		wantVolume(v.Name, v.Path, diskusage.VolumeFiles)
	}
	if err != nil {
		addOther(&backend.FilesystemStats{Partial: true})
	}
	// As with the kubelet, a local volume counts as its whole file system.
	for name, path := range m.dirs.LocalVolumes(uid) {
		wantVolume(name, path, diskusage.WholeFilesystem)
	}
}

// processDirs returns the directories in /proc of a container's processes, lowest ID first.
func (m *measurement) processDirs(leaves []string, id string) (dirs []string) {
	if leaf, ok := leafOf(leaves, id); ok {
		for _, pid := range slices.Sorted(slices.Values(m.machine.cgroups.Processes(leaf))) {
			dirs = append(dirs, m.machine.path("proc/"+strconv.Itoa(pid)))
		}
	}
	return dirs
}

// reportedLayer returns the runtime's figure for a writable layer. containerd reports
// zeros with no time for one that it has not measured.
func (m *measurement) reportedLayer(ctx context.Context, id string) *backend.FilesystemStats {
	if m.opts.Embedded != nil {
		return nil
	}
	layer := m.report(ctx, id).GetWritableLayer()
	if layer.GetTimestamp() == 0 && layer.GetInodesUsed().GetValue() == 0 && layer.GetUsedBytes().GetValue() == 0 {
		return nil
	}
	stats := ptr.Deref(m.layerFS, backend.FilesystemStats{})
	stats.Used, stats.InodesUsed, stats.Time = layer.UsedBytes.GetValue(), layer.InodesUsed.GetValue(), timeOf(layer.Timestamp)
	return &stats
}

// layerDir returns the directory of a container's writable layer, or "" unless its root
// is an overlay.
func (m *measurement) layerDir(leaves []string, id string) string {
	if m.opts.Embedded != nil {
		return m.opts.Embedded.LayerDir(id)
	}
	processes := m.processDirs(leaves, id)
	if len(processes) == 0 {
		return ""
	}
	mounts, _ := os.ReadFile(filepath.Join(processes[0], "mountinfo")) // A process that has exited has none.
	for line := range strings.Lines(string(mounts)) {
		// The fifth field is the mount point, and the last has the file system's options.
		fields := strings.Fields(line)
		if len(fields) < 10 || fields[4] != "/" {
			continue
		}
		for option := range strings.SplitSeq(fields[len(fields)-1], ",") {
			if dir, ok := strings.CutPrefix(option, "upperdir="); ok && filepath.IsAbs(dir) {
				return dir
			}
		}
	}
	return ""
}

// mountCache holds, by container ID, the paths that the runtime has made for a container
// and mounted in it. The zero value is empty.
type mountCache struct {
	mu    sync.Mutex
	paths map[string][]string
}

// keepOnly drops the containers that no longer run.
func (c *mountCache) keepOnly(running map[string]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.paths, func(id string, _ []string) bool { return !running[id] })
}

// runtimeMounts returns what a container can write to beside its layer and the pod's
// volumes: /etc/resolv.conf, /etc/hostname and the volumes that its image declares.
func (m *measurement) runtimeMounts(ctx context.Context, id, sandboxID string) []string {
	cache := &m.madeMounts
	cache.mu.Lock()
	paths, known := cache.paths[id]
	cache.mu.Unlock()
	if known {
		return paths
	}
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	reply, err := m.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id, Verbose: true})
	if err != nil {
		return nil
	}
	var info struct {
		RuntimeSpec struct {
			Mounts []struct {
				Destination, Source string
				Options             []string
			}
		}
	}
	_ = json.Unmarshal([]byte(reply.Info["info"]), &info) // A runtime need not tell.
	for _, mount := range info.RuntimeSpec.Mounts {
		own := strings.Contains(mount.Source, "/"+id+"/") || strings.Contains(mount.Source, "/"+sandboxID+"/")
		// containerd keeps a pod's image volumes, which are read-only, under the sandbox's ID too.
		writable := !slices.Contains(mount.Options, "ro") && !slices.Contains(mount.Options, "rro")
		// An embedded runtime keeps an image's volumes in the layer, which is counted apart.
		inLayer := m.opts.Embedded != nil && strings.Contains(mount.Source, "/"+id+"/")
		if own && writable && !inLayer && filepath.IsAbs(mount.Source) && mount.Destination != "/dev/shm" {
			paths = append(paths, mount.Source)
		}
	}
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.paths == nil {
		cache.paths = map[string][]string{}
	}
	cache.paths[id] = paths
	return paths
}
