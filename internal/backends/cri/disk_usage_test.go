//go:build linux

package cri

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/diskusage"
	"github.com/keelet/keelet/internal/sys/volume"
)

const scratch = "root/pods/1234-abcd/volumes/kubernetes.io~empty-dir/scratch"

func (r *rig) podStats(age backend.FileCounts) backend.PodStats {
	r.t.Helper()
	stats, err := r.Stats(r.t.Context(), backend.StatsOptions{Files: age})
	check(r.t, err)
	return stats.Pods[0]
}

func TestReportsRepeatACountForItsPeriod(t *testing.T) {
	inBubble(t, Options{VolumeStatsPeriod: 30 * time.Second}, func(t *testing.T, r *rig) {
		r.run(podOf(t, "volumes: [{name: scratch, emptyDir: {}}]"))
		inodes := func(age backend.FileCounts) uint64 { return r.podStats(age).Volumes[0].InodesUsed }
		began := time.Now()
		equal(t, "at first", inodes(backend.CachedCounts), 1)
		r.write(scratch+"/a", "")
		time.Sleep(29 * time.Second)
		equal(t, "within the period", inodes(backend.CachedCounts), 1)
		equal(t, "the figure's time", r.podStats(backend.CachedCounts).Volumes[0].Time, began)
		time.Sleep(time.Second)
		equal(t, "after it", inodes(backend.CachedCounts), 2)

		r.write(scratch+"/b", "")
		equal(t, "for an eviction", inodes(backend.FreshCounts), 3)
		r.write(scratch+"/c", "")
		equal(t, "for a limit, while the count rests", inodes(backend.RecentCounts), 3)
		time.Sleep(3 * diskusage.RestPerFile)
		equal(t, "for a limit, afterwards", inodes(backend.RecentCounts), 4)
	})
}

func TestNegativePeriodHidesVolumesOnlyFromReports(t *testing.T) {
	inBubble(t, Options{VolumeStatsPeriod: -1}, func(t *testing.T, r *rig) {
		r.run(podOf(t, "volumes: [{name: scratch, emptyDir: {}}]"))
		equal(t, "volumes", []int{len(r.podStats(backend.CachedCounts).Volumes), len(r.podStats(backend.RecentCounts).Volumes)}, []int{0, 1})
	})
}

func TestACountThatHangsHoldsUpNothingElse(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.run(podOf(t, "volumes: [{name: scratch, emptyDir: {}}, {name: sound, emptyDir: {}}]"))
		var begun atomic.Int32
		served := make(chan struct{})
		r.counts.Measure = func(ctx context.Context, set diskusage.Set, counter *volume.Counter) (*backend.FilesystemStats, error) {
			stats, err := diskusage.Measure(ctx, set, counter)
			if strings.HasSuffix(set.Name, "scratch") {
				begun.Add(1)
				<-served
			}
			return stats, err
		}
		describe := func(age backend.FileCounts) string {
			began := time.Now()
			pod := r.podStats(age)
			text := fmt.Sprint(time.Since(began), " incomplete=", pod.OtherFiles.Partial)
			for _, v := range pod.Volumes {
				text += fmt.Sprintf(" %s:partial=%v", v.Name, v.Partial)
			}
			return text
		}
		equal(t, "a report", describe(backend.CachedCounts), "1s incomplete=true sound:partial=false")
		equal(t, "the next", describe(backend.CachedCounts), "0s incomplete=true sound:partial=false")
		equal(t, "an eviction", describe(backend.FreshCounts), "4s incomplete=false scratch:partial=true sound:partial=false")
		time.Sleep(time.Hour)
		equal(t, "a limit", describe(backend.RecentCounts), "0s incomplete=false scratch:partial=true sound:partial=false")
		equal(t, "counts begun", begun.Load(), 1)

		close(served)
		synctest.Wait()
		equal(t, "once it has ended", describe(backend.CachedCounts), "0s incomplete=false scratch:partial=false sound:partial=false")
	})
}

