package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelet/keelet/internal/app/dataplane"
	"github.com/keelet/keelet/internal/app/standalone"
	"github.com/keelet/keelet/internal/backends/cri"
	"github.com/keelet/keelet/internal/backends/oci"
	"github.com/keelet/keelet/internal/config"
	"github.com/keelet/keelet/internal/core/services"
	"github.com/keelet/keelet/internal/sys/images"
	"github.com/keelet/keelet/internal/sys/podnet"
	"github.com/keelet/keelet/internal/sys/rootless"
	"github.com/keelet/keelet/internal/sys/runnet"
)

const (
	// endpointVariable is crictl's too.
	endpointVariable = "CONTAINER_RUNTIME_ENDPOINT"
	// runtimeCheckTimeout bounds each look at a runtime's socket.
	runtimeCheckTimeout = 5 * time.Second
)

// containerFlags choose what runs the containers of `keelet run`.
type containerFlags struct {
	backend, endpoint, cgroupDriver, ociRuntime string
	// publications are what publish means.
	publish      []string
	publications []services.Publication
}

// registerChoices adds the flags that `check` takes too.
func (c *containerFlags) registerChoices(cmd *cobra.Command) {
	cmd.Flags().StringVar(&c.backend, "backend", "", "what runs containers: cri, or oci with no daemon (default cri if containerd or CRI-O can be used, else oci)")
	cmd.Flags().StringArrayVar(&c.publish, "publish", nil, "open a port of this machine for a Service, as "+dataplane.PublicationSyntax)
	fixedCompletions(cmd, "backend", config.CRI, config.OCI)
}

// check also reads the publications, for Services in a namespace unless they name another.
func (c *containerFlags) check(namespace string) error {
	switch {
	case c.backend != "" && c.backend != config.CRI && c.backend != config.OCI:
		return fmt.Errorf("--backend: want cri or oci, not %q", c.backend)
	case c.endpoint != "" && (c.backend == config.OCI || c.ociRuntime != ""):
		return errors.New("--container-runtime-endpoint is for the backend cri, and not for oci")
	case c.backend == config.CRI && c.ociRuntime != "":
		return errors.New("--oci-runtime is for the backend oci, and not for cri")
	}
	var err error
	c.publications, err = dataplane.ParsePublications(c.publish, namespace)
	return err
}

// runContainers opens the container backend of one run.
type runContainers struct {
	containerFlags
	// root is the run's directory, with no link in its path.
	root string
	log  *slog.Logger
	// onlyHostNetwork is set if no pod needs a network of its own.
	onlyHostNetwork bool
	// passedOver says why a runtime that answers is not used.
	passedOver string
}

func (c *runContainers) dirOf(backend string) string {
	return filepath.Join(standalone.WorkDir(c.root), backend)
}

func (c *runContainers) podOptions(backend string) cri.Options {
	return cri.Options{
		Endpoint: cmp.Or(c.endpoint, os.Getenv(endpointVariable)), RootDir: c.dirOf(backend),
		Standalone: true, Owner: c.root, CgroupDriver: c.cgroupDriver, Log: c.log,
	}
}

// inUse returns the backend that has pods of an earlier run, or "".
func (c *runContainers) inUse() (string, error) {
	for _, backend := range []string{config.OCI, config.CRI} {
		if !cri.HasPods(c.dirOf(backend)) {
			continue
		}
		if c.backend != "" && c.backend != backend {
			return "", fmt.Errorf("an earlier run has left pods on the backend %[1]s: run with --backend=%[1]s, and stop them with Ctrl-C", backend)
		}
		return backend, nil
	}
	return "", nil
}

// choose prefers a runtime that is there and can run pods. One that is named gets time to come up.
func (c *runContainers) choose(ctx context.Context) string {
	options := c.podOptions(config.CRI)
	switch {
	case c.backend != "":
		return c.backend
	case c.ociRuntime != "":
		return config.OCI
	case options.Endpoint != "" || runtime.GOOS != "linux":
		return config.CRI
	}
	ctx, cancel := context.WithTimeout(ctx, runtimeCheckTimeout)
	defer cancel()
	found, err := cri.New(options)
	if err != nil {
		return config.CRI // It says why when it is opened.
	}
	defer found.Close()
	info, err := found.Info(ctx)
	if err != nil && ctx.Err() == nil {
		return config.OCI
	}
	// A runtime with no pod network can still serve pods on the host's. One that serves a node says so.
	if info.NetworkNotReady != "" && !c.onlyHostNetwork && c.checkOCI() == nil {
		c.passedOver = info.Name + " has no pod network, so containers run with no daemon; --backend=cri waits for it"
		return config.OCI
	}
	return config.CRI
}

