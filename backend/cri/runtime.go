package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/cgroup"
)

const (
	driverCgroupfs = "cgroupfs"
	driverSystemd  = "systemd"
)

// peer is what does not change about a runtime while it has pods.
type peer struct {
	name string
	// cgroups is nil with NoPodCgroups.
	cgroups *cgroup.Tree
}

// containerID returns a runtime's ID as a pod's status shows it.
func (p *peer) containerID(id string) string { return p.name + "://" + id }

// meet asks the runtime who it is, the first time.
func (b *Backend) meet(ctx context.Context) (*peer, error) {
	if p := b.met.Load(); p != nil {
		return p, nil
	}
	identity, err := b.version(ctx)
	if err != nil {
		return nil, err
	}
	p := &peer{name: identity.RuntimeName}
	if !b.opts.NoPodCgroups {
		driver, err := b.cgroupDriver(ctx)
		if err != nil {
			return nil, as(backend.ErrRetry, err)
		}
		p.cgroups = b.cgroupTree(driver)
	}
	if b.met.CompareAndSwap(nil, p) {
		close(b.meeting)
	}
	return b.met.Load(), nil
}

func (b *Backend) version(ctx context.Context) (*runtimeapi.VersionResponse, error) {
	identity, err := b.runtime.Version(ctx, &runtimeapi.VersionRequest{Version: "0.1.0"})
	if is(err, backend.ErrUnsupported) {
		err = fmt.Errorf(`the runtime at %s does not serve CRI v1: for containerd (1.6 or later), take "cri" out of `+
			"disabled_plugins in /etc/containerd/config.toml and restart it", b.conns[0].candidates()[0])
	}
	return identity, as(backend.ErrRetry, err)
}

