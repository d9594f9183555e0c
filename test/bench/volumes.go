package bench

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/csidriver"
	"github.com/keelet/keelet/test/lab"
)

const idleVolumes = 110

// withDrivers gives each agent's node a CSI driver for as long as a measure takes.
func (r *run) withDrivers(measure func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		for _, a := range r.agents {
			if a.driver, err = csidriver.Start(ctx, a.lab.Client, a.host, csidriver.Options{}); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, a.driver.Close(ctx)) }()
		}
		return measure(ctx)
	}
}

// podWithDisks returns a pod that mounts new disks. It can be created under several names.
func (a *agent) podWithDisks(ctx context.Context, names ...string) (*v1.Pod, error) {
	pod := a.pod(names[0])
	for _, name := range names {
		pv, err := a.driver.Provision(a.program+"-"+name, "8Mi")
		if err != nil {
			return nil, err
		}
		if _, err := a.lab.Claim(ctx, a.program, name, pv); err != nil {
			return nil, err
		}
		source := v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: name, VolumeSource: source})
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, v1.VolumeMount{Name: name, MountPath: "/" + name})
	}
	return pod, nil
}

// awaitDetached waits until the next pod would find its volumes as a first one does.
func (a *agent) awaitDetached(ctx context.Context) error {
	return errors.Join(a.settle(ctx), lab.Poll(ctx, 5*time.Minute, func(ctx context.Context) error {
		list, err := a.lab.Client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
		if len(list.Items) > 0 {
			return fmt.Errorf("%d volumes are still attached", len(list.Items))
		}
		return err
	}))
}

// watchAttachment returns a function that says when the Node first listed a volume as attached.
func (a *agent) watchAttachment(ctx context.Context) (func() time.Time, error) {
	events, err := a.lab.Client.CoreV1().Nodes().Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + a.host.Name})
	if err != nil {
		return nil, err
	}
	at := make(chan time.Time, 1)
	go func() {
		defer close(at)
		defer events.Stop()
		for event := range events.ResultChan() {
			if node, ok := event.Object.(*v1.Node); ok && len(node.Status.VolumesAttached) > 0 {
				at <- time.Now()
				return
			}
		}
	}()
	return func() time.Time { return <-at }, nil
}

func (r *run) measureVolume(ctx context.Context) error {
	pods := map[*agent]*v1.Pod{}
	if err := inTurn(r.agents, func(a *agent) (err error) {
		if pods[a], err = a.podWithDisks(ctx, "disk"); err != nil {
			return err
		}
		// The first pod pays for the formatting.
		return (&run{}).timeVolume(ctx, a, pods[a])
	}); err != nil {
		return err
	}
	for _, name := range numbered("volume", r.rounds/2) {
		if err := inTurn(r.agents, func(a *agent) error {
			pods[a].Name = name
			return errors.Join(
				r.time(ctx, "Without a volume, create to Ready, ms", a, contestant.start, "no-"+name),
				r.time(ctx, "Without a volume, delete to gone, ms", a, contestant.remove, "no-"+name),
				r.timeVolume(ctx, a, pods[a]))
		}); err != nil {
			return err
		}
	}
	return nil
}

// timeVolume also records what no agent can shorten: the control plane's attachment, and the driver's calls.
func (r *run) timeVolume(ctx context.Context, a *agent, pod *v1.Pod) error {
	var inDriver atomic.Int64
	a.driver.Intercept(func(call csidriver.Call, next func() error) error {
		began := time.Now()
		err := next()
		if call.Method != "NodeUnstageVolume" { // No deletion waits for that.
			inDriver.Add(int64(time.Since(began)))
		}
		return err
	})
	attachedAt, err := a.watchAttachment(ctx)
	if err != nil {
		return err
	}
	add := func(measure string, d time.Duration) { r.results.addDuration(measure, a.name(), d) }
	began := time.Now()
	ready, err := a.create(ctx, pod)
	if err != nil {
		return err
	}
	add("With a CSI volume, create to Ready, ms", ready.Sub(began))
	add("  of which until it is attached", attachedAt().Sub(began))
	add("  of which staging and publishing", time.Duration(inDriver.Swap(0)))
	began = time.Now()
	gone, err := a.remove(ctx, pod.Name)
	add("With a CSI volume, delete to gone, ms", gone.Sub(began))
	add("  of which unpublishing", time.Duration(inDriver.Load()))
	return errors.Join(err, a.awaitDetached(ctx))
}

func (r *run) measureIdleVolumes(ctx context.Context) error {
	return inTurn(r.agents, func(a *agent) error {
		pod, err := a.podWithDisks(ctx, numbered("idle-disk", idleVolumes)...)
		if err != nil {
			return err
		}
		if _, err := a.create(ctx, pod); err != nil {
			return err
		}
		time.Sleep(idleSettle)
		calls := len(a.driver.Calls())
		requestsBefore, err1 := a.host.Requests()
		before, err2 := usageOf(a.host.Agent)
		time.Sleep(idleWindow)
		after, err3 := usageOf(a.host.Agent)
		requests, err4 := a.host.Requests()
		add := func(what string, value float64) {
			r.results.add(fmt.Sprint(idleVolumes, " idle volumes, ", what), a.name(), value)
		}
		add("agent CPU, millicores", after.millicoresSince(before))
		add("API requests a minute", float64(len(requests)-len(requestsBefore)))
		add("calls to the driver a minute, but for stats", float64(len(a.driver.Calls())-calls))
		_, err = a.remove(ctx, pod.Name)
		return errors.Join(err1, err2, err3, err4, err, a.awaitDetached(ctx))
	})
}
