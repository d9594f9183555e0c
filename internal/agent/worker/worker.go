// Package worker runs one [lifecycle.Pod]. It gives the pod its inputs, carries out its
// effects and passes on its status. Every decision is the pod's.
package worker

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
)

// Config is what a worker works with.
type Config struct {
	Backend  backend.Backend
	Env      *podenv.Env
	Store    record.Store
	Clock    Clock
	Reporter Reporter
	// Devices and Checkpoint serve a pod that is given a grant, and Claims one that is told to prepare its claims.
	Devices    Devices
	Checkpoint func(ctx context.Context, pod types.UID, grant *placement.Grant) error
	Claims     Claims
	// Worked, if set, is told how long each of the pod's operations took, for the metrics. It may not block.
	Worked func(operation string, took time.Duration)
	Log    *slog.Logger
}

// Reporter takes what a pod tells the rest of the agent. No method may block, except
// briefly for the notice that the pod is forgotten.
type Reporter interface {
	Notice(notice lifecycle.Notice)
	Event(pod *v1.Pod, event lifecycle.Event)
	// Show is called when the view has changed.
	Show(view View)
	// Called reports each call as it ends. Only it may be called concurrently.
	Called(action lifecycle.Action, result lifecycle.Result, took time.Duration)
}

// View is a pod as others may see it.
type View struct {
	// Spec is nil for an orphan, and Status while nothing can be said.
	Spec                   *v1.Pod
	Status                 *v1.PodStatus
	Publishable, Deletable bool
}

// Worker runs one pod.
type Worker struct {
	// sharedEnv is env, for other goroutines.
	sharedEnv atomic.Pointer[podenv.Pod]

	config Config
	id     lifecycle.Identity

	inputsMu sync.Mutex
	inputs   []lifecycle.Input
	job      wait.Job

	// podMu is held for one step or one reading at a time, and never during I/O.
	podMu sync.Mutex
	pod   *lifecycle.Pod

	// The rest belongs to the job.
	env       *podenv.Pod
	spec      *v1.Pod
	calls     map[lifecycle.CallID]inFlight
	wg        sync.WaitGroup
	published View
	timed     timedOperation
}

type inFlight struct {
	action lifecycle.Action
	cancel context.CancelFunc
}

// New returns a worker that queues inputs at once, and handles them once it is started.
func New(config Config, pod *lifecycle.Pod) *Worker {
	return &Worker{config: config, id: pod.Identity(), pod: pod, calls: map[lifecycle.CallID]inFlight{}}
}

// Send gives the pod an input. It never blocks.
func (w *Worker) Send(in lifecycle.Input) {
	w.inputsMu.Lock()
	w.inputs = append(w.inputs, in)
	w.inputsMu.Unlock()
	w.job.Wake()
}

func (w *Worker) retry() { w.Send(lifecycle.Retry{}) }

// Read calls f between two steps of the pod. It must not step the pod or keep it.
func (w *Worker) Read(f func(*lifecycle.Pod)) {
	w.podMu.Lock()
	defer w.podMu.Unlock()
	f(w.pod)
}

// Start works until the pod is forgotten or the context ends, which leaves the pod
// running. When the group is done, no call is in flight but one that ignores its context.
func (w *Worker) Start(ctx context.Context, group *sync.WaitGroup) { w.job.Start(ctx, group, w.work) }

// work gives the pod the inputs that have come, and returns how long it may then wait.
func (w *Worker) work(ctx context.Context) time.Duration {
	if ctx.Err() != nil {
		w.drain()
		w.saveOnExit()
		return wait.Finished
	}
	inputs := w.takeInputs()
	// Only this job changes the pod, so it needs no lock to read it.
	if wake, ok := w.pod.Wake(); ok && wake <= w.config.Clock.Now().Mono {
		inputs = append(inputs, lifecycle.Tick{})
	}
	for _, in := range inputs {
		w.step(ctx, in)
	}
	w.publishView()
	w.timeOperation()

	if w.pod.State() == lifecycle.StateForgotten {
		w.drain()
		w.config.Reporter.Notice(lifecycle.Forgotten)
		return wait.Finished
	}
	if wake, ok := w.pod.Wake(); ok {
		return time.Until(w.config.Clock.timeOf(wake))
	}
	return wait.UntilWoken
}

