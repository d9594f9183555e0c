//go:build linux

package cri

import (
	"cmp"
	"context"
	"testing"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

func TestLabelsAndAnnotationsAreTheKubelets(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, `
terminationGracePeriodSeconds: 30
containers:
- ports: [{containerPort: 53, hostPort: 5353, protocol: UDP}]
  terminationMessagePolicy: File
  lifecycle: {preStop: {sleep: {seconds: 1}}, stopSignal: SIGRTMIN+1}`)
		pod.Labels = map[string]string{"app": "web", labelPodUID: "forged"}
		pod.Annotations = map[string]string{"note": "x", annotationSeen: "then", annotationSource: "forged"}
		container, sandbox := r.run(pod).config, r.fake.sandboxes["sandbox-1"].config

		equal(t, "sandbox labels", sandbox.Labels, map[string]string{
			"app": "web", "io.kubernetes.pod.name": "web", "io.kubernetes.pod.namespace": "default", "io.kubernetes.pod.uid": "1234-abcd",
		})
		equal(t, "sandbox annotations", sandbox.Annotations, map[string]string{
			"note": "x", "kubernetes.io/config.seen": "then", "kubernetes.io/config.source": "api", "keelet.io/agent": "keelet",
		})
		equal(t, "ports", sandbox.PortMappings, []*runtimeapi.PortMapping{{Protocol: runtimeapi.Protocol_UDP, ContainerPort: 53, HostPort: 5353}})
		equal(t, "log", sandbox.LogDirectory+"/"+container.LogPath, r.path("logs/default_web_1234-abcd/app/0.log"))
		equal(t, "container labels", container.Labels, map[string]string{
			"io.kubernetes.container.name": "app", "io.kubernetes.pod.name": "web",
			"io.kubernetes.pod.namespace": "default", "io.kubernetes.pod.uid": "1234-abcd",
		})
		equal(t, "container annotations", container.Annotations, map[string]string{
			"io.kubernetes.container.hash":                     backend.Hash(&pod.Spec.Containers[0]),
			"io.kubernetes.container.restartCount":             "0",
			"io.kubernetes.container.terminationMessagePath":   "/dev/termination-log",
			"io.kubernetes.container.terminationMessagePolicy": "File",
			"io.kubernetes.container.preStopHandler":           `{"sleep":{"seconds":1}}`,
			"io.kubernetes.container.ports":                    `[{"hostPort":5353,"containerPort":53,"protocol":"UDP"}]`,
			"io.kubernetes.pod.terminationGracePeriod":         "30",
		})
		equal(t, "stop signal", container.StopSignal, runtimeapi.Signal_SIGNAL_SIGRTMINPLUS1)
	})
}