func (b *Backend) cgroupDriver(ctx context.Context) (string, error) {
	config, err := b.runtime.RuntimeConfig(ctx, &runtimeapi.RuntimeConfigRequest{})
	switch {
	case err != nil && !is(err, backend.ErrUnsupported):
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

// configDump is what containerd 1 tells only through the dump of its configuration.
type configDump struct {
	SandboxImage string
	Containerd   struct {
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

func (b *Backend) cgroupTree(driver string) *cgroup.Tree {
	config := cgroup.Config{Root: b.opts.CgroupRoot, Name: "kubepods"}
	if b.isGuest() {
		config.Name = b.guestCgroup()
	}
	if driver == driverSystemd {
		config.Systemd = &b.systemd
	}
	allocatable := b.opts.Allocatable
	pids := allocatable["pid"]
	config.Limits = cgroup.Limits{Memory: allocatable.Memory().Value(), Pids: pids.Value()}
	if cpu, ok := allocatable[v1.ResourceCPU]; ok {
		config.Limits.Shares = cgroup.Shares(cpu.MilliValue())
	}
	return cgroup.NewTree(b.machine.cgroups, config)
}

// Info implements [backend.Backend].
func (b *Backend) Info(ctx context.Context) (backend.Info, error) {
	p, err := b.meet(ctx)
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
		NotReady:        unmet(health, runtimeapi.RuntimeReady),
		NetworkNotReady: b.networkProblem(health),
	}
	if p.cgroups != nil && !b.isGuest() {
		if err := p.cgroups.Prepare(ctx); err != nil {
			info.NotReady = cmp.Or(info.NotReady, "cannot set up the pods' cgroups: "+err.Error())
		}
	}
	return info, nil
}

func (b *Backend) checkHealth(ctx context.Context) (*runtimeapi.StatusResponse, error) {
	health, err := b.runtime.Status(ctx, &runtimeapi.StatusRequest{})
	if err != nil {
		return nil, as(backend.ErrRetry, err)
	}
	b.health.Store(health)
	return health, nil
}

// healthWhere returns the runtime's last account of itself if that satisfies
// good, and otherwise asks again.
func (b *Backend) healthWhere(ctx context.Context, good func(*runtimeapi.StatusResponse) bool) (*runtimeapi.StatusResponse, error) {
	if health := b.health.Load(); health != nil && good(health) {
		return health, nil
	}
	return b.checkHealth(ctx)
}

// offers reports whether the runtime has a feature.
func (b *Backend) offers(ctx context.Context, feature func(*runtimeapi.StatusResponse) bool) (bool, error) {
	health, err := b.healthWhere(ctx, feature)
	return err == nil && feature(health), err
}

// require fails unless the runtime has a feature. A runtime ignores a field that
// it does not know, and the pod would run without the protection it asked for.
func (b *Backend) require(ctx context.Context, field, name string, feature func(*runtimeapi.StatusResponse) bool) error {
	ok, err := b.offers(ctx, feature)
	if err == nil && !ok {
		return unsupported(field, "the container runtime does not support %s", name)
	}
	return err
}

func handlerFeatures(health *runtimeapi.StatusResponse, handler string) *runtimeapi.RuntimeHandlerFeatures {
	for _, h := range health.RuntimeHandlers {
		if h.Name == handler {
			return h.Features
		}
	}
	return nil
}

// requireImageVolumes goes by version, since runtimes do not announce them.
func (b *Backend) requireImageVolumes(ctx context.Context, field string, subPath bool) error {
	identity, err := b.version(ctx)
	if err != nil {
		return err
	}
	since := map[string]string{"containerd": "2.1", "cri-o": "1.31"}
	if subPath {
		since = map[string]string{"containerd": "2.2", "cri-o": "1.33"}
	}
	needed, known := since[identity.RuntimeName]
	have, err := version.ParseGeneric(identity.RuntimeVersion)
	if known && err == nil && have.LessThan(version.MustParseGeneric(needed)) {
		return unsupported(field, "this image volume needs %s %s or later, not %s", identity.RuntimeName, needed, have)
	}
	return nil
}

// unmet says why a condition does not hold, or nothing if it does.
func unmet(health *runtimeapi.StatusResponse, condition string) string {
	for _, c := range health.GetStatus().GetConditions() {
		switch {
		case c.Type != condition:
		case c.Status:
			return ""
		default:
			return fmt.Sprintf("%s=false reason:%s message:%s", condition, c.Reason, c.Message)
		}
	}
	return "the runtime does not report " + condition
}

func (b *Backend) networkProblem(health *runtimeapi.StatusResponse) string {
	problem := unmet(health, runtimeapi.NetworkReady)
	if problem == "" || !b.isGuest() {
		return problem
	}
	return "the container runtime has no pod network: install the CNI plugins (package containernetworking-plugins) " +
		"and put a CNI configuration in /etc/cni/net.d, or set hostNetwork: true (" + problem + ")"
}

// DescribeNode implements [backend.NodeDescriber].
func (b *Backend) DescribeNode(ctx context.Context) (backend.NodeFacts, error) {
	var facts backend.NodeFacts
	health, err := b.healthWhere(ctx, func(*runtimeapi.StatusResponse) bool { return true })
	if err != nil {
		return facts, err
	}
	for _, h := range health.RuntimeHandlers {
		facts.Handlers = append(facts.Handlers, v1.NodeRuntimeHandler{Name: h.Name, Features: &v1.NodeRuntimeHandlerFeatures{
			RecursiveReadOnlyMounts: new(h.Features.GetRecursiveReadOnlyMounts()),
			UserNamespaces:          new(h.Features.GetUserNamespaces()),
		}})
	}
	if health.Features != nil {
		facts.Features = &v1.NodeFeatures{SupplementalGroupsPolicy: new(health.Features.SupplementalGroupsPolicy)}
	}
	listed, err := b.images.ListImages(ctx, &runtimeapi.ListImagesRequest{})
	for _, image := range listed.GetImages() {
		facts.Images = append(facts.Images, v1.ContainerImage{
			Names:     slices.Concat(image.RepoDigests, image.RepoTags),
			SizeBytes: int64(image.Size),
		})
	}
	return facts, err
}

// SetPodCIDRs implements [backend.PodCIDRSetter].
func (b *Backend) SetPodCIDRs(ctx context.Context, cidrs []string) error {
	network := &runtimeapi.NetworkConfig{PodCidr: strings.Join(cidrs, ",")}
	_, err := b.runtime.UpdateRuntimeConfig(ctx, &runtimeapi.UpdateRuntimeConfigRequest{
		RuntimeConfig: &runtimeapi.RuntimeConfig{NetworkConfig: network},
	})
	return err
}
