package cri

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

func (b *Backend) checkHealth(ctx context.Context) (*runtimeapi.StatusResponse, error) {
	health, err := b.runtime.Status(ctx, &runtimeapi.StatusRequest{})
	if err != nil {
		return nil, withClass(backend.ErrRetry, err)
	}
	b.health.Store(health)
	return health, nil
}

// healthWhere returns the runtime's last status if that satisfies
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

// requireVersion is for a feature that runtimes do not announce. since has the first release with it, by runtime.
func (b *Backend) requireVersion(ctx context.Context, field, feature string, since map[string]string) error {
	identity, err := b.version(ctx)
	if err != nil {
		return err
	}
	needed, known := since[identity.RuntimeName]
	have, err := version.ParseGeneric(identity.RuntimeVersion)
	if known && err == nil && have.LessThan(version.MustParseGeneric(needed)) {
		return unsupported(field, "%s needs %s %s or later, not %s", feature, identity.RuntimeName, needed, have)
	}
	return nil
}

func (b *Backend) requireImageVolumes(ctx context.Context, field string, subPath bool) error {
	since := map[string]string{"containerd": "2.1", "cri-o": "1.31"}
	if subPath {
		since = map[string]string{"containerd": "2.2", "cri-o": "1.33"}
	}
	return b.requireVersion(ctx, field, "this image volume", since)
}

// requireCDI fails if the runtime would start a container without its devices. A plugin that
// names device files too offers CDI only to the runtimes that have it.
func (b *Backend) requireCDI(ctx context.Context, assigned backend.Assigned) error {
	if len(assigned.CDIDevices) == 0 || len(assigned.Devices) > 0 {
		return nil
	}
	const field = "resources"
	device := fmt.Sprintf("the CDI device %q", assigned.CDIDevices[0])
	if err := b.requireVersion(ctx, field, device, map[string]string{"containerd": "1.7"}); err != nil {
		return err
	}
	dump, err := b.dumpConfig(ctx)
	if dump.EnableCDI != nil && !*dump.EnableCDI {
		return unsupported(field, "%s needs enable_cdi = true in containerd's configuration", device)
	}
	return withClass(backend.ErrRetry, err)
}

// conditionProblem says why a condition does not hold, or nothing if it does.
func conditionProblem(health *runtimeapi.StatusResponse, condition string) string {
	for _, c := range health.GetStatus().GetConditions() {
		if c.Type != condition {
			continue
		}
		if c.Status {
			return ""
		}
		return fmt.Sprintf("%s=false reason:%s message:%s", condition, c.Reason, c.Message)
	}
	return "the runtime does not report " + condition
}

func (b *Backend) networkProblem(health *runtimeapi.StatusResponse) string {
	problem := conditionProblem(health, runtimeapi.NetworkReady)
	if problem == "" || !b.opts.Standalone || b.opts.Embedded != nil {
		return problem
	}
	return "the container runtime has no pod network: install the CNI plugins (package containernetworking-plugins) " +
		"and put a CNI configuration in /etc/cni/net.d, or set hostNetwork: true (" + problem + ")"
}
