// Package cri runs pods on containerd, CRI-O or any other runtime that speaks
// the Container Runtime Interface. It runs containers on Linux only.
//
// Labels, annotations, cgroups and directories are laid out as the kubelet lays
// them out, so that either agent can take over the other's running pods.
//
// The package keeps no state of its own that matters: a key is turned into the
// runtime's ID through a cache, and otherwise through a listing by label.
package cri

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/sys/poddir"
)

// Options configures a [Backend]. Only RootDir is required. Where a field has a
// counterpart in the kubelet's configuration, its zero value is that default.
type Options struct {
	// Endpoint is the runtime's socket, as a path or a unix:// URL. If it is
	// empty the usual sockets of containerd, CRI-O and k3s are tried.
	Endpoint string
	// ImageEndpoint is the image service's socket, if it is not the runtime's.
	ImageEndpoint string
	// Embedded, if set, is the runtime, in place of one at an endpoint.
	Embedded *Embedded
	// RequestTimeout bounds each call but pulls and streams. Default 2 minutes.
	RequestTimeout time.Duration

	// RootDir holds each pod's volumes and files, under pods/UID.
	RootDir string
	// LogDir holds containers' logs. Default /var/log/pods on a node, and
	// RootDir/logs if Standalone.
	LogDir string
	// LogLinkDir holds a link to each log, for log shippers. Default
	// /var/log/containers on a node, and no links if Standalone.
	LogLinkDir string
	// LogMaxSize and LogMaxFiles bound each container's logs. Default 10 MiB, 5.
	LogMaxSize  int64
	LogMaxFiles int
	// VolumeStatsPeriod is how long a report may repeat the count of a volume's files.
	// Default 1 minute. If it is negative, reports leave volumes out.
	VolumeStatsPeriod time.Duration

	// Standalone is for an agent that is not the machine's node agent, and so shares the
	// runtime and the host with other programs. Such a backend:
	//   - labels what it makes with Owner, and sees nothing else; a node sees none of it
	//   - makes no sandbox while the runtime holds a node agent's pods
	//   - has a cgroup tree of its own, which Close removes if it is empty
	//   - removes no image, and leaves mount propagation and the host's cgroups alone
	//   - refuses every extended resource, since no cluster could provide one
	//   - reports no pods, instead of failing, if it has never reached a runtime
	Standalone bool
	// Owner tells standalone backends apart, for example by their root directories. It is
	// required with Standalone, and must be empty without it.
	Owner string

	// CgroupDriver is "cgroupfs" or "systemd". It counts only if the runtime does
	// not name its own. The default is what containerd's configuration says.
	CgroupDriver string
	// CgroupRoot is the cgroup under which the pods' tree is made. Default "/".
	CgroupRoot string
	// NoPodCgroups leaves all cgroups to the runtime (cgroupsPerQOS: false).
	NoPodCgroups bool
	// NoHugePages is for a CgroupRoot that lacks the controller hugetlb.
	NoHugePages bool
	// NoCPUQuota leaves CPU limits unenforced (cpuCFSQuota: false).
	NoCPUQuota bool
	// CPUQuotaPeriod is the period of CPU limits. Default 100 ms.
	CPUQuotaPeriod time.Duration
	// PodPidsLimit bounds each pod's processes, if it is positive.
	PodPidsLimit int64
	// SingleProcessOOMKill lets the kernel kill one process of a container on
	// cgroup v2, not all of them.
	SingleProcessOOMKill bool
	// Allocatable bounds the cpu, memory and pid of all pods together: capacity
	// less what is reserved. A resource that is left out has no bound.
	Allocatable v1.ResourceList
	// Memory says how pods share memory and swap.
	Memory MemoryOptions
	// ReservedCgroups gives cgroups of the host's, by name, the cpu, memory and pid
	// that are reserved for them. While one is missing the backend is not ready.
	ReservedCgroups map[string]v1.ResourceList
	// KubeletCgroups is a cgroup for the agent to move into, and SystemCgroups one
	// for the host's processes that have none. RuntimeCgroups is only measured.
	KubeletCgroups, SystemCgroups, RuntimeCgroups string
	// Pods, if set, lists the node's pods. The requests of those that an earlier
	// agent started are otherwise estimated from their cgroups.
	Pods func() []*v1.Pod
	// ObserveCgroup, if set, is told how long each "create", "update" and "destroy"
	// of a cgroup took.
	ObserveCgroup func(operation string, took time.Duration)

	// AllowedUnsafeSysctls holds names, and prefixes that end in "*".
	AllowedUnsafeSysctls []string
	// SeccompDefault confines containers that name no seccomp profile.
	SeccompDefault bool
	// UnconfinedSandboxes leaves the pause process without a seccomp filter, which
	// starts a sandbox sooner. It holds only for pods that name no seccomp profile
	// and share no process namespace, and not with SeccompDefault.
	UnconfinedSandboxes bool
	// DefaultSysctls are set in each pod that has the namespace which they belong to,
	// unless the pod sets them itself.
	DefaultSysctls map[string]string
	// IDsPerPod is the size of a pod's own user namespace: a multiple of 65536,
	// which is the default.
	IDsPerPod uint32

	// Observe, if set, is told of each call to the runtime, under the name that
	// the kubelet's metrics give it, such as "run_podsandbox".
	Observe func(operation string, took time.Duration, err error)
	// ObserveVolumes may be nil.
	ObserveVolumes VolumeObserver
	// Log defaults to no logging.
	Log *slog.Logger
}

