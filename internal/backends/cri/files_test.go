//go:build linux

package cri

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

func TestMountsAreLaidOutAsTheKubelets(t *testing.T) {
	inBubble(t, Options{Allocatable: v1.ResourceList{"memory": resource.MustParse("64Mi")}}, func(t *testing.T, r *rig) {
		config := r.run(podOf(t, `
volumes:
- {name: config, configMap: {}}
- {name: secret, secret: {}}
- {name: scratch, emptyDir: {}}
- {name: fast, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
- {name: host, hostPath: {path: /srv}}
containers:
- volumeMounts:
  - {name: config, mountPath: /etc/app/}
  - {name: secret, mountPath: /etc/app/tls}
  - {name: scratch, mountPath: work, subPath: a/b}
  - {name: host, mountPath: /srv, readOnly: true, recursiveReadOnly: IfPossible}
  - {name: fast, mountPath: /fast, mountPropagation: HostToContainer}`)).config

		dir := r.path("root/pods/1234-abcd") + "/"
		equal(t, "mounts", config.Mounts, []*runtimeapi.Mount{
			{ContainerPath: "/etc/app", HostPath: dir + "volumes/kubernetes.io~configmap/config", Readonly: true},
			{ContainerPath: "/etc/app/tls", HostPath: dir + "volumes/kubernetes.io~secret/secret", Readonly: true},
			{ContainerPath: "/work", HostPath: dir + "volume-subpaths/scratch/app/2"},
			{ContainerPath: "/srv", HostPath: "/srv", Readonly: true},
			{ContainerPath: "/fast", HostPath: dir + "volumes/kubernetes.io~empty-dir/fast", Propagation: runtimeapi.MountPropagation_PROPAGATION_HOST_TO_CONTAINER},
			{ContainerPath: "/etc/hosts", HostPath: dir + "etc-hosts"},
			{ContainerPath: "/dev/termination-log", HostPath: dir + "containers/app/00000000"},
		})
		equal(t, "sizes of tmpfs", r.tmpfs, map[string]int64{"secret": 64 << 20, "fast": 1 << 20})
		equal(t, "the nested mount point", exists(dir+"volumes/kubernetes.io~configmap/config/tls"), true)
		target, err := os.Readlink(r.path("links/web_default_app-container-2.log"))
		check(t, err)
		equal(t, "link", target, r.path("logs/default_web_1234-abcd/app/0.log"))
	})
}

func TestAnEmptyDirIsSetUpOnce(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, "volumes: [{name: v, emptyDir: {}}]")
		spec, dir := backend.VolumeSpec{Pod: pod, Volume: &pod.Spec.Volumes[0]}, filepath.Join(r.dirs.Dir(pod.UID), "volumes/kubernetes.io~empty-dir/v")
		for _, want := range []os.FileMode{0o777, 0o700} {
			check(t, r.SetVolume(t.Context(), spec))
			info, err := os.Stat(dir)
			check(t, err)
			equal(t, "mode", info.Mode().Perm(), want)
			check(t, os.Chmod(dir, 0o700))
		}
	})
}

func TestAVolumeThatWasNeverSetIsNotMountedEmpty(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, "{volumes: [{name: v, secret: {}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}")
		_, err := r.RunSandbox(t.Context(), sandboxSpec(pod))
		check(t, err)
		_, err = r.CreateContainer(t.Context(), containerSpec(pod))
		fails(t, err, backend.ErrRetry, `volume "v"`, "not been set up")
	})
}

func TestHostsChangeInPlace(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, "")
		check(t, r.SetHosts(t.Context(), backend.RefOf(pod), []byte("early")))
		equal(t, "a directory before any container", exists(r.dirs.Dir(pod.UID)), false)

		r.run(pod)
		check(t, os.Link(filepath.Join(r.dirs.Dir(pod.UID), "etc-hosts"), r.path("mounted")))
		check(t, r.SetHosts(t.Context(), backend.RefOf(pod), []byte("short")))
		equal(t, "what the container sees", r.read("mounted"), "short")
	})
}