func TestSecurityContext(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.machine.appArmor = true
		pod := podOf(t, `
shareProcessNamespace: true
hostIPC: true
securityContext:
  runAsUser: 1
  runAsGroup: 2
  supplementalGroups: [4]
  seLinuxOptions: {level: s0}
  seccompProfile: {type: RuntimeDefault}
  appArmorProfile: {type: Unconfined}
  sysctls: [{name: net/ipv4/tcp_syncookies, value: "1"}]
initContainers: [{name: setup, securityContext: {privileged: true}}]
containers:
- securityContext:
    runAsUser: 3
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: {add: [NET_ADMIN], drop: [ALL]}
    seccompProfile: {type: Localhost, localhostProfile: strict.json}`)
		pod.Spec.SecurityContext.FSGroup = new(int64(5))
		pod.Annotations = map[string]string{"container.apparmor.security.beta.kubernetes.io/app": "localhost/web"}
		got := r.run(pod).config.Linux.SecurityContext
		namespaces := &runtimeapi.NamespaceOption{
			Pid: runtimeapi.NamespaceMode_POD, Ipc: runtimeapi.NamespaceMode_NODE,
			UsernsOptions: &runtimeapi.UserNamespace{Mode: runtimeapi.NamespaceMode_NODE},
		}
		equal(t, "masked paths", len(got.MaskedPaths), 12)
		equal(t, "container", got, &runtimeapi.LinuxContainerSecurityContext{
			NamespaceOptions: namespaces, RunAsUser: &runtimeapi.Int64Value{Value: 3}, RunAsGroup: &runtimeapi.Int64Value{Value: 2},
			SupplementalGroups: []int64{5, 4}, SelinuxOptions: &runtimeapi.SELinuxOption{Level: "s0"}, ReadonlyRootfs: true, NoNewPrivs: true,
			Capabilities: &runtimeapi.Capability{AddCapabilities: []string{"NET_ADMIN"}, DropCapabilities: []string{"ALL"}},
			Seccomp:      &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Localhost, LocalhostRef: r.path("root/seccomp/strict.json")},
			Apparmor:     &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Localhost, LocalhostRef: "web"},
			MaskedPaths:  got.MaskedPaths, ReadonlyPaths: []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"},
			ApparmorProfile: "localhost/web", //nolint:staticcheck // Old runtimes read it.
		})
		sandbox := r.fake.sandboxes["sandbox-1"].config.Linux
		equal(t, "sysctls", sandbox.Sysctls, map[string]string{"net.ipv4.tcp_syncookies": "1"})
		equal(t, "sandbox", sandbox.SecurityContext, &runtimeapi.LinuxSandboxSecurityContext{
			NamespaceOptions: namespaces, RunAsUser: &runtimeapi.Int64Value{Value: 1}, RunAsGroup: &runtimeapi.Int64Value{Value: 2},
			SupplementalGroups: []int64{5, 4}, SelinuxOptions: &runtimeapi.SELinuxOption{Level: "s0"}, Privileged: true,
			Seccomp: &runtimeapi.SecurityProfile{},
		})
	})
}

func TestRunAsNonRootRefusesAnUnknownUser(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		_, err := createFirst(t, r.Backend, podOf(t, "securityContext: {runAsNonRoot: true}"), backend.Image{ID: "sha256:busybox"})
		fails(t, err, backend.ErrPermanent, "user is not known")
	})
}

func TestSeccompDefault(t *testing.T) {
	for on, want := range map[bool]runtimeapi.SecurityProfile_ProfileType{
		false: runtimeapi.SecurityProfile_Unconfined, true: runtimeapi.SecurityProfile_RuntimeDefault,
	} {
		inBubble(t, Options{SeccompDefault: on}, func(t *testing.T, r *rig) {
			equal(t, "profile", r.run(podOf(t, "")).config.Linux.SecurityContext.Seccomp.ProfileType, want)
		})
	}
}

func TestSandboxIsConfinedByDefault(t *testing.T) {
	equal(t, "profile", new(Backend).sandboxSecurity(podOf(t, ""), nil).Seccomp,
		&runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_RuntimeDefault})
}

func TestSandboxStaysConfinedIfItCanBeSeenOrAnyContainerIs(t *testing.T) {
	const filtered = "securityContext: {seccompProfile: {type: RuntimeDefault}}"
	for _, c := range []struct {
		spec            string
		byDefault, want bool
	}{
		{"", false, false},
		{"", true, true},
		{filtered, false, true},
		{"containers: [{" + filtered + "}]", false, true},
		{"initContainers: [{" + filtered + "}]", false, true},
		{"shareProcessNamespace: true", false, true},
		{"hostPID: true", false, true},
	} {
		b := &Backend{opts: Options{UnconfinedSandboxes: true, SeccompDefault: c.byDefault}}
		profile := b.sandboxSecurity(podOf(t, c.spec), nil).Seccomp
		if got := profile != nil && profile.ProfileType == runtimeapi.SecurityProfile_RuntimeDefault; got != c.want {
			t.Errorf("%+v: the sandbox's profile is %v", c, profile)
		}
	}
}