func TestFilesOutsideLayersAndVolumesAreCounted(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.run(podOf(t, ""))
		counted := []string{"state/sandbox-1/resolv.conf", "state/container-2/volumes/data/file"}
		r.fake.on("ContainerStatus", func(ctx context.Context, request any, next grpc.UnaryHandler) (any, error) {
			reply, err := next(ctx, request)
			reply.(*runtimeapi.ContainerStatusResponse).Info = map[string]string{"info": fmt.Sprintf(`{"runtimeSpec": {"mounts": [
				{"destination": "/etc/resolv.conf", "source": "%[1]s/sandbox-1/resolv.conf"},
				{"destination": "/data", "source": "%[1]s/container-2/volumes/data"},
				{"destination": "/dev/shm", "source": "%[1]s/sandbox-1/shm"},
				{"destination": "/model", "source": "%[1]s/image-volumes/sandbox-1/0123", "options": ["rbind", "rprivate", "ro"]},
				{"destination": "/host", "source": "%[1]s/host"}]}}`, r.path("state"))}
			return reply, err
		})
		const size = 1 << 20
		for _, file := range append(counted, "root/pods/1234-abcd/etc-hosts", "root/pods/1234-abcd/containers/app/00000000", "state/sandbox-1/shm/file", "state/host/file") {
			r.write(file, strings.Repeat("x", size))
		}
		r.write("state/image-volumes/sandbox-1/0123/weights", strings.Repeat("x", size))
		equal(t, "MiB of other files", r.podStats(backend.RecentCounts).OtherFiles.Used/size, 4)
	})
}

func TestALayerThatTheRuntimeHasNotMeasuredIsCounted(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.run(podOf(t, ""))
		r.fake.on("ListContainerStats", func(context.Context, any, grpc.UnaryHandler) (any, error) {
			return &runtimeapi.ListContainerStatsResponse{Stats: []*runtimeapi.ContainerStats{{
				Attributes: &runtimeapi.ContainerAttributes{Id: "container-2"}, WritableLayer: &runtimeapi.FilesystemUsage{},
			}}}, nil
		})
		equal(t, "without a directory", r.podStats(backend.CachedCounts).Containers[0].Rootfs, nil)
		r.write("sys/fs/cgroup/kubepods/besteffort/pod1234-abcd/container-2/cgroup.procs", "42\n")
		r.write("proc/42/mountinfo", "9 1 0:5 / / rw master:1 - overlay overlay rw,lowerdir=/a,upperdir="+r.path("layer")+",workdir=/w\n")
		r.write("layer/file", "")
		equal(t, "with one", r.podStats(backend.CachedCounts).Containers[0].Rootfs.InodesUsed, 2)
	})
}

func TestAFileThatIsDeletedAndStillOpenCountsOnce(t *testing.T) {
	const size = 1 << 20
	for _, dir := range []string{"layer", scratch} {
		inBubble(t, Options{}, func(t *testing.T, r *rig) {
			r.run(podOf(t, "volumes: [{name: scratch, emptyDir: {}}]"))
			measured := time.Now()
			r.fake.on("ListContainerStats", func(context.Context, any, grpc.UnaryHandler) (any, error) {
				layer := &runtimeapi.FilesystemUsage{Timestamp: measured.UnixNano(), UsedBytes: &runtimeapi.UInt64Value{Value: 2 * size}}
				return &runtimeapi.ListContainerStatsResponse{Stats: []*runtimeapi.ContainerStats{{
					Attributes: &runtimeapi.ContainerAttributes{Id: "container-2"}, WritableLayer: layer,
				}}}, nil
			})
			r.write("sys/fs/cgroup/kubepods/besteffort/pod1234-abcd/container-2/cgroup.procs", "42\n")
			r.write("proc/42/mountinfo", "9 1 0:5 / / rw master:1 - overlay overlay rw,upperdir="+r.path("layer")+"\n")
			var open uint64
			r.counts.Measure = func(ctx context.Context, set diskusage.Set, counter *volume.Counter) (*backend.FilesystemStats, error) {
				if set.Kind == diskusage.DeletedFiles {
					return &backend.FilesystemStats{Used: open}, nil
				}
				return diskusage.Measure(ctx, set, counter)
			}
			used := func() uint64 {
				pod := r.podStats(backend.RecentCounts)
				if dir == scratch {
					return pod.Volumes[0].Used / size
				}
				return pod.Containers[0].Rootfs.Used / size
			}
			r.write(dir+"/kept", strings.Repeat("x", size))
			r.write(dir+"/open", strings.Repeat("x", size))
			equal(t, "MiB at first in "+dir, used(), 2)

			check(t, os.Remove(r.path(dir+"/open")))
			open = size
			time.Sleep(time.Microsecond)
			equal(t, "MiB while the last figure has the file", used(), 2)
			time.Sleep(time.Second)
			equal(t, "MiB after a new count", used(), 2)
		})
	}
}