func TestTerminationMessage(t *testing.T) {
	for name, c := range map[string]struct {
		file, runtime, want string
		code                int32
	}{
		"the end of the file":     {file: "lost" + strings.Repeat("x", 4096), want: strings.Repeat("x", 4096)},
		"after the runtime's":     {file: "mine\xff", runtime: "theirs", code: 1, want: "theirs: mine\uFFFD"},
		"the log after a failure": {code: 1, want: "last words\n"},
		"no log after a success":  {},
	} {
		inBubble(t, Options{}, func(t *testing.T, r *rig) {
			pod := podOf(t, "containers: [{terminationMessagePolicy: FallbackToLogsOnError}]")
			container := r.run(pod)
			r.write("root/pods/1234-abcd/containers/app/00000000", c.file)
			r.write("logs/default_web_1234-abcd/app/0.log", "2026-01-02T15:04:05Z stderr F last words\n")
			r.fake.change(func() { container.status.Message = c.runtime })
			r.fake.exit(container, c.code)
			check(t, r.ReleasePod(t.Context(), backend.RefOf(pod)))
			got, err := r.Inspect(t.Context(), backend.RefOf(pod))
			check(t, err)
			equal(t, name, got.Containers[0].Exit.Message, c.want)
		})
	}
}

func TestRemainsAreFoundAndRemovedByUID(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.write("root/pods/dir-only/volumes/kubernetes.io~csi/v/file", "")
		r.write("sys/fs/cgroup/kubepods/burstable/podcgroup-only/cpu.weight", "1")
		r.write("logs/ns_name_logs-only/app/7.log.20260102-150405.gz", "")
		r.write("logs/ns_name_logs-only/app/3.log", "")
		r.write("links/name_ns_app-another.log", "")
		check(t, os.Symlink(r.path("logs/ns_name_logs-only/app/3.log"), r.path("links/name_ns_app-abc.log")))

		logged := backend.PodRef{UID: "logs-only", Namespace: "ns", Name: "name"}
		pods, err := r.List(t.Context())
		check(t, err)
		equal(t, "pods", pods, []backend.Pod{{Ref: logged}, {Ref: backend.PodRef{UID: "dir-only"}}, {Ref: backend.PodRef{UID: "cgroup-only"}}})
		pod, err := r.Inspect(t.Context(), backend.PodRef{UID: "logs-only"})
		check(t, err)
		equal(t, "traces", pod, backend.Pod{Ref: logged, Traces: map[string]uint32{"app": 7}})

		// What a driver has left may be data.
		equal(t, "refused", r.RemovePod(t.Context(), backend.PodRef{UID: "dir-only"}) != nil, true)
		check(t, os.Remove(r.path("root/pods/dir-only/volumes/kubernetes.io~csi/v/file")))
		check(t, os.Remove(r.path("root/pods/dir-only/volumes/kubernetes.io~csi/v")))
		for _, pod := range pods {
			check(t, r.RemovePod(t.Context(), backend.PodRef{UID: pod.Ref.UID}))
		}
		pods, err = r.List(t.Context())
		check(t, err)
		equal(t, "pods afterwards", pods, []backend.Pod{})
		links, _ := filepath.Glob(r.path("links/*"))
		equal(t, "links", links, []string{r.path("links/name_ns_app-another.log")})
	})
}

func TestASliceIsNotTakenForAnotherPod(t *testing.T) {
	inBubble(t, Options{CgroupDriver: "systemd"}, func(t *testing.T, r *rig) {
		r.write("root/pods/my_pod/etc-hosts", "")
		r.write("sys/fs/cgroup/kubepods.slice/kubepods-podmy_pod.slice/cpu.weight", "1")
		pods, err := r.List(t.Context())
		check(t, err)
		equal(t, "pods", pods, []backend.Pod{{Ref: backend.PodRef{UID: "my_pod"}}})
	})
}

func TestAPodWithTheLongestNameRunsAndGoes(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, "")
		pod.Name = strings.Repeat("n", 253)
		r.run(pod)
		_, err := r.Inspect(t.Context(), backend.RefOf(pod))
		check(t, err)
		check(t, r.RemovePod(t.Context(), backend.PodRef{UID: pod.UID}))
		left, _ := filepath.Glob(r.path("l*/*"))
		equal(t, "logs and links", left, nil)
	})
}

