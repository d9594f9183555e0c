//go:build linux && e2e

package cri

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/volume"
)

// realPod is a pod on the real runtime. It is torn down when the test ends.
type realPod struct {
	*Backend
	t     testing.TB
	pod   *v1.Pod
	image backend.Image
}

func newRealPod(t testing.TB, opts Options, spec string) *realPod {
	t.Helper()
	b, err := New(opts)
	check(t, err)
	p := &realPod{Backend: b, t: t, pod: podOf(t, spec)}
	p.pod.UID = uuid.NewUUID()
	c := &p.pod.Spec.Containers[0]
	c.Image = setting(t, "KEELET_TEST_IMAGE")
	if c.Command == nil {
		c.Command = []string{"sleep", "600"}
	}
	p.image, err = b.FindImage(t.Context(), backend.ImageSpec{Name: c.Image})
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(p.tearDown(), b.Close())) })
	return p
}

func (p *realPod) start() error {
	if _, err := createFirst(p.t, p.Backend, p.pod, p.image); err != nil {
		return err
	}
	c, err := p.StartContainer(p.t.Context(), firstKey(p.pod))
	if err == nil && c.Exit != nil && c.Exit.Reason == "StartError" {
		return errors.New(c.Exit.Message)
	}
	return err
}

func (p *realPod) tearDown() error {
	ctx, sandbox := context.Background(), sandboxSpec(p.pod).Key
	return errors.Join(p.StopSandbox(ctx, sandbox), p.ReleasePod(ctx, sandbox.Pod), p.RemoveSandbox(ctx, sandbox), p.RemovePod(ctx, sandbox.Pod))
}

func (p *realPod) sh(script string) string {
	p.t.Helper()
	result, err := p.Command(p.t.Context(), firstKey(p.pod), []string{"sh", "-c", script}, time.Minute)
	check(p.t, err)
	return strings.Join(strings.Fields(string(result.Output)), " ")
}