// chooseFor returns "" if no pod needs a container yet.
func (c *runContainers) chooseFor(ctx context.Context, run *standalone.Config) string {
	needs := standalone.NeedsOf(run.Manifests)
	if !needs.Containers {
		return ""
	}
	c.onlyHostNetwork = !needs.PodNetwork
	backend := c.choose(ctx)
	if backend != config.OCI || !needs.Processes {
		return backend
	}
	if lack := c.checkOCI(); lack != nil {
		// The host processes can run all the same, while the containers wait for a runtime.
		run.Report = func(_ context.Context, say func(string)) { say("warning: " + lack.Error()) }
		return config.CRI
	}
	return backend
}

func (c *runContainers) checkOCI() error { return rootless.Fatal(oci.CheckHost(c.ociRuntime)) }

// open fills in a run's containers, and returns what closes them. As long as no pod needs a
// container, nothing is asked of the host.
func (c *runContainers) open(ctx context.Context, run *standalone.Config) (closeAll func() error, err error) {
	if err := oci.StopAbandoned(c.dirOf(config.OCI)); err != nil {
		return nil, err
	}
	backend, err := c.inUse()
	if err != nil {
		return nil, err
	}
	if backend == "" {
		backend = c.chooseFor(ctx, run)
	}
	if backend == config.OCI {
		return c.openOCI(ctx, run)
	}
	containers, err := cri.New(c.podOptions(config.CRI))
	if err != nil {
		return nil, err
	}
	run.Containers = containers
	c.warnOfPublications(run)
	run.CheckContainers = func(ctx context.Context) error {
		if backend == "" && c.choose(ctx) == config.OCI {
			return cmp.Or(c.checkOCI(), standalone.ErrRestart)
		}
		return checkAlone(ctx, containers)
	}
	return containers.Close, nil
}

// checkAlone lets a runtime that is out of reach pass: each pod says so itself.
func checkAlone(ctx context.Context, containers *cri.Backend) error {
	ctx, cancel := context.WithTimeout(ctx, runtimeCheckTimeout)
	defer cancel()
	if err := containers.CheckAlone(ctx); errors.Is(err, cri.ErrNodeAgent) {
		return err
	}
	return nil
}

// openOCI does not return for an ordinary user, until the command has started again in the run's namespaces.
func (c *runContainers) openOCI(ctx context.Context, run *standalone.Config) (closeAll func() error, err error) {
	problems := oci.CheckHost(c.ociRuntime)
	if err := rootless.Fatal(problems); err != nil {
		return nil, err
	}
	dir := c.dirOf(config.OCI)
	networkDir := filepath.Join(dir, "network")
	if rootless.Needed() {
		if err := passOnStreams(run.Manifests.Streams); err != nil {
			return nil, err
		}
	}
	if err := runnet.Enter(ctx, networkDir); err != nil {
		return nil, err
	}
	store, err := c.openImages()
	if err != nil {
		return nil, err
	}

	var opened atomic.Pointer[oci.Backend]
	var network *runnet.Run
	dropDetached := func([]string) {
		if containers := opened.Load(); containers != nil {
			containers.DropSandboxes(func(pod podnet.Pod) bool { return !network.Holds(pod.ID) })
		}
	}
	plane := c.newDataPlane(run, func(ctx context.Context, update runnet.ServiceUpdate) ([]runnet.ListenerFailure, error) {
		return network.UpdateServices(ctx, update)
	})
	lost := func(ids []string) {
		dropDetached(ids)
		plane.Lost()
	}
	if network, err = runnet.Open(ctx, runnet.Config{Dir: networkDir, Log: c.log, Lost: lost}); err != nil {
		return nil, err
	}
	pulls := newPullReports()
	containers, err := oci.New(oci.Options{
		Pods: c.podOptions(config.OCI), Dir: dir, Runtime: c.ociRuntime, Images: store,
		Network: network, DelegatedCgroup: network.Cgroup(), Pulling: pulls.note, Pulled: pulls.finish,
	})
	if err != nil {
		return nil, errors.Join(err, network.Close())
	}
	opened.Store(containers)
	dropDetached(nil)

	run.Containers, run.Nameserver = containers, network.Nameserver().String()
	run.CheckContainers = func(context.Context) error { return nil }
	run.NoLimits = containers.LimitsProblem()
	run.Report = func(ctx context.Context, say func(string)) {
		if c.passedOver != "" {
			say("note: " + c.passedOver)
		}
		for _, problem := range problems {
			say("warning: " + problem.String())
		}
		go func() {
			for _, warning := range network.Warnings() {
				say("warning: " + warning)
			}
		}()
		var planeRuns sync.WaitGroup
		defer planeRuns.Wait() // It must not start a holder after the shutdown.
		planeRuns.Go(func() { plane.Run(ctx, say) })
		pulls.report(ctx, say)
	}
	return func() error {
		err := containers.Close()
		if cri.HasPods(dir) {
			return errors.Join(err, network.Close())
		}
		return errors.Join(err, network.Shutdown(context.WithoutCancel(ctx)))
	}, nil
}

func (c *runContainers) openImages() (*images.Store, error) {
	dir, err := images.DefaultDir()
	if err != nil {
		return nil, err
	}
	return images.Open(images.Config{Dir: dir, HostsDirs: images.DefaultHostsDirs(), Log: c.log})
}