// An old runtime would ignore each of these fields.
func TestWhatTheRuntimeCannotEnforceDoesNotRun(t *testing.T) {
	const mounted = "{volumes: [{name: v, emptyDir: {}}], containers: [{volumeMounts: [{name: v, mountPath: /v, readOnly: true, "
	for field, spec := range map[string]string{
		"hostUsers":                "hostUsers: false",
		"supplementalGroupsPolicy": "securityContext: {supplementalGroupsPolicy: Strict}",
		"recursiveReadOnly":        mounted + "recursiveReadOnly: Enabled}]}]}",
		"bindMountOptions":         mounted + "bindMountOptions: [noexec]}]}]}",
		"containerd 2.1":           "{volumes: [{name: v, image: {reference: data}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}",
	} {
		inBubble(t, Options{}, func(t *testing.T, r *rig) {
			r.fake.change(func() { r.fake.version = "1.6.20~ds1" })
			_, err := r.create(podOf(t, spec))
			fails(t, err, backend.ErrUnsupported, field)

			r.modernise()
			_, err = r.create(podOf(t, spec))
			check(t, err)
		})
	}
}

func (r *rig) modernise() {
	r.fake.change(func() {
		r.fake.version = "v2.4.2"
		r.fake.health.Features = &runtimeapi.RuntimeFeatures{SupplementalGroupsPolicy: true, MountOptions: true}
		r.fake.health.RuntimeHandlers = []*runtimeapi.RuntimeHandler{
			{Features: &runtimeapi.RuntimeHandlerFeatures{UserNamespaces: true, RecursiveReadOnlyMounts: true}},
		}
	})
}

func TestUnreadSubordinateIDsAreNotTakenForNone(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.modernise()
		r.write("etc/subuid/file", "")
		_, err := r.create(podOf(t, "hostUsers: false"))
		fails(t, err, backend.ErrRetry, "subuid")
	})
}

func TestUserNamespacesDoNotOverlap(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.modernise()
		r.write("etc/subuid", "someone:100000:65536\nkubelet:655360:131072\n")
		first, second, third := podOf(t, "hostUsers: false"), podOf(t, "hostUsers: false"), podOf(t, "hostUsers: false")
		second.UID, third.UID = "second", "third"
		firstID := func(pod *v1.Pod) uint32 {
			config := r.run(pod).config
			mappings := config.Linux.SecurityContext.NamespaceOptions.UsernsOptions.Uids
			equal(t, "a mount's mapping", config.Mounts[0].UidMappings, mappings)
			return mappings[0].HostId
		}
		equal(t, "first", firstID(first), 655360)
		r.Backend = r.open(Options{})
		equal(t, "second, after a restart", firstID(second), 720896)
		_, err := r.create(third)
		fails(t, err, backend.ErrRetry, "in use")
		check(t, r.RemovePod(t.Context(), backend.RefOf(first)))
		equal(t, "third", firstID(third), 655360)
	})
}

func TestAdmit(t *testing.T) {
	uses := func(source string) string {
		return "{volumes: [{name: v, " + source + "}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}"
	}
	sysctl := func(name string) string { return "securityContext: {sysctls: [{name: " + name + ", value: '1'}]}" }
	inBubble(t, Options{AllowedUnsafeSysctls: []string{"kernel.msg*", "net/core/somaxconn"}}, func(t *testing.T, r *rig) {
		for spec, field := range map[string]string{
			uses("gitRepo: {repository: r}"): "spec.volumes[v].gitRepo",
			uses("cephfs: {monitors: [m]}"):  "spec.volumes[v].cephfs",
		} {
			fails(t, r.Admit(podOf(t, spec)), backend.ErrUnsupported, field)
		}
		for spec, reason := range map[string]string{
			sysctl("kernel.sem"): "SysctlForbidden",
			sysctl("net.ipv4.tcp_syncookies") + "\nhostNetwork: true":    "SysctlForbidden",
			sysctl("kernel.msgmax") + "\nhostIPC: true":                  "SysctlForbidden",
			"securityContext: {appArmorProfile: {type: RuntimeDefault}}": "AppArmor",
		} {
			err := r.Admit(podOf(t, spec))
			fails(t, err, backend.ErrPermanent)
			equal(t, spec, backend.ReasonOf(err), reason)
		}
		for _, spec := range []string{
			sysctl("kernel/shm_rmid_forced"), sysctl("kernel.msgmax"), sysctl("net.core.somaxconn"),
			uses("persistentVolumeClaim: {claimName: c}"), "volumes: [{name: unused, nfs: {server: s, path: /}}]",
			"securityContext: {seLinuxOptions: {type: spc_t}, appArmorProfile: {type: Unconfined}}",
			"containers: [{resources: {limits: {vendor.test/gpu: 1}}}]", "resourceClaims: [{name: gpu}]",
		} {
			check(t, r.Admit(podOf(t, spec)))
		}
	})
}

