// Package display shows the pods of `keelet run` as they run: their changes of
// state, their output, and the images being pulled. Only Close waits for the output.
package display

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/app/standalone/spool"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/manifest"
)

// Config configures a [Display].
type Config struct {
	Out      io.Writer
	Terminal Terminal
	// SpoolDir is where output waits for a slow reader.
	SpoolDir string
	// Backend returns the backend that runs a pod.
	Backend func(*v1.Pod) backend.Backend
	// Exits returns how a pod's latest runs ended, oldest first.
	Exits func(*v1.Pod) []lifecycle.Exit
	// Namespace is left out of pods' names.
	Namespace string
}

// spoolSize is how far the reader may fall behind before lines are dropped.
const spoolSize = 256 << 20

// Display shows pods.
type Display struct {
	config  Config
	console *console
	pulls   *pulls
	// began tells adopted pods from new ones.
	began time.Time
	// ctx ends the reading of logs.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	own     taskQueue

	mu      sync.Mutex
	pods    map[types.UID]*podView
	colours map[string]style
	// troubles has why a container of a pod cannot run.
	troubles map[types.UID]string
}

// New returns a display, which must be closed.
func New(config Config) *Display {
	d := &Display{
		config:   config,
		began:    time.Now(),
		console:  &console{terminal: config.Terminal, out: spool.New(config.Out, spool.Options{Dir: config.SpoolDir, FileSize: spoolSize})},
		pods:     map[types.UID]*podView{},
		colours:  map[string]style{},
		troubles: map[types.UID]string{},
	}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	d.own.running = &d.running
	d.pulls = &pulls{console: d.console, running: &d.running}
	return d
}

// Close prints what is waiting, and stops following logs. Only SkipBacklog and
// Abandon may follow it.
func (d *Display) Close() {
	d.cancel()
	d.mu.Lock()
	for _, view := range d.pods {
		view.queue.do(view.endPulls)
	}
	d.mu.Unlock()
	d.running.Wait()
	d.console.setSummary(nil)
	<-d.console.out.Flushed()
}

// SkipBacklog gives up a long backlog of output, and says so in its place.
func (d *Display) SkipBacklog() { d.console.out.Skip() }

// Abandon gives up the output that waits for the reader, and returns its number of
// lines. It may be called during Close.
func (d *Display) Abandon() (lines int) { return d.console.out.Close() }

// Broken is closed when the output can no longer be written to.
func (d *Display) Broken() <-chan struct{} { return d.console.out.Broken() }

// Sayf prints a line of keelet's own.
func (d *Display) Sayf(format string, args ...any) {
	d.own.do(func() { d.console.notice(label{"keelet", faint}, plain, fmt.Sprintf(format, args...)) })
}

// Problems prints findings about the manifests.
func (d *Display) Problems(problems manifest.Problems) {
	styles := map[manifest.Severity]style{manifest.Error: bad, manifest.Warning: caution, manifest.Note: faint}
	d.own.do(func() {
		for _, p := range problems {
			d.console.line(styles[p.Severity], p.String())
		}
	})
}

// Name returns a pod's name as it is shown.
func (d *Display) Name(pod *v1.Pod) string {
	if pod.Namespace == d.config.Namespace {
		return pod.Name
	}
	return pod.Namespace + "/" + pod.Name
}

// Expect makes room for the names of pods to come, so that columns line up.
func (d *Display) Expect(pods []*v1.Pod) {
	d.own.do(func() {
		d.console.makeRoom("keelet")
		for _, pod := range pods {
			for _, c := range manifest.Containers(&pod.Spec) {
				d.console.makeRoom(d.Name(pod) + "/" + c.Name)
			}
		}
	})
}

// Status shows how a pod's status has changed.
func (d *Display) Status(pod *v1.Pod, status *v1.PodStatus) {
	view := d.view(pod)
	d.mu.Lock()
	d.troubles[pod.UID] = troubleOf(status)
	d.mu.Unlock()
	// The agent is asked now, since it may have forgotten the run by the time that the task runs.
	var exits []lifecycle.Exit
	if slices.ContainsFunc(containerStatuses(status), func(s v1.ContainerStatus) bool { return hidesAnExit(s) || mayNotHaveRun(s) }) {
		exits = d.config.Exits(pod)
	}
	view.queue.do(func() { view.show(status, exits) })
}

// Pod shows an event, if it says something that the status does not.
func (d *Display) Pod(pod *v1.Pod, fieldPath, eventType, reason, message string) {
	view := d.view(pod)
	view.queue.do(func() { view.event(fieldPath, eventType, reason, message) })
}

// Forget lets go of a pod that has gone.
func (d *Display) Forget(uid types.UID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.troubles, uid)
	if view := d.pods[uid]; view != nil {
		view.queue.do(view.endPulls)
		delete(d.pods, uid)
	}
}

// AfterOutput calls then once the logs of a pod's exited containers have been read.
func (d *Display) AfterOutput(pod *v1.Pod, then func()) {
	view := d.view(pod)
	view.queue.do(func() {
		view.awaitOutput()
		then()
	})
}

// CaughtUp returns a channel that is closed once all that is known so far has been
// queued for printing, with the whole output of the containers that have exited.
func (d *Display) CaughtUp() <-chan struct{} {
	var pending sync.WaitGroup
	d.mu.Lock()
	for _, view := range d.pods {
		pending.Add(1)
		view.queue.do(func() {
			view.awaitOutput()
			pending.Done()
		})
	}
	d.mu.Unlock()
	done := make(chan struct{})
	d.own.do(func() {
		pending.Wait()
		close(done)
	})
	return done
}

func (d *Display) view(pod *v1.Pod) *podView {
	d.mu.Lock()
	defer d.mu.Unlock()
	if view := d.pods[pod.UID]; view != nil {
		return view
	}
	view := &podView{display: d, pod: pod, label: label{text: d.Name(pod), style: "1"}, containers: map[string]*containerView{}}
	view.queue.running = &d.running
	for _, c := range manifest.Containers(&pod.Spec) {
		name := view.label.text + "/" + c.Name
		if d.colours[name] == plain {
			d.colours[name] = palette[len(d.colours)%len(palette)]
		}
		view.containers[c.Name] = &containerView{spec: c, label: label{name, d.colours[name]}, started: -1, ended: -1}
	}
	// The messages from before the pod arrived are printed before its own.
	said := make(chan struct{})
	d.own.do(func() { close(said) })
	view.queue.do(func() { <-said })
	d.pods[pod.UID] = view
	return view
}
