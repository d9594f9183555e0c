package sim

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
	"github.com/keelet/keelet/internal/core/statussync"
)

// agent is one process of keelet: the real machines, in a shell that does what
// packages agent, worker, pleg and status do with goroutines.
type agent struct {
	world     *world
	dead      bool
	ledger    *ledger.Ledger
	workers   []*worker
	publisher *statussync.Machine
	// publishAt is when the publisher is next asked for its requests.
	publishAt time.Duration
	// lateStatsAt is when the last slow measurement arrives.
	lateStatsAt  time.Duration
	shuttingDown bool
	// pool is what it knows of the device plugin.
	pool placement.Pool
	inputs
}

type worker struct {
	agent   *agent
	pod     *pod
	machine *lifecycle.Pod
	inbox   []lifecycle.Input
	calls   []*call
	// tickAt is when its timer fires, or zero.
	tickAt time.Duration
	shown  view
	// deleted is set once it has been told to end, and released once it has told the ledger that it has.
	deleted, released bool
	// awaitsGrant is set while the ledger has it wait for devices or CPUs.
	awaitsGrant bool
	// waitReason is the one that its status then shows, if any.
	waitReason string
	// questions counts those about its devices that the plugin has yet to answer.
	questions int
}

type view struct {
	spec                   *v1.Pod
	status                 *v1.PodStatus
	publishable, deletable bool
}

func (w *world) startAgent() {
	w.log("agent", "starts")
	a := &agent{world: w, publisher: statussync.New(nodeName, 2*len(w.pods)), publishAt: forever}
	w.agent = a
	var records []*lifecycle.Record
	for _, p := range w.pods {
		if p.record != nil {
			records = append(records, w.reread(p.record))
		} else if p.dropped && !p.inRuntime() {
			w.resetStaticPod(p)
		}
	}
	config := ledger.Config{
		Sources: []podspec.Source{podspec.SourceAPI, podspec.SourceFile}, Backends: map[string]ledger.Backend{"": {CanResize: true}},
		Protection: protection(),
	}
	if w.schedule.node.managers.on {
		a.configureManagers(&config)
	}
	var orders []ledger.Order
	a.ledger, orders = ledger.New(config, records)
	a.execute(orders)

	d := w.dice(&w.rngs, agentStream)
	a.after(d.latency(), func() { a.execute(a.ledger.SetNode(w.node())) })
	a.after(d.latency(), a.readManifests)
	a.after(d.latency(), a.relist)
	a.after(d.latency(), a.watchPressure)
	a.after(20*time.Millisecond+3*d.latency(), a.listAPI)
}

// reread passes a record through its stored form. That is slow, so most schedules
// only drop what the stored form leaves out.
func (w *world) reread(r *lifecycle.Record) *lifecycle.Record {
	if !w.schedule.node.realRecords {
		lean, pod := *r, *r.Pod
		lean.Pod, pod.Status = &pod, v1.PodStatus{Conditions: pod.Status.Conditions, QOSClass: pod.Status.QOSClass}
		return &lean
	}
	data, err := record.Encode(r)
	if err == nil {
		r, err = record.Decode(data)
	}
	if err != nil {
		panic(err)
	}
	return r
}

func (w *world) node() *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName},
		Status: v1.NodeStatus{
			Allocatable: v1.ResourceList{v1.ResourceCPU: *resource.NewMilliQuantity(w.schedule.node.milliCPU, resource.DecimalSI)},
			Addresses:   []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "192.0.2.1"}},
		},
	}
}

// killAgent ends the agent at once, and starts another after a while.
func (w *world) killAgent(downtime time.Duration) {
	w.agent.dead, w.agent = true, nil
	for _, p := range w.pods {
		w.agentDied(p)
	}
	w.extend(&w.excused, downtime+time.Second)
	w.after(downtime, w.startAgent)
}

// after schedules something that does not happen if the agent has died by then.
func (a *agent) after(d time.Duration, do func()) {
	a.world.after(d, func() {
		if !a.dead {
			do()
		}
	})
}

func (a *agent) worker(uid types.UID) *worker {
	return first(a.workers, func(k *worker) bool { return k.pod.uid == uid })
}

func (a *agent) execute(orders []ledger.Order) {
	for _, order := range orders {
		switch o := order.(type) {
		case ledger.Spawn:
			a.spawn(o)
		case ledger.Tell:
			k := a.worker(o.UID)
			a.world.checkOrder(k, o.Input)
			k.send(o.Input)
		case ledger.Measure:
			a.measure(o)
		case ledger.AskPlugin:
			a.advise(o)
		case ledger.GrantsChanged:
			a.checkpointSoon()
		case ledger.Settled:
			a.settleClaims(o)
		case ledger.Expect:
			a.publisher.Expect(o.Pod, o.Origin)
			a.wakePublisher()
		case ledger.SourceListed:
			a.publisher.Listed(o.Origin)
			a.wakePublisher()
		case ledger.Forget:
			a.workers = slices.DeleteFunc(a.workers, func(k *worker) bool { return k.pod.uid == o.UID })
			a.publisher.Forget(o.UID)
			a.wakePublisher()
		case ledger.Pressure, ledger.NoPressure, ledger.Warn:
			// These are only reported on the Node, which the model API server does not keep.
		case ledger.ReadNode, ledger.WatchMemory, ledger.ListImages, ledger.RemoveImages:
			panic(fmt.Sprintf("the simulated node is not configured for %T", o))
		}
	}
}