func (w *Worker) saveOnExit() {
	var unsaved *lifecycle.Record
	w.Read(func(p *lifecycle.Pod) { unsaved = p.Unsaved() })
	if unsaved == nil {
		return
	}
	if err := w.config.Store.Save(unsaved); err != nil {
		w.config.Log.Warn("The pod's record could not be written on exit", "error", err)
	}
}

func (w *Worker) takeInputs() []lifecycle.Input {
	w.inputsMu.Lock()
	defer w.inputsMu.Unlock()
	inputs := w.inputs
	w.inputs = nil
	return inputs
}

func (w *Worker) step(ctx context.Context, in lifecycle.Input) {
	if result, ok := in.(lifecycle.Result); ok {
		delete(w.calls, result.ID)
	}
	if event, ok := in.(lifecycle.RuntimeEvent); ok {
		in = w.redactEvent(ctx, event)
	}
	w.podMu.Lock()
	effects := w.pod.Step(w.config.Clock.Now(), in)
	w.podMu.Unlock()

	w.syncEnv()
	for _, effect := range effects {
		switch e := effect.(type) {
		case lifecycle.Call:
			w.begin(ctx, e)
		case lifecycle.Cancel:
			w.calls[e.ID].cancel()
		case lifecycle.Event:
			w.config.Reporter.Event(w.spec, e)
		case lifecycle.Log:
			w.log(e)
		case lifecycle.Notice:
			// Forgotten is sent later, once the pod's environment is closed.
			if e != lifecycle.Forgotten {
				w.config.Reporter.Notice(e)
			}
		default:
			panic(fmt.Sprintf("worker: no code to carry out the effect %T", effect))
		}
	}
}

// log puts the text in an attribute, because every slog handler quotes those.
func (w *Worker) log(line lifecycle.Log) {
	if line.Container == "" {
		w.config.Log.Warn("Pod problem", "reason", line.Reason, "message", line.Message)
		return
	}
	w.config.Log.Warn("Container problem", "container", line.Container, "reason", line.Reason, "message", line.Message)
}

// syncEnv gives the pod's environment the newest spec, before any call for that spec begins.
func (w *Worker) syncEnv() {
	spec := w.pod.Spec()
	if spec == w.spec {
		return
	}
	w.spec = spec
	if w.env != nil {
		w.env.Update(spec)
		return
	}
	w.env = w.config.Env.Open(spec, w.id.Origin, w.config.Backend, podenv.Listener{
		Retry:       w.retry,
		VolumeStale: func(name string) { w.Send(lifecycle.VolumeStale{Name: name}) },
		HostsStale:  func() { w.Send(lifecycle.HostsStale{}) },
	})
	w.sharedEnv.Store(w.env)
}

func (w *Worker) begin(ctx context.Context, call lifecycle.Call) {
	// When the agent exits, drain cancels the calls, after it has given some time to finish.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	w.calls[call.ID] = inFlight{action: call.Action, cancel: cancel}
	executor := executor{Config: &w.config, ref: w.id.Ref(), env: w.env, send: w.Send}
	w.wg.Go(func() {
		defer cancel()
		began := time.Now()
		result := executor.do(ctx, call.Action)
		result.ID = call.ID
		w.Send(result)
		w.config.Reporter.Called(call.Action, result, time.Since(began))
	})
}

// drainTimeout is how long calls are waited for when the agent exits. No context ends
// one that is blocked in the kernel.
const drainTimeout = 10 * time.Second

// drain ends the calls, and then the work of the pod's environment.
func (w *Worker) drain() {
	var timers []*time.Timer
	for _, call := range w.calls {
		timers = append(timers, time.AfterFunc(lifecycle.CancelDelay(call.action), call.cancel))
	}
	var closing sync.WaitGroup
	closing.Go(func() {
		w.wg.Wait()
		if w.env != nil {
			w.env.Close()
		}
	})
	if ended := wait.ForGroup(&closing, drainTimeout); !ended {
		w.config.Log.Warn("Leaving behind a call that does not end, perhaps on a mount whose server does not answer")
	}
	for _, timer := range timers {
		timer.Stop()
	}
}

func (w *Worker) publishView() {
	p := w.pod
	view := View{Spec: p.Spec(), Status: p.Status(), Publishable: p.Publishable(), Deletable: p.Deletable()}
	if view != w.published {
		w.published = view
		w.config.Reporter.Show(view)
	}
}
