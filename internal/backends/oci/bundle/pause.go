//go:build linux

package bundle

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// PauseSpec returns the spec of the process that holds a pod's shared PID namespace, and fills
// its root directory. Containers can see that process, so it has no capability and no file of the host's.
func (h Host) PauseSpec(sandbox Sandbox, rootfs, cgroup string) (*specs.Spec, error) {
	program, err := pauseProgram(runtime.GOARCH)
	if err != nil {
		return nil, err
	}
	// The mount points are made here, since a pod's own root may not.
	for _, dir := range []string{"", "dev", "proc"} {
		if err := errors.Join(os.MkdirAll(filepath.Join(rootfs, dir), 0o755), os.Chmod(filepath.Join(rootfs, dir), 0o755)); err != nil {
			return nil, err
		}
	}
	file := filepath.Join(rootfs, "pause")
	if err := errors.Join(os.WriteFile(file, program, 0o555), os.Chmod(file, 0o555)); err != nil {
		return nil, err
	}
	var user specs.User
	if unused := uint32(65535); isMapped(h.UIDs, unused) && isMapped(h.GIDs, unused) {
		user.UID, user.GID = unused, unused
	}
	security := &runtimeapi.LinuxContainerSecurityContext{
		NamespaceOptions: &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_CONTAINER},
		Seccomp:          &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_RuntimeDefault},
		MaskedPaths:      []string{"/proc/acpi", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/scsi", "/proc/timer_list"},
		ReadonlyPaths:    []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"},
	}
	config := &runtimeapi.ContainerConfig{Linux: &runtimeapi.LinuxContainerConfig{SecurityContext: security}}
	spec := &specs.Spec{
		Version: version,
		Root:    &specs.Root{Path: rootfs, Readonly: true},
		Process: &specs.Process{
			Args: []string{"/pause"}, Cwd: "/", User: user, NoNewPrivileges: true,
			Capabilities: &specs.LinuxCapabilities{}, OOMScoreAdj: new(max(-998, h.MinOOMScore)),
		},
		Mounts: []specs.Mount{
			{Type: "proc", Source: "proc", Destination: "/proc", Options: []string{"nosuid", "noexec", "nodev"}},
			{Type: "tmpfs", Source: "tmpfs", Destination: "/dev", Options: []string{"nosuid", "noexec", "mode=755", "size=64k"}},
		},
		Linux: &specs.Linux{
			Namespaces: h.namespaces(sandbox, Container{Config: config}), UIDMappings: sandbox.UIDs, GIDMappings: sandbox.GIDs,
			CgroupsPath: cgroup,
			// A container with SYS_PTRACE could otherwise reach an unmasked /proc through this root.
			MaskedPaths: security.MaskedPaths, ReadonlyPaths: security.ReadonlyPaths,
		},
	}
	if spec.Linux.Seccomp, err = seccompFilter(spec, security.Seccomp); err != nil {
		return nil, err
	}
	if cgroup != "" && !h.Rootless {
		spec.Linux.Resources = &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Access: "rwm"}}}
	}
	return spec, nil
}

// pauseCode ignores SIGCHLD, which has the kernel reap orphans, and then sleeps for ever.
var pauseCode = map[string]struct {
	machine elf.Machine
	code    []byte
}{
	"amd64": {elf.EM_X86_64, []byte{
		0x6a, 0x00, 0x6a, 0x00, 0x6a, 0x00, 0x6a, 0x01, // push a sigaction whose handler is SIG_IGN
		0x6a, 0x11, 0x5f, // rdi = SIGCHLD
		0x48, 0x89, 0xe6, // rsi = rsp
		0x31, 0xd2, // rdx = 0
		0x6a, 0x08, 0x41, 0x5a, // r10 = 8
		0x6a, 0x0d, 0x58, 0x0f, 0x05, // rt_sigaction
		0x6a, 0x22, 0x58, 0x0f, 0x05, // pause
		0xeb, 0xf9, // and again
	}},
	"arm64": {elf.EM_AARCH64, []byte{
		0x20, 0x00, 0x80, 0xd2, // x0 = SIG_IGN
		0xff, 0x7f, 0xbf, 0xa9, 0xe0, 0x7f, 0xbf, 0xa9, // push a sigaction with that handler
		0x20, 0x02, 0x80, 0xd2, // x0 = SIGCHLD
		0xe1, 0x03, 0x00, 0x91, // x1 = sp
		0x02, 0x00, 0x80, 0xd2, // x2 = 0
		0x03, 0x01, 0x80, 0xd2, // x3 = 8
		0xc8, 0x10, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4, // rt_sigaction
		0x00, 0x00, 0x80, 0xd2, 0x01, 0x00, 0x80, 0xd2, 0x03, 0x00, 0x80, 0xd2, // x0, x1, x3 = 0
		0x28, 0x09, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4, // ppoll
		0xfb, 0xff, 0xff, 0x17, // and again
	}},
}

// pauseProgram returns an executable of some 150 bytes. keelet's own would cost each pod
// megabytes, may need the host's libraries, and must not be in a container's reach.
func pauseProgram(arch string) ([]byte, error) {
	program, ok := pauseCode[arch]
	if !ok {
		return nil, fmt.Errorf("shareProcessNamespace: the oci backend does not support it on %s", arch)
	}
	const base, headerSize, segmentSize = 0x400000, 64, 56
	size := uint64(headerSize + segmentSize + len(program.code))
	headers := struct {
		elf.Header64
		elf.Prog64
	}{
		elf.Header64{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_EXEC), Machine: uint16(program.machine), Version: uint32(elf.EV_CURRENT),
			Entry: base + headerSize + segmentSize, Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: 1,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: base, Filesz: size, Memsz: size, Align: 64 << 10},
	}
	file, err := binary.Append(nil, binary.LittleEndian, headers)
	return append(file, program.code...), err
}
