//go:build linux

package bundle

import (
	"bytes"
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/sys/user"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

type security = runtimeapi.LinuxContainerSecurityContext

// rig is a container whose image has a user "app", on a host that gives it anything.
type rig struct {
	t       *testing.T
	host    Host
	sandbox Sandbox
	Container
}

func newRig(t *testing.T, context *security) *rig {
	dir := t.TempDir()
	r := &rig{
		t: t, host: Host{Capabilities: append([]string{"CAP_NET_ADMIN", "CAP_SYS_ADMIN"}, defaultCapabilities...), MinOOMScore: -1000, OpenFiles: 4096},
		sandbox: Sandbox{Hostname: "pod", Shm: dir, ResolvConf: dir, HostnameFile: dir},
		Container: Container{
			Config: &runtimeapi.ContainerConfig{Linux: &runtimeapi.LinuxContainerConfig{SecurityContext: context}},
			Image:  imagespec.ImageConfig{Cmd: []string{"sh"}}, Rootfs: filepath.Join(dir, "rootfs"), Cgroup: "/pod/container",
		},
	}
	r.write("etc/passwd", "root:x:0:0::/:/bin/sh\napp:x:1000:2000::/:/bin/sh\nhuge:x:4294967296:0::/:/bin/sh\n")
	r.write("etc/group", "staff:x:50:app\napp:x:60:app\n")
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) write(name, text string) string {
	path := filepath.Join(r.Rootfs, name)
	r.must(os.MkdirAll(filepath.Dir(path), 0o755))
	r.must(os.WriteFile(path, []byte(text), 0o644))
	return path
}

func (r *rig) spec() *specs.Spec {
	r.t.Helper()
	spec, err := r.host.Spec(r.sandbox, r.Container)
	r.must(err)
	return spec
}

func (r *rig) refuses(cause string) {
	r.t.Helper()
	if _, err := r.host.Spec(r.sandbox, r.Container); err == nil || !strings.Contains(err.Error(), cause) {
		r.t.Errorf("got the error %v, want one that says %q", err, cause)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestCommandReplacesTheImagesArgumentsToo(t *testing.T) {
	for want, c := range map[string]struct{ entrypoint, command, args string }{
		"entry cmd": {"entry", "", ""},
		"entry arg": {"entry", "", "arg"},
		"own":       {"entry", "own", ""},
		"own arg":   {"entry", "own", "arg"},
		"cmd":       {"", "", ""},
	} {
		r := newRig(t, nil)
		r.Image = imagespec.ImageConfig{Entrypoint: []string{c.entrypoint}, Cmd: []string{"cmd"}}
		r.Config.Command, r.Config.Args = strings.Fields(c.command), strings.Fields(c.args)
		same(t, "args", r.spec().Process.Args, strings.Fields(want))
	}
	r := newRig(t, nil)
	r.Image.Cmd = nil
	r.refuses("no command specified")
}

func TestPodsVariablesOverruleTheImages(t *testing.T) {
	r := newRig(t, nil)
	r.Image.Env = []string{"PATH=/image", "A=image", "B=image", "broken"}
	r.Config.Envs = []*runtimeapi.KeyValue{{Key: "C", Value: []byte("a=b")}, {Key: "A"}}
	same(t, "env", r.spec().Process.Env, []string{"PATH=/image", "HOSTNAME=pod", "A=", "B=image", "C=a=b"})
}

func TestUsersComeFromTheImage(t *testing.T) {
	id := func(n int64) *runtimeapi.Int64Value { return &runtimeapi.Int64Value{Value: n} }
	for name, c := range map[string]struct {
		context *security
		want    specs.User
	}{
		"by name":   {&security{RunAsUsername: "app"}, specs.User{UID: 1000, GID: 2000, AdditionalGids: []uint32{50, 2000}}},
		"by number": {&security{RunAsUser: id(1000), RunAsGroup: id(7), SupplementalGroups: []int64{9}}, specs.User{UID: 1000, GID: 7, AdditionalGids: []uint32{7, 9, 50}}},
		"unknown":   {&security{RunAsUser: id(5)}, specs.User{UID: 5, AdditionalGids: []uint32{0}}},
		"strict": {
			&security{RunAsUser: id(1000), SupplementalGroupsPolicy: runtimeapi.SupplementalGroupsPolicy_Strict},
			specs.User{UID: 1000, GID: 2000, AdditionalGids: []uint32{2000}},
		},
	} {
		same(t, name, newRig(t, c.context).spec().Process.User, c.want)
	}
	newRig(t, &security{RunAsUsername: "stranger"}).refuses("not in its /etc/passwd")
	newRig(t, &security{RunAsUsername: "huge"}).refuses("is not between 0 and")

	r := newRig(t, &security{RunAsUser: id(70000)})
	r.host.UIDs = []user.IDMap{{ID: 0, ParentID: 1500, Count: 1}, {ID: 1, ParentID: 100000, Count: 65536}}
	r.refuses("beyond your range in /etc/subuid")
}

func TestAccountFilesAreReadOnlyWithinTheImage(t *testing.T) {
	r := newRig(t, &security{RunAsUsername: "app"})
	r.must(os.Rename(filepath.Join(r.Rootfs, "etc"), filepath.Join(r.Rootfs, "elsewhere")))
	r.must(os.Symlink("/../../elsewhere", filepath.Join(r.Rootfs, "etc")))
	same(t, "uid", r.spec().Process.User.UID, 1000)

	passwd := filepath.Join(r.Rootfs, "elsewhere", "passwd")
	r.must(os.Remove(passwd))
	r.must(syscall.Mkfifo(passwd, 0o644))
	r.refuses("not a regular file")
}

func TestCapabilitiesAreAddedAndDroppedInOrder(t *testing.T) {
	granted := func(add, drop string) []string {
		context := &security{Capabilities: &runtimeapi.Capability{AddCapabilities: strings.Fields(add), DropCapabilities: strings.Fields(drop)}}
		return newRig(t, context).spec().Process.Capabilities.Bounding
	}
	same(t, "default", granted("", ""), defaultCapabilities)
	same(t, "one", granted("ALL net_admin KILL", "ALL KILL"), []string{"CAP_NET_ADMIN"})
	same(t, "all but one", granted("ALL", "SYS_ADMIN"), append([]string{"CAP_NET_ADMIN"}, defaultCapabilities...))
	// A runtime would fail to start the container.
	same(t, "one that the agent lacks", granted("SYS_RESOURCE", "ALL"), nil)
}

func TestLimitsStayWithinTheAgents(t *testing.T) {
	r := newRig(t, nil)
	r.host.MinOOMScore, r.Config.Linux.Resources = 0, &runtimeapi.LinuxContainerResources{OomScoreAdj: -997}
	process := r.spec().Process
	same(t, "OOM score", *process.OOMScoreAdj, 0)
	same(t, "open files", process.Rlimits, []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 4096, Hard: 4096}})
}

func destinations(spec *specs.Spec) (paths []string) {
	for _, m := range spec.Mounts {
		paths = append(paths, m.Destination)
	}
	return paths
}

func TestMountsFollowTheirParentsAndReplaceTheDefaults(t *testing.T) {
	r := newRig(t, nil)
	for _, path := range []string{"/a/b/c", "/dev", "/a", "/etc/hostname"} {
		r.Config.Mounts = append(r.Config.Mounts, &runtimeapi.Mount{ContainerPath: path, HostPath: t.TempDir()})
	}
	same(t, "mounts", destinations(r.spec()), strings.Fields("/proc /sys /sys/fs/cgroup /dev /a /etc/hostname /etc/resolv.conf /dev/shm /a/b/c"))
	r.Image.Volumes = map[string]struct{}{"/": {}, "/a/": {}, "data": {}, "/data/": {}}
	same(t, "the image's volumes", ImageVolumes(r.Config, r.Image), []string{"/data"})
}

func TestPrivilegedContainerLeavesTheHostsCgroupOptions(t *testing.T) {
	for _, privileged := range []bool{false, true} {
		r := newRig(t, &security{Privileged: privileged})
		r.host.Unified, r.host.CgroupOptions = true, []string{"nsdelegate"}
		spec := r.spec()
		cgroups := spec.Mounts[slices.Index(destinations(spec), "/sys/fs/cgroup")]
		same(t, "has a cgroup namespace", hasNamespace(spec, specs.CgroupNamespace), !privileged)
		same(t, "repeats the option", slices.Contains(cgroups.Options, "nsdelegate"), privileged)
	}
}

func TestOnlyNamedDevicesAreAllowed(t *testing.T) {
	r := newRig(t, nil)
	r.Config.Devices = []*runtimeapi.Device{{HostPath: "/dev/null", ContainerPath: "/dev/gpu", Permissions: "r"}}
	r.host.CDIDirs = []string{filepath.Dir(r.write("cdi/vendor.json", `{"cdiVersion": "0.5.0", "kind": "vendor.test/card", "devices": [{"name": "a",
		"containerEdits": {"env": ["CARD=a"], "deviceNodes": [{"path": "/dev/card", "hostPath": "/dev/zero", "permissions": "rw"}]}}]}`))}
	r.write("cdi/other.json", "broken")
	r.Config.CDIDevices = []*runtimeapi.CDIDevice{{Name: "vendor.test/card=a"}}
	spec := r.spec()
	same(t, "rules", spec.Linux.Resources.Devices, []specs.LinuxDeviceCgroup{
		{Access: "rwm"},
		{Allow: true, Type: "c", Major: new(int64(1)), Minor: new(int64(3)), Access: "r"},
		{Allow: true, Type: "c", Major: new(int64(1)), Minor: new(int64(5)), Access: "rw"},
	})
	same(t, "has the variable", slices.Contains(spec.Process.Env, "CARD=a"), true)

	r.Config.CDIDevices[0].Name = "vendor.test/card=b"
	r.refuses("unresolvable CDI devices vendor.test/card=b")
}

func TestAProtectionThatCannotBeGivenIsAnError(t *testing.T) {
	r := newRig(t, &security{SelinuxOptions: &runtimeapi.SELinuxOption{Level: "s0:c1"}})
	r.host.SELinux = true
	r.refuses("SELinux")
	newRig(t, &security{Apparmor: &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_RuntimeDefault}}).refuses("appArmorProfile needs root")

	profile := &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Localhost}
	r = newRig(t, &security{Seccomp: profile})
	profile.LocalhostRef = r.write("profile.json", "{}")
	r.refuses("has no defaultAction")
}

func TestPauseProgramIsAnExecutable(t *testing.T) {
	for arch, want := range pauseCode {
		program, err := pauseProgram(arch)
		if err != nil {
			t.Fatal(err)
		}
		file, err := elf.NewFile(bytes.NewReader(program))
		if err != nil {
			t.Fatal(err)
		}
		same(t, arch+" machine", file.Machine, want.machine)
		same(t, arch+" code", program[file.Entry-file.Progs[0].Vaddr:], want.code)
	}
}