func (a *agent) spawn(o ledger.Spawn) {
	w := a.world
	node := &w.schedule.node
	config := lifecycle.Config{Boot: strconv.Itoa(w.boots), MaxBackOff: node.maxBackOff, NoEarlyProbes: node.noEarlyProbes, ResourceClaims: node.managers.on}
	k := &worker{agent: a, pod: w.pod(o.UID)}
	if o.Record != nil {
		k.machine = lifecycle.Restore(config, w.time(), o.Record)
	} else {
		k.machine = lifecycle.New(config, o.Identity)
	}
	a.workers = append(a.workers, k)
}

func (k *worker) send(in lifecycle.Input) {
	k.inbox = append(k.inbox, in)
	if len(k.inbox) == 1 {
		k.agent.world.after(0, k.work)
	}
}

// work steps the machine through its queued inputs, shows the status and sets the timer.
func (k *worker) work() {
	a, w, m := k.agent, k.agent.world, k.machine
	if a.dead || m.State() == lifecycle.StateForgotten {
		return
	}
	inbox := k.inbox
	k.inbox = nil
	if _, listed := inbox[0].(lifecycle.Relisted); listed {
		w.checkNoMissedWork(k)
	}
	for _, in := range inbox {
		k.step(in)
		if a.dead {
			return
		}
	}
	if now := (view{m.Spec(), m.Status(), m.Publishable(), m.Deletable()}); now != k.shown {
		if now.publishable {
			if now.status != k.shown.status || !k.shown.publishable {
				w.checkStatus(k, now.status)
			}
			a.publisher.Publish(now.spec, k.pod.origin(), now.status, now.deletable)
			a.wakePublisher()
		}
		k.shown = now
	}
	if m.State() == lifecycle.StateForgotten {
		w.resetStaticPod(k.pod)
		a.execute(a.ledger.Notice(k.pod.uid, lifecycle.Forgotten))
		return
	}
	k.setTimer()
}

func (k *worker) setTimer() {
	w := k.agent.world
	wake, ok := k.machine.Wake()
	if !ok {
		k.tickAt = 0
		return
	}
	if at := w.when(wake); at != k.tickAt {
		k.tickAt = at
		w.after(at-w.now, func() {
			if k.tickAt == at {
				k.send(lifecycle.Tick{})
			}
		})
	}
}

func (k *worker) step(in lifecycle.Input) {
	a, w := k.agent, k.agent.world
	var ended *call
	if result, ok := in.(lifecycle.Result); ok {
		ended = k.call(result.ID)
		k.calls = slices.DeleteFunc(k.calls, func(c *call) bool { return c == ended })
	}
	if w.tracing {
		w.logInput(k.pod, in, ended)
	}
	w.noteInput(k, in, ended)
	for _, effect := range k.machine.Step(w.time(), in) {
		switch e := effect.(type) {
		case lifecycle.Call:
			k.begin(e)
		case lifecycle.Cancel:
			c := k.call(e.ID)
			w.log(k.pod, "cancels %v", c)
			c.cancel()
		case lifecycle.Notice:
			w.log(k.pod, "is %s", e)
			k.released = k.released || e == lifecycle.ResourcesFreed
			if e != lifecycle.Forgotten {
				a.execute(a.ledger.Notice(k.pod.uid, e))
			}
		case lifecycle.Event, lifecycle.Log:
			continue
		}
		w.countEffect()
		if a.dead {
			return
		}
	}
	w.checkPreemption(k)
}

func (k *worker) call(id lifecycle.CallID) *call {
	return first(k.calls, func(c *call) bool { return c.ID == id })
}

func (a *agent) wakePublisher() { a.publishBy(a.world.now) }

func (a *agent) publishBy(at time.Duration) {
	w := a.world
	if at >= a.publishAt {
		return
	}
	a.publishAt = at
	w.after(at-w.now, func() {
		if a.dead || a.publishAt != at {
			return
		}
		a.publishAt = forever
		ops, wake := a.publisher.Next(w.now)
		for _, op := range ops {
			if _, report := op.(statussync.Report); report {
				w.note(overriddenReported)
				continue
			}
			a.request(op)
			w.countEffect()
			if a.dead {
				return
			}
		}
		a.publishBy(wake)
	})
}