func TestBadOptionsNameTheirCause(t *testing.T) {
	for cause, opts := range map[string]Options{
		"tcp://":         {Endpoint: "tcp://localhost:1"},
		"needs an owner": {Standalone: true},
		"must have none": {Owner: "run"},
		"cgroup driver":  {CgroupDriver: "none"},
		"cgroup root":    {CgroupRoot: "/a/../.."},
		"quota period":   {CPUQuotaPeriod: 1},
		"vm.swappiness":  {AllowedUnsafeSysctls: []string{"vm.swappiness"}},
	} {
		opts.RootDir = t.TempDir()
		_, err := open(opts, inspectMachine(opts.RootDir))
		fails(t, err, backend.ErrUnknown, cause)
	}
}

func TestCgroupDriver(t *testing.T) {
	const systemdDump = `{"containerd":{"defaultRuntimeName":"runc","runtimes":{"runc":{"options":{"SystemdCgroup":true}}}}}`
	for name, c := range map[string]struct {
		says         *runtimeapi.LinuxRuntimeConfiguration
		option, dump string
		want         string
	}{
		"the runtime's word wins":     {says: &runtimeapi.LinuxRuntimeConfiguration{}, option: "cgroupfs", want: "systemd"},
		"an empty answer is no word":  {option: "cgroupfs", dump: systemdDump, want: "cgroupfs"},
		"containerd 1's dump decides": {dump: systemdDump, want: "systemd"},
		"the default":                 {want: "cgroupfs"},
	} {
		inBubble(t, Options{CgroupDriver: c.option}, func(t *testing.T, r *rig) {
			r.fake.change(func() { r.fake.health.Info = map[string]string{"config": c.dump} })
			r.fake.on("RuntimeConfig", func(context.Context, any, grpc.UnaryHandler) (any, error) {
				return &runtimeapi.RuntimeConfigResponse{Linux: c.says}, nil
			})
			driver, err := r.CgroupDriver(t.Context())
			check(t, err)
			equal(t, name, driver, c.want)
		})
	}
}

func TestResources(t *testing.T) {
	for name, c := range map[string]struct {
		spec, cgroup string
		// pod holds cpu.weight, cpu.max and memory.max; an empty one is not written.
		pod                        [3]string
		shares, quota, memory, oom int64
	}{
		"best effort": {cgroup: "besteffort", pod: [3]string{"1"}, shares: 2, oom: 1000},
		"guaranteed, with overhead": {
			spec: `{overhead: {cpu: 500m, memory: 1000Ki}, containers: [{resources: {limits: {cpu: 500m, memory: 1000Ki}, requests: {cpu: 500m, memory: 1000Ki}}}]}`,
			pod:  [3]string{"39", "100000 100000", "2048000"}, shares: 512, quota: 50000, memory: 1024000, oom: -997,
		},
		"one container without limits": {
			spec:   `containers: [{resources: {limits: {cpu: 1m, memory: 500Mi}, requests: {cpu: 1m, memory: 250Mi}}}, {name: other}]`,
			cgroup: "burstable", pod: [3]string{"1"}, shares: 2, quota: 1000, memory: 500 << 20, oom: 750,
		},
		"pod level": {
			spec:   `{resources: {limits: {cpu: 2, memory: 500Mi}, requests: {cpu: 1, memory: 200Mi}}, containers: [{}, {name: other}]}`,
			cgroup: "burstable", pod: [3]string{"39", "200000 100000", "524288000"}, shares: 2048, quota: 200000, memory: 500 << 20, oom: 900,
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, Options{}, func(t *testing.T, r *rig) {
				equal(t, "container", r.run(podOf(t, cmp.Or(c.spec, "{}"))).config.Linux.Resources, &runtimeapi.LinuxContainerResources{
					CpuShares: c.shares, CpuQuota: c.quota, CpuPeriod: 100000, MemoryLimitInBytes: c.memory, OomScoreAdj: c.oom,
					HugepageLimits: []*runtimeapi.HugepageLimit{{PageSize: "2MB"}},
					Unified:        map[string]string{"memory.oom.group": "1", "memory.swap.max": "0", "memory.min": "0", "memory.low": "0"},
				})
				group := "sys/fs/cgroup/kubepods/" + c.cgroup + "/pod1234-abcd/"
				equal(t, "pod", [3]string{r.machine.read(group + "cpu.weight"), r.machine.read(group + "cpu.max"), r.machine.read(group + "memory.max")}, c.pod)
			})
		})
	}
}