// resolved checks the options, and returns them with their defaults, absolute
// directories and plain socket paths.
func (o Options) resolved() (Options, error) {
	if err := o.check(); err != nil {
		return o, err
	}
	o.RequestTimeout = cmp.Or(o.RequestTimeout, 2*time.Minute)
	o.LogMaxSize = cmp.Or(o.LogMaxSize, 10<<20)
	o.LogMaxFiles = cmp.Or(o.LogMaxFiles, 5)
	o.CPUQuotaPeriod = cmp.Or(o.CPUQuotaPeriod, 100*time.Millisecond)
	o.IDsPerPod = cmp.Or(o.IDsPerPod, poddir.IDUnit)
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	if o.Standalone {
		o.LogDir = cmp.Or(o.LogDir, standaloneLogDir(o.RootDir))
	} else {
		o.LogDir = cmp.Or(o.LogDir, "/var/log/pods")
		o.LogLinkDir = cmp.Or(o.LogLinkDir, "/var/log/containers")
	}
	for _, dir := range []*string{&o.RootDir, &o.LogDir, &o.LogLinkDir} {
		if *dir != "" {
			var err error
			if *dir, err = filepath.Abs(*dir); err != nil {
				return o, err
			}
		}
	}
	for _, endpoint := range []*string{&o.Endpoint, &o.ImageEndpoint} {
		*endpoint = strings.TrimPrefix(*endpoint, "unix://")
		if strings.Contains(*endpoint, "://") {
			return o, fmt.Errorf("the runtime endpoint %q is neither a path nor a unix:// URL", *endpoint)
		}
	}
	return o, nil
}

func (o Options) check() error {
	if err := o.Memory.check(); err != nil {
		return err
	}
	switch {
	case o.RootDir == "":
		return errors.New("a root directory is required")
	case o.Standalone != (o.Owner != ""):
		return errors.New("a standalone backend needs an owner, and a node's must have none")
	case o.CgroupDriver != "" && o.CgroupDriver != driverCgroupfs && o.CgroupDriver != driverSystemd:
		return fmt.Errorf("the cgroup driver %q is neither cgroupfs nor systemd", o.CgroupDriver)
	case strings.Contains("/"+o.CgroupRoot+"/", "/../"):
		return fmt.Errorf("the cgroup root %q must not contain \"..\"", o.CgroupRoot)
	case o.CPUQuotaPeriod != 0 && (o.CPUQuotaPeriod < time.Millisecond || o.CPUQuotaPeriod > time.Second):
		return fmt.Errorf("the CPU quota period %v is not between 1ms and 1s", o.CPUQuotaPeriod)
	case o.IDsPerPod%poddir.IDUnit != 0:
		return fmt.Errorf("the number of IDs for each pod, %d, is not a multiple of %d", o.IDsPerPod, poddir.IDUnit)
	case o.RequestTimeout < 0, o.LogMaxSize < 0, o.LogMaxFiles < 0:
		return errors.New("the request timeout and the bounds on logs must not be negative")
	}
	return errors.Join(checkSysctlPatterns(o.AllowedUnsafeSysctls), checkDefaultSysctls(o.DefaultSysctls))
}
