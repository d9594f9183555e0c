package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/cgroup"
)

const (
	driverCgroupfs = "cgroupfs"
	driverSystemd  = "systemd"
)

// runtimeInfo is what does not change about a runtime while it has pods.
type runtimeInfo struct {
	name string
	// cgroups is nil with NoPodCgroups.
	cgroups *cgroup.Tree
}

// containerID returns a runtime's ID as a pod's status shows it.
func (p *runtimeInfo) containerID(id string) string { return p.name + "://" + id }

// discover returns the runtime's name and the pods' cgroup tree. It asks the runtime until
// it has answered once.
func (b *Backend) discover(ctx context.Context) (*runtimeInfo, error) {
	if p := b.discovered.Load(); p != nil {
		return p, nil
	}
	identity, err := b.version(ctx)
	if err != nil {
		return nil, err
	}
	p := &runtimeInfo{name: identity.RuntimeName}
	if !b.opts.NoPodCgroups {
		driver, err := b.CgroupDriver(ctx)
		if err != nil {
			return nil, withClass(backend.ErrRetry, err)
		}
		p.cgroups = b.cgroupTree(driver)
	}
	if b.discovered.CompareAndSwap(nil, p) {
		close(b.discoveryDone)
	}
	return b.discovered.Load(), nil
}

func (b *Backend) version(ctx context.Context) (*runtimeapi.VersionResponse, error) {
	identity, err := b.runtime.Version(ctx, &runtimeapi.VersionRequest{Version: "0.1.0"})
	if hasClass(err, backend.ErrUnsupported) {
		err = fmt.Errorf(`the runtime at %s does not serve CRI v1: for containerd (1.6 or later), take "cri" out of `+
			"disabled_plugins in /etc/containerd/config.toml and restart it", b.conns[0].candidates()[0])
	}
	return identity, withClass(backend.ErrRetry, err)
}

// CgroupDriver returns the runtime's driver, or the one of the options if it names none.
func (b *Backend) CgroupDriver(ctx context.Context) (string, error) {
	config, err := b.runtime.RuntimeConfig(ctx, &runtimeapi.RuntimeConfigRequest{})
	switch {
	case err != nil && !hasClass(err, backend.ErrUnsupported):
		return "", err
	case config.GetLinux() != nil:
		return strings.ToLower(config.Linux.CgroupDriver.String()), nil
	case b.opts.CgroupDriver != "":
		return b.opts.CgroupDriver, nil
	}
	dump, err := b.dumpConfig(ctx)
	if dump.Containerd.Runtimes[dump.Containerd.DefaultRuntimeName].Options.SystemdCgroup {
		return driverSystemd, err
	}
	return driverCgroupfs, err
}

// configDump is what containerd tells only through the dump of its configuration.
type configDump struct {
	SandboxImage string
	// EnableCDI is nil before 1.7, and since 2.4.
	EnableCDI  *bool
	Containerd struct {
		DefaultRuntimeName string
		Runtimes           map[string]struct{ Options struct{ SystemdCgroup bool } }
	}
}

func (b *Backend) dumpConfig(ctx context.Context) (configDump, error) {
	var dump configDump
	verbose, err := b.runtime.Status(ctx, &runtimeapi.StatusRequest{Verbose: true})
	_ = json.Unmarshal([]byte(verbose.GetInfo()["config"]), &dump) // Other runtimes have none, or another.
	return dump, err
}

// Info implements [backend.Backend].
func (b *Backend) Info(ctx context.Context) (backend.Info, error) {
	p, err := b.discover(ctx)
	if err != nil {
		return backend.Info{}, err
	}
	identity, err := b.version(ctx)
	if err != nil {
		return backend.Info{}, err
	}
	health, err := b.checkHealth(ctx)
	if err != nil {
		return backend.Info{}, err
	}
	info := backend.Info{
		Name:            identity.RuntimeName,
		Version:         strings.TrimPrefix(identity.RuntimeVersion, "v"),
		NotReady:        conditionProblem(health, runtimeapi.RuntimeReady),
		NetworkNotReady: b.networkProblem(health),
	}
	if !b.opts.Standalone {
		if err := b.prepareCgroups(ctx, p.cgroups); err != nil {
			info.NotReady = cmp.Or(info.NotReady, "cannot set up the pods' cgroups: "+err.Error())
		}
	}
	return info, nil
}
