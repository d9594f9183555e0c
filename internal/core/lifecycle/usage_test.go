package lifecycle_test

import (
	"regexp"
	"slices"
	"strconv"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/ledger"
)

// capacity is what the harness has of memory, disk and processes.
const capacity = 1000

// usage is what the harness's pods and images use.
type usage struct {
	protection ledger.Protection
	// uses is by UID and resource.
	uses   map[string]uint64
	images []backend.StoredImage
}

var duration = regexp.MustCompile(`\b\d+[smh]\b`)

func (s *harness) runOnUsage(verb string, args []string, body string) bool {
	switch verb {
	case "protect":
		body = duration.ReplaceAllStringFunc(body, func(d string) string { return strconv.FormatInt(int64(must(time.ParseDuration(d))), 10) })
		if err := yaml.UnmarshalStrict([]byte(body), &s.protection); err != nil {
			s.t.Fatal(err)
		}
		s.killAgent()
		s.startAgent()
	case "use":
		s.uses[args[0]+" "+args[1]] = must(strconv.ParseUint(args[2], 10, 64))
	case "image":
		s.images = append(slices.DeleteFunc(s.images, func(i backend.StoredImage) bool { return i.ID == args[0] }),
			backend.StoredImage{ID: args[0], Size: must(strconv.ParseUint(args[1], 10, 64)), InUse: args[2] == "used"})
	case "shutdown":
		s.carryOut(s.agent.ledger.Shutdown(must(strconv.Atoi(args[0]))))
	case "cancel-shutdown":
		s.carryOut(s.agent.ledger.CancelShutdown())
	default:
		return false
	}
	return true
}

func (s *harness) removeImages(ids []string) {
	s.print("node", "remove images %v", ids)
	s.images = slices.DeleteFunc(s.images, func(i backend.StoredImage) bool { return slices.Contains(ids, i.ID) })
	s.updateLedger((*ledger.Ledger).ImagesRemoved)
}

// stats counts a pod's memory and processes while it runs, and its disk until its
// containers are removed.
func (s *harness) stats() *backend.Stats {
	disk := &backend.FilesystemStats{Capacity: capacity, Available: capacity}
	stats := &backend.Stats{Node: backend.NodeStats{
		Usage:      backend.Usage{Memory: &backend.MemoryStats{Limit: capacity}, Processes: new(uint64)},
		Filesystem: disk, ImageFilesystem: disk, MaxProcesses: capacity,
	}}
	for _, image := range s.images {
		disk.Available -= image.Size
	}
	for _, p := range s.list() {
		use := func(what string) uint64 { return s.uses[string(p.Ref.UID)+" "+what] }
		if len(p.Containers) > 0 {
			disk.Available -= use("disk")
		}
		for _, c := range p.Containers {
			disk.Available -= use("layer/" + c.Name)
		}
		if !slices.ContainsFunc(p.Containers, func(c backend.Container) bool { return c.State == backend.Running }) {
			continue
		}
		stats.Node.Memory.WorkingSet += use("memory")
		*stats.Node.Processes += use("pids")
		stats.Pods = append(stats.Pods, backend.PodStats{
			Ref: p.Ref, Usage: backend.Usage{Memory: &backend.MemoryStats{WorkingSet: use("memory")}, Processes: new(use("pids"))},
			Containers: []backend.ContainerStats{{Name: p.Containers[0].Name, Rootfs: &backend.FilesystemStats{Used: use("disk")}}},
			Volumes:    []backend.VolumeStats{{Name: "scratch", FilesystemStats: backend.FilesystemStats{Used: use("scratch")}}},
		})
	}
	return stats
}