func (p *realPod) cgroup() string {
	group, _ := p.discovered.Load().cgroups.Find(p.pod.UID)
	return group
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestRuntimeSecurity(t *testing.T) {
	p := newRealPod(t, runtimeOptions(t), `
shareProcessNamespace: true
securityContext:
  runAsUser: 1000
  runAsGroup: 2000
  fsGroup: 3000
  seccompProfile: {type: RuntimeDefault}
  seLinuxOptions: {type: spc_t}
  sysctls: [{name: kernel/shm_rmid_forced, value: "1"}]
containers:
- securityContext:
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}`)
	check(t, p.start())
	for script, want := range map[string]string{
		"id -u; id -G": "1000 2000 3000",
		"grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status": "CapBnd: 0000000000000400 NoNewPrivs: 1 Seccomp: 2",
		"touch /tmp/x 2>&1 | grep -c Read-only":                     "1",
		"cat /proc/sys/kernel/shm_rmid_forced":                      "1",
		"wc -c </proc/interrupts":                                   "0",
		"tr '\\0' ' ' </proc/1/cmdline | grep -c 'sleep 600'":       "0",
	} {
		equal(t, script, p.sh(script), want)
	}
}

// The runtime and the kernel decide whether it runs; it never runs as the host's root.
func TestRuntimeUserNamespace(t *testing.T) {
	opts := runtimeOptions(t)
	p := newRealPod(t, opts, `
hostUsers: false
volumes: [{name: config, configMap: {}}, {name: scratch, emptyDir: {}}]
containers: [{volumeMounts: [{name: config, mountPath: /config}, {name: scratch, mountPath: /scratch}]}]`)
	health, err := p.checkHealth(t.Context())
	check(t, err)
	if !handlerFeatures(health, "").GetUserNamespaces() {
		fails(t, p.start(), backend.ErrUnsupported, "hostUsers")
		return
	}
	// The kernel lets a user namespace mount /proc only if one is in full view, and
	// the lab covers parts of its own.
	proc := t.TempDir()
	check(t, unix.Mount("proc", proc, "proc", 0, ""))
	t.Cleanup(func() { check(t, volume.UnmountAndRemove(proc)) })
	check(t, p.start())
	equal(t, "mapping and volumes", p.sh("cat /proc/self/uid_map /config/key; touch /scratch/x"), "0 65536 65536 value")
}

func TestRuntimeAppArmor(t *testing.T) {
	p := newRealPod(t, runtimeOptions(t), "securityContext: {appArmorProfile: {type: RuntimeDefault}}")
	if !p.machine.appArmor {
		fails(t, p.start(), backend.ErrPermanent, "Cannot enforce AppArmor")
		return
	}
	check(t, p.start())
	equal(t, "enforced", p.sh("grep -c '(enforce)' /proc/self/attr/current"), "1")
}

func TestRuntimeHostNamespaces(t *testing.T) {
	p := newRealPod(t, runtimeOptions(t), "{hostNetwork: true, hostPID: true, hostIPC: true}")
	check(t, p.start())
	for _, name := range []string{"net", "pid", "ipc"} {
		host, err := os.Readlink("/proc/self/ns/" + name)
		check(t, err)
		equal(t, name, p.sh("readlink /proc/self/ns/"+name), host)
	}
}

func TestRuntimeRecursiveReadOnly(t *testing.T) {
	host := t.TempDir()
	check(t, errors.Join(os.Mkdir(host+"/inner", 0o755), volume.MountMemory(host+"/inner", 0)))
	t.Cleanup(func() { check(t, volume.UnmountAndRemove(host+"/inner")) })
	p := newRealPod(t, runtimeOptions(t), fmt.Sprintf(`
volumes: [{name: v, hostPath: {path: %s}}]
containers: [{volumeMounts: [{name: v, mountPath: /v, readOnly: true, recursiveReadOnly: Enabled}]}]`, host))
	health, err := p.checkHealth(t.Context())
	check(t, err)
	if !handlerFeatures(health, "").GetRecursiveReadOnlyMounts() {
		fails(t, p.start(), backend.ErrUnsupported, "recursiveReadOnly")
		return
	}
	check(t, p.start())
	equal(t, "a write below the inner mount", p.sh("touch /v/inner/x 2>&1 | grep -c Read-only"), "1")
}

func TestRuntimeVolumes(t *testing.T) {
	p := newRealPod(t, runtimeOptions(t), `
securityContext: {runAsUser: 1000, fsGroup: 3000}
volumes:
- {name: config, configMap: {}}
- {name: secret, secret: {}}
- {name: memory, emptyDir: {medium: Memory, sizeLimit: 2Mi}}
containers:
- volumeMounts:
  - {name: config, mountPath: /config}
  - {name: secret, mountPath: /config/secret}
  - {name: secret, mountPath: /config/one-file, subPath: key}
  - {name: memory, mountPath: /memory, subPath: a/b}`)
	check(t, p.start())
	for script, want := range map[string]string{
		"cat /config/key /config/secret/key /config/one-file": "valuevaluevalue",
		"stat -L -c '%a %g' /config/secret/key":               "440 3000",
		"stat -f -c %T /config/secret":                        "tmpfs",
		"touch /config/x 2>&1 | grep -c Read-only":            "1",
		"touch /memory/x; stat -c %g /memory/x":               "3000",
		"echo $(($(stat -f -c '%b*%S' /memory)))":             "2097152",
	} {
		equal(t, script, p.sh(script), want)
	}
	check(t, p.tearDown())
	equal(t, "mounts left", strings.Contains(p.machine.read("proc/self/mountinfo"), string(p.pod.UID)), false)
}

func TestRuntimeImageVolume(t *testing.T) {
	p := newRealPod(t, runtimeOptions(t), `
volumes: [{name: v, image: {}}]
containers: [{volumeMounts: [{name: v, mountPath: /whole}, {name: v, mountPath: /part, subPath: bin}]}]`)
	p.pod.Spec.Volumes[0].Image.Reference = p.image.ID
	info, err := p.Info(t.Context())
	check(t, err)
	if strings.HasPrefix(info.Version, "1.") && info.Name == "containerd" {
		fails(t, p.start(), backend.ErrUnsupported, "containerd 2.1")
		return
	}
	check(t, p.start())
	equal(t, "content", p.sh("ls /whole/bin/sh /part/sh; touch /whole/x 2>&1 | grep -c Read-only"), "/part/sh /whole/bin/sh 1")
}

// kubernetes#60987.
func TestRuntimeTeardownKeepsWhatIsBehindMounts(t *testing.T) {
	host := t.TempDir()
	check(t, errors.Join(os.MkdirAll(host+"/sub/inner", 0o755), os.WriteFile(host+"/sub/precious", nil, 0o644), volume.Share(host)))
	p := newRealPod(t, runtimeOptions(t), fmt.Sprintf(`
volumes: [{name: host, hostPath: {path: %s}}, {name: scratch, emptyDir: {}}]
containers: [{volumeMounts: [{name: host, mountPath: /host, subPath: sub, mountPropagation: HostToContainer}, {name: scratch, mountPath: /scratch}]}]`, host))
	check(t, p.start())

	// One mount of the host's propagates below the subPath; another is inside the emptyDir.
	check(t, errors.Join(volume.MountMemory(host+"/sub/inner", 0), os.WriteFile(host+"/sub/inner/precious", nil, 0o644)))
	t.Cleanup(func() { check(t, volume.UnmountAndRemove(host+"/sub/inner")) })
	equal(t, "what propagated", p.sh("ls /host/inner"), "precious")
	foreign := filepath.Join(p.dirs.Dir(p.pod.UID), "volumes/kubernetes.io~empty-dir/scratch/foreign")
	check(t, errors.Join(os.Mkdir(foreign, 0o755), unix.Mount(host+"/sub", foreign, "", unix.MS_BIND, "")))
	if err := volume.RemoveAll(filepath.Dir(foreign)); !errors.Is(err, volume.ErrMounted) {
		t.Errorf("RemoveAll at a bind mount from the same file system: %v", err)
	}

	check(t, p.tearDown())
	equal(t, "the pod's directory", exists(p.dirs.Dir(p.pod.UID)), false)
	equal(t, "the host's files", exists(host+"/sub/precious") && exists(host+"/sub/inner/precious"), true)
}

func TestRuntimeLocalVolumeGetsTheGroup(t *testing.T) {
	data := t.TempDir()
	check(t, os.WriteFile(data+"/file", nil, 0o600))
	p := newRealPod(t, runtimeOptions(t), fmt.Sprintf(`
securityContext: {runAsUser: 1000, fsGroup: 3000}
volumes: [{name: v, hostPath: {path: %s, type: Directory}}]
containers: [{volumeMounts: [{name: v, mountPath: /data}]}]`, data))
	check(t, p.start())
	equal(t, "as a hostPath", volume.HasGroup(data, 3000), false)
	check(t, p.SetVolume(t.Context(), backend.VolumeSpec{Pod: p.pod, Volume: &p.pod.Spec.Volumes[0], Local: true}))
	equal(t, "as a local volume", p.sh("echo written >/data/file; cat /data/file"), "written")
}

func TestRuntimeResize(t *testing.T) {
	p := newRealPod(t, runtimeOptions(t), "containers: [{resources: {limits: {cpu: 200m, memory: 64Mi}, requests: {cpu: 100m}}}]")
	check(t, p.start())
	for _, size := range []struct{ milliCPU, memory int64 }{{500, 128 << 20}, {100, 32 << 20}} {
		p.pod.Spec.Containers[0].Resources.Limits = v1.ResourceList{
			"cpu": *resource.NewMilliQuantity(size.milliCPU, resource.DecimalSI), "memory": *resource.NewQuantity(size.memory, resource.BinarySI),
		}
		check(t, p.Resize(t.Context(), p.pod, []backend.ContainerKey{firstKey(p.pod)}))
		stats, err := p.Stats(t.Context(), backend.StatsOptions{OnlyCPUAndMemory: true})
		check(t, err)
		for _, group := range []string{p.cgroup(), stats.Pods[0].Containers[0].Cgroup} {
			limits := p.machine.cgroups.Limits(group)
			equal(t, group, []int64{limits.Quota, limits.Memory}, []int64{size.milliCPU * 100, size.memory})
		}
	}
}

func TestRuntimeOOMKill(t *testing.T) {
	p := newRealPod(t, runtimeOptions(t), `containers: [{command: [sh, -c, "sleep 1; exec dd if=/dev/zero of=/dev/null bs=200M"], resources: {limits: {memory: 32Mi}}}]`)
	check(t, p.start())
	eventually(t, "OOMKilled", func() bool {
		pod, err := p.Inspect(t.Context(), backend.RefOf(p.pod))
		check(t, err)
		return pod.Containers[0].Exit != nil && pod.Containers[0].Exit.Reason == "OOMKilled"
	})
}

func TestRuntimeKillsDirectlyAndClearsTheCgroup(t *testing.T) {
	p := newRealPod(t, runtimeOptions(t), "")
	check(t, p.start())
	o, _ := p.index.get(containerKey(firstKey(p.pod)))
	check(t, p.killProcess(t.Context(), o.id))
	equal(t, "exited", p.awaitExit(t.Context(), o.key), true)

	orphan := exec.CommandContext(t.Context(), "sleep", "600")
	group := filepath.Join("/sys/fs/cgroup/cpu", p.cgroup(), "orphan")
	if p.machine.cgroups.Unified() {
		group = filepath.Join("/sys/fs/cgroup", p.cgroup(), "orphan")
	}
	check(t, errors.Join(orphan.Start(), os.Mkdir(group, 0o755)))
	check(t, os.WriteFile(group+"/cgroup.procs", []byte(strconv.Itoa(orphan.Process.Pid)), 0o644))
	check(t, p.tearDown())
	equal(t, "the orphan process", fmt.Sprint(orphan.Wait()), "signal: killed")
	equal(t, "the pod's cgroup", p.cgroup(), "")
}

func TestRuntimeRotatesLogs(t *testing.T) {
	opts := runtimeOptions(t)
	opts.LogMaxSize, opts.LogMaxFiles = 1024, 3
	p := newRealPod(t, opts, `containers: [{command: [sh, -c, "while :; do seq 20; sleep 0.1; done"]}]`)
	check(t, p.start())
	log := p.logs.File(firstKey(p.pod))
	eventually(t, "a compressed rotation beside a new log", func() bool {
		compressed, _ := filepath.Glob(log + ".*.gz")
		text, _ := os.ReadFile(log)
		return len(compressed) > 0 && len(text) > 0
	})
}

// The lab's runtime has two images: that of sandboxes, and that of this pod.
func TestRuntimeKeepsImagesInUse(t *testing.T) {
	p := newRealPod(t, runtimeOptions(t), "")
	unused := func() (ids []string) {
		images, err := p.ListImages(t.Context())
		check(t, err)
		for _, image := range images {
			if !image.InUse {
				ids = append(ids, image.ID)
			}
		}
		return ids
	}
	equal(t, "unused before", unused(), []string{p.image.ID})
	check(t, p.start())
	equal(t, "unused after", unused(), nil)
	fails(t, p.RemoveImage(t.Context(), p.image.ID), backend.ErrRetry, "in use")
}

func TestRuntimeStandalone(t *testing.T) {
	opts := runtimeOptions(t)
	opts.Standalone, opts.Owner, opts.LogDir, opts.LogLinkDir = true, opts.RootDir, "", ""
	standalone := newRealPod(t, opts, "")
	check(t, standalone.start())

	node := newRealPod(t, runtimeOptions(t), "")
	pods, err := node.List(t.Context())
	check(t, errors.Join(err, node.start()))
	equal(t, "what the node sees", pods, []backend.Pod{})
	equal(t, "whether it finds the node", errors.Is(standalone.CheckAlone(t.Context()), ErrNodeAgent), true)
}

// BenchmarkRuntimeOverhead reports the time that a default pod's start and
// deletion take, as multiples of the time within the runtime's six calls.
func BenchmarkRuntimeOverhead(b *testing.B) {
	var inRuntime time.Duration
	opts := runtimeOptions(b)
	opts.Observe = func(operation string, took time.Duration, _ error) {
		if !strings.HasSuffix(operation, "status") && !strings.HasPrefix(operation, "list") {
			inRuntime += took
		}
	}
	var whole, bare [2]time.Duration
	for b.Loop() {
		p := newRealPod(b, opts, "{volumes: [{name: token, projected: {}}], containers: [{volumeMounts: [{name: token, mountPath: /token}]}]}")
		remove := func() error {
			_, err := p.StopContainer(b.Context(), firstKey(p.pod), time.Now())
			return errors.Join(err, p.tearDown())
		}
		for i, phase := range []func() error{p.start, remove} {
			began, before := time.Now(), inRuntime
			check(b, phase())
			whole[i] += time.Since(began)
			bare[i] += inRuntime - before
		}
	}
	b.ReportMetric(float64(whole[0])/float64(bare[0]), "start/bare")
	b.ReportMetric(float64(whole[1])/float64(bare[1]), "delete/bare")
}