func TestASidecarIsNotKilledBeforeWhatItServes(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, `
initContainers: [{name: proxy, restartPolicy: Always}, {name: setup}]
containers: [{resources: {requests: {memory: 500Mi}}}, {name: small, resources: {requests: {memory: 100Mi}}}]`)
		equal(t, "sidecar", r.oomScore(pod, &pod.Spec.InitContainers[0]), 900)
		equal(t, "init container", r.oomScore(pod, &pod.Spec.InitContainers[1]), 999)
		pod.Spec.PriorityClassName = "system-node-critical"
		equal(t, "critical", r.oomScore(pod, &pod.Spec.Containers[0]), -997)
	})
}

func TestResizeKeepsThePodAtLeastAsLargeAsItsContainers(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		const group = "sys/fs/cgroup/kubepods/burstable/pod1234-abcd/"
		pod := podOf(t, "containers: [{resources: {limits: {cpu: 1, memory: 200M}}}]")
		r.run(pod)
		limits := func() string { return r.machine.read(group+"cpu.max") + ", " + r.machine.read(group+"memory.max") }
		var during string
		r.fake.on("UpdateContainerResources", func(context.Context, any, grpc.UnaryHandler) (any, error) {
			during = limits()
			return &runtimeapi.UpdateContainerResourcesResponse{}, nil
		})
		pod.Spec.Containers[0].Resources.Limits = v1.ResourceList{"cpu": resource.MustParse("2"), "memory": resource.MustParse("100M")}

		r.write(group+"container-2/memory.stat", "anon 1")
		r.write(group+"container-2/memory.max", "200000000")
		r.write(group+"container-2/memory.current", "150000000")
		err := r.Resize(t.Context(), pod, []backend.ContainerKey{firstKey(pod)})
		fails(t, err, backend.ErrRetry, "memory limit (100000000) below current usage")
		equal(t, "after a refusal", limits(), "100000 100000, 200000000")

		r.write(group+"container-2/memory.current", "50000000")
		check(t, r.Resize(t.Context(), pod, []backend.ContainerKey{firstKey(pod)}))
		equal(t, "while the container changes", during, "200000 100000, 200000000")
		equal(t, "afterwards", limits(), "200000 100000, 100000000")
	})
}

func TestOnlyANodeAdmitsVolumesThatNeedADriver(t *testing.T) {
	for _, opts := range []Options{{}, {Standalone: true, Owner: "run"}} {
		inBubble(t, opts, func(t *testing.T, r *rig) {
			for _, source := range []string{"csi: {driver: d}", "nfs: {server: s, path: /}", "iscsi: {targetPortal: p, iqn: i, lun: 0}", "fc: {}", "cinder: {volumeID: v}"} {
				err := r.Admit(podOf(t, "{volumes: [{name: v, "+source+"}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}"))
				equal(t, source+" is refused", hasClass(err, backend.ErrUnsupported), opts.Standalone)
			}
		})
	}
}
