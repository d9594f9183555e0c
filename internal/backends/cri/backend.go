package cri

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/sys/crilog"
	"github.com/keelet/keelet/internal/sys/diskusage"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// Backend runs pods on a container runtime.
type Backend struct {
	opts    Options
	machine *machine
	dirs    *poddir.Tree
	logs    poddir.Logs

	conns   []*conn
	runtime runtimeapi.RuntimeServiceClient
	images  runtimeapi.ImageServiceClient
	// discovered is set, and discoveryDone is closed, when the runtime first answers.
	discovered    atomic.Pointer[runtimeInfo]
	discoveryDone chan struct{}
	// health is the runtime's latest status.
	health atomic.Pointer[runtimeapi.StatusResponse]
	// imageDir is on the file system that holds images, once that is known.
	imageDir atomic.Pointer[string]
	// layersDir is on the one that holds writable layers, if that is another.
	layersDir  atomic.Pointer[string]
	counts     *diskusage.Cache
	madeMounts mountCache
	// moveFailure is the last cause that moveProcesses logged.
	moveFailure atomic.Pointer[string]

	index   index
	locks   wait.Locks[key]
	rotator *crilog.Rotator
	missed  missedExits

	// lifetime ends at Close, which then waits for the goroutines in background.
	lifetime   context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
}

var _ interface {
	backend.Backend
	backend.Admitter
	backend.Commander
	backend.Execer
	backend.HostsSetter
	backend.ImageCollector
	backend.Imager
	backend.Logger
	backend.MemoryWatcher
	backend.Meter
	backend.NodeDescriber
	backend.OOMWatcher
	backend.PodCIDRSetter
	backend.Resizer
	backend.StreamServer
	backend.Swapper
	backend.VolumeReader
	backend.Watcher
} = (*Backend)(nil)

// New returns a backend, and changes nothing. The runtime need not be up: it is
// dialled when it is first needed, and again whenever it goes away.
//
// On a system other than Linux only a standalone backend can be made, since its agent may
// have other backends. It behaves as if no runtime were installed.
func New(opts Options) (*Backend, error) { return open(opts, inspectMachine("/")) }

func open(opts Options, m *machine) (*Backend, error) {
	if err := m.checkOS(); err != nil && !opts.Standalone {
		return nil, withClass(backend.ErrUnsupported, err)
	}
	opts, err := opts.resolved()
	if err != nil {
		return nil, err
	}
	if opts.NoHugePages {
		m.hugePageSizes = nil
	}
	b := &Backend{opts: opts, machine: m, discoveryDone: make(chan struct{}), counts: diskusage.NewCache(opts.VolumeStatsPeriod, opts.Log)}
	endpoints := []string{opts.Endpoint}
	if opts.ImageEndpoint != "" && opts.ImageEndpoint != opts.Endpoint {
		endpoints = append(endpoints, opts.ImageEndpoint)
	}
	for _, endpoint := range endpoints {
		c, err := dial(m, endpoint, opts)
		if err != nil {
			return nil, errors.Join(err, b.closeConns())
		}
		b.conns = append(b.conns, c)
	}
	b.runtime = runtimeapi.NewRuntimeServiceClient(b.conns[0])
	b.images = runtimeapi.NewImageServiceClient(b.conns[len(b.conns)-1])
	b.lifetime, b.cancel = context.WithCancel(context.Background())
	b.rotator = crilog.NewRotator(crilog.RotatorConfig{
		MaxSize: opts.LogMaxSize, MaxFiles: opts.LogMaxFiles, Interval: 2 * time.Second, Reopen: b.reopenLog, Log: opts.Log,
	})
	b.background.Go(func() { b.rotator.Run(b.lifetime) })
	b.dirs = poddir.New(poddir.Config{
		RootDir: opts.RootDir, Mounter: m.mounter, ShareRoot: !opts.Standalone, MemoryLimit: b.memoryLimit,
		IDsPerPod: opts.IDsPerPod, SubUIDFile: m.path("etc/subuid"), Log: opts.Log,
	})
	b.logs = poddir.Logs{Dir: opts.LogDir, LinkDir: opts.LogLinkDir}
	return b, nil
}

// Close lets calls in flight finish, unless they hang, and closes the connections. Pods keep running.
func (b *Backend) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), sandboxLinger)
	defer cancel()
	others, cancelOthers := context.WithTimeout(ctx, containerLinger)
	defer cancelOthers()
	// What outlasts these is cancelled.
	_ = b.locks.Await(others, func(key) bool { return true })
	_ = b.locks.Await(ctx, key.isSandbox)
	b.cancel()
	if ended := wait.ForGroup(&b.background, linger); !ended {
		b.opts.Log.Warn("leaving behind a call that hangs in the kernel, probably on a mount whose server does not answer")
	}

	var err error
	if p := b.discovered.Load(); p != nil && p.cgroups != nil && b.opts.Standalone {
		err = p.cgroups.RemoveIfEmpty(ctx)
	}
	return errors.Join(err, b.closeConns())
}

func (b *Backend) closeConns() error {
	var errs []error
	for _, c := range b.conns {
		errs = append(errs, c.close())
	}
	return errors.Join(errs...)
}
