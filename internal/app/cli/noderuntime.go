package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/cri"
	"github.com/keelet/keelet/internal/backends/oci"
	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/config"
	"github.com/keelet/keelet/internal/sys/images"
	"github.com/keelet/keelet/internal/sys/podnet"
	"github.com/keelet/keelet/internal/sys/rootless"
)

// nodeRuntime is the backend of a cluster node.
type nodeRuntime interface {
	backend.Backend
	CgroupDriver(context.Context) (string, error)
	Close() error
}

func openNodeRuntime(cfg *config.Config, pods cri.Options) (nodeRuntime, error) {
	if cfg.Backend != config.OCI {
		return cri.New(pods)
	}
	dir := cfg.OCI.Dir
	store, err := images.Open(images.Config{Dir: filepath.Join(dir, "images"), HostsDirs: cfg.OCI.RegistryConfigDirs, Log: cmp.Or(pods.Log, slog.New(slog.DiscardHandler))})
	if err != nil {
		return nil, err
	}
	runtime, err := oci.New(oci.Options{
		Pods: pods, Dir: dir, Runtime: cfg.OCI.Runtime, Handlers: cfg.OCI.Handlers, Images: store, Socket: filepath.Join(dir, "cri.sock"),
		Network: podnet.NewCNI(podnet.CNIConfig{ConfDir: cfg.OCI.CNIConfDir, BinDirs: cfg.OCI.CNIBinDirs, CacheDir: filepath.Join(dir, "cni")}),
	})
	if err != nil {
		return nil, err
	}
	if problem := runtime.LimitsProblem(); problem != "" {
		return nil, errors.Join(fmt.Errorf("a node on the backend oci needs root: %s", problem), runtime.Close())
	}
	return runtime, nil
}

// checkBackend fails if the node's backend cannot work, or if pods run that another has started.
// It changes nothing.
func checkBackend(cfg *config.Config) error {
	const advice = "Nothing was changed. A change of backend needs a drain: go back to the earlier setting, drain the node, and stop its static pods"
	if cfg.Backend != config.OCI {
		if running := oci.Running(cfg.OCI.Dir); running > 0 {
			return fmt.Errorf("the backend oci runs %s here, which cri cannot take over\n%s", count(running, "container"), advice)
		}
		return nil
	}
	var errs []error
	if err := rootless.Fatal(oci.CheckHost(cfg.OCI.Runtime)); err != nil {
		errs = append(errs, err)
	}
	if pods := oci.ForeignPods(cfg.OCI.Dir, cfg.CgroupRoot); pods > 0 {
		errs = append(errs, fmt.Errorf("another container runtime runs %s here, which the backend oci cannot take over\n%s", count(pods, "pod"), advice))
	}
	return errors.Join(errs...)
}

func runtimeOptions(cfg *config.Config) cri.Options {
	return cri.Options{
		Endpoint: cfg.ContainerRuntimeEndpoint, ImageEndpoint: cfg.ImageServiceEndpoint, RequestTimeout: cfg.RuntimeRequestTimeout.Duration,
		RootDir: cfg.RootDir, LogDir: cfg.PodLogsDir,
		LogMaxSize: quantity.Value(&cfg.ContainerLogMaxSize), LogMaxFiles: int(cfg.ContainerLogMaxFiles),
		VolumeStatsPeriod: cfg.VolumeStatsPeriod(),
		CgroupDriver:      cfg.CgroupDriver, CgroupRoot: cfg.CgroupRoot, NoPodCgroups: !cfg.CgroupsPerQOS,
		NoCPUQuota: !cfg.CPUCFSQuota, CPUQuotaPeriod: cfg.CPUCFSQuotaPeriod.Duration,
		PodPidsLimit: cfg.PodPidsLimit, SingleProcessOOMKill: cfg.SingleProcessOOMKill,
		ReservedCgroups: cfg.ReservedCgroups(),
		KubeletCgroups:  cfg.KubeletCgroups, SystemCgroups: cfg.SystemCgroups, RuntimeCgroups: cfg.RuntimeCgroups,
		Memory: cri.MemoryOptions{
			LimitedSwap: cfg.MemorySwap.SwapBehavior == config.LimitedSwap, ReservePercent: cfg.QOSReservedPercent(),
			NoQoS: !cfg.FeatureGates.Enabled(config.MemoryQoS), ThrottlingFactor: cfg.MemoryThrottlingFactor,
			ProtectRequests: cfg.MemoryReservationPolicy == config.TieredReservation,
		},
		AllowedUnsafeSysctls: cfg.AllowedUnsafeSysctls, SeccompDefault: cfg.SeccompDefault,
		UnconfinedSandboxes: !cfg.SandboxSeccomp, DefaultSysctls: cfg.DefaultPodSysctls, IDsPerPod: uint32(cfg.UserNamespaces.IDsPerPod),
	}
}