func TestVolumesThatCannotBeListedLeaveNoTotal(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.run(podOf(t, ""))
		equal(t, "incomplete without volumes", r.podStats(backend.CachedCounts).OtherFiles.Partial, false)
		check(t, os.Symlink("volumes", r.path("root/pods/1234-abcd/volumes")))
		equal(t, "incomplete after an error", r.podStats(backend.CachedCounts).OtherFiles.Partial, true)
	})
}

func TestVitalSignsShowHugePagesAndASeparateFilesystemOfLayers(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		at := func(dir string) []*runtimeapi.FilesystemUsage {
			return []*runtimeapi.FilesystemUsage{{FsId: &runtimeapi.FilesystemIdentifier{Mountpoint: dir}}}
		}
		r.fake.on("ImageFsInfo", func(context.Context, any, grpc.UnaryHandler) (any, error) {
			return &runtimeapi.ImageFsInfoResponse{ImageFilesystems: at(r.dir), ContainerFilesystems: at(r.path("proc"))}, nil
		})
		r.write("proc/sys/kernel/threads-max", "500")
		for meminfo, want := range map[string]uint64{"Hugetlb: 1052672 kB\n": 1028 << 20, "": 4 << 20} {
			r.write("proc/meminfo", "MemTotal: 4000000 kB\nHugePages_Total:       2\nHugepagesize:       2048 kB\n"+meminfo)
			stats, err := r.Stats(t.Context(), backend.StatsOptions{OnlyNode: true})
			check(t, err)
			equal(t, "the pool", stats.Node.HugePagePool, want)
			equal(t, "the bound on processes", stats.Node.MaxProcesses, 500)
			equal(t, "layers are apart", stats.Node.ContainerFilesystem != nil, true)
		}
	})
}

func TestCloseLeavesBehindACallThatHangs(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		b, served := r.Backend, make(chan struct{})
		defer close(served)
		r.hang = served
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		pod := podOf(t, "volumes: [{name: v, emptyDir: {medium: Memory}}]")
		fails(t, b.SetVolume(ctx, backend.VolumeSpec{Pod: pod, Volume: &pod.Spec.Volumes[0]}), backend.ErrUnknown)
		began := time.Now()
		check(t, b.Close())
		equal(t, "the wait", time.Since(began), containerLinger+linger)
		b.conns = nil // The rig closes it again.
	})
}

func TestALocalVolumeIsMeasuredAsItsFileSystem(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, fmt.Sprintf("volumes: [{name: data, hostPath: {path: %[1]s}}, {name: plain, hostPath: {path: %[1]s}}]", r.dir))
		r.run(pod)
		check(t, r.SetVolume(t.Context(), backend.VolumeSpec{Pod: pod, Volume: &pod.Spec.Volumes[0], Local: true}))
		measured := r.podStats(backend.CachedCounts).Volumes
		if len(measured) != 1 || measured[0].Name != "data" || measured[0].Capacity != diskusage.Filesystem(r.dir).Capacity {
			t.Errorf("measured %+v", measured)
		}
	})
}