func TestOnlyAKubeletsUnknownPodsAreForeign(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		all := []types.UID{"kubelets", "known", "ours"}
		for _, uid := range all {
			pod := podOf(t, "volumes: [{name: token, projected: {}}]")
			pod.UID = uid
			if container := r.run(pod); uid != "ours" {
				r.fake.change(func() { delete(r.fake.sandboxes[container.sandbox].status.Annotations, annotationAgent) })
			}
		}
		r.write("root/pods/kubelets/volumes/kubernetes.io~csi/pv-1/vol_data.json", "")
		r.write("root/pods/kubelets/volumes/kubernetes.io~rbd/pv-2/file", "")

		pods, err := r.Foreign(t.Context(), []types.UID{"known"})
		check(t, err)
		equal(t, "pods and their containers", []int{len(pods), len(pods[0].Containers)}, []int{1, 1})
		volumes, err := r.ForeignVolumes(pods[0].Ref)
		check(t, err)
		equal(t, "volumes", volumes, []string{"volume pv-2: rbd volumes are not supported"})

		r.fake.stop()
		pods, err = r.Foreign(t.Context(), all)
		check(t, err)
		equal(t, "pods when all are known", pods, nil)
	})
}

func TestNoNameLeadsOutOfItsDirectory(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.write("root/pods/other/file", "kept")
		for _, ref := range []backend.PodRef{{}, {UID: ".."}, {UID: "."}, {UID: "a/../other"}, {UID: "a", Name: "x/../.."}} {
			fails(t, r.RemovePod(t.Context(), ref), backend.ErrPermanent)
		}
		pod := podOf(t, "volumes: [{name: ../../../other, emptyDir: {}}]")
		_, err := r.create(pod)
		fails(t, err, backend.ErrPermanent)
		fails(t, r.RemoveContainer(t.Context(), backend.ContainerKey{Pod: backend.RefOf(pod), Name: ".."}), backend.ErrPermanent)
		equal(t, "another pod's file", r.read("root/pods/other/file"), "kept")
	})
}

func TestStats(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		const group = "/kubepods/besteffort/pod1234-abcd"
		r.run(podOf(t, "volumes: [{name: v, configMap: {}}]"))
		r.write("proc/stat", "cpu  100 100 50 9999 9 25 25 0\ncpu0 1 1 1 1 1 1 1\nbtime 1700000000\n")
		r.write("proc/meminfo", "MemTotal: 100 kB\nActive: 30 kB\nInactive: 20 kB\nInactive(file): 10 kB\nSwapTotal: 8 kB\nSwapFree: 6 kB\n")
		r.write("proc/42/net/dev", "head\nline\n lo: 9 9 0 0 0 0 0 0 9 9 0 0\n eth0: 1 2 3 4 0 0 0 0 5 6 7 8\n")
		r.write("sys/fs/cgroup"+group+"/sandbox-1/cgroup.procs", "42\n")
		r.write("sys/fs/cgroup"+group+"/crio-conmon-container-2/cpu.stat", "usage_usec 9\n")
		r.write("sys/fs/cgroup"+group+"/crio-container-2/cpu.stat", "usage_usec 1500\n")

		stats, err := r.Stats(t.Context(), backend.StatsOptions{})
		check(t, err)
		equal(t, "the node's CPU", stats.Node.CPU, &backend.CPUStats{Total: 3 * time.Second, User: 2 * time.Second, System: time.Second})
		equal(t, "the node's memory", stats.Node.Memory, &backend.MemoryStats{Usage: 50 << 10, WorkingSet: 40 << 10, Limit: 100 << 10, Swap: 2 << 10, SwapLimit: new(uint64(8 << 10))})
		equal(t, "cores", stats.Node.Cores, 1)
		pod := stats.Pods[0]
		equal(t, "the container's CPU", pod.Containers[0].CPU.Total, 1500*time.Microsecond)
		equal(t, "interfaces", pod.Interfaces, []backend.InterfaceStats{{
			Name: "eth0", Received: backend.Traffic{Bytes: 1, Packets: 2, Errors: 3, Dropped: 4},
			Transmitted: backend.Traffic{Bytes: 5, Packets: 6, Errors: 7, Dropped: 8},
		}})
		equal(t, "the volume's inodes", pod.Volumes[0].InodesUsed, 5)
	})
}

func TestAVolumeInMemoryStopsShortOfEviction(t *testing.T) {
	options := Options{Allocatable: v1.ResourceList{"memory": resource.MustParse("64Mi")}, Memory: MemoryOptions{Allocatable: 60 << 20}}
	inBubble(t, options, func(t *testing.T, r *rig) {
		r.run(podOf(t, `
volumes: [{name: fast, emptyDir: {medium: Memory}}]
containers: [{name: app, volumeMounts: [{name: fast, mountPath: /fast}]}]
`))
		equal(t, "sizes of tmpfs", r.tmpfs, map[string]int64{"fast": 60 << 20})
	})
}
