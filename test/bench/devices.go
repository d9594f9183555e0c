package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/deviceplugin"
	"github.com/keelet/keelet/test/lab"
)

const (
	withoutDevice = "Without a device, bind to Ready, ms"
	withADevice   = "With a device, bind to Ready, ms"
	withAClaim    = "With a claim, bind to Ready, ms"
)

// measureDevices includes the plugins' own calls, which take a few milliseconds.
func (r *run) measureDevices(ctx context.Context) (err error) {
	drivers := map[*agent]lab.DRADriver{}
	for _, a := range r.agents {
		plugin := deviceplugin.New(a.host, "a")
		defer plugin.Stop()
		if drivers[a], err = a.host.AddDRADriver(ctx, 1); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, drivers[a].Stop(syscall.SIGTERM)) }()
		if err := errors.Join(plugin.Serve(ctx), a.awaitDevice(ctx)); err != nil {
			return err
		}
	}
	for _, measure := range []string{withoutDevice, withADevice, withAClaim} {
		r.results.row(measure)
	}
	for _, name := range numbered("device", r.rounds/2) {
		if err := inTurn(r.agents, func(a *agent) error {
			plain, withDevice, withClaim := a.pod("no-"+name), a.pod(name), a.pod("claim-"+name)
			withDevice.Spec.Containers[0].Resources.Limits = v1.ResourceList{deviceplugin.Resource: resource.MustParse("1")}
			starts := []func() error{
				func() error { return r.timeStart(ctx, withoutDevice, a, plain, nil) },
				func() error { return r.timeStart(ctx, withADevice, a, withDevice, nil) },
				func() error { return r.timeStart(ctx, withAClaim, a, withClaim, new(drivers[a])) },
			}
			// In a fixed order, the same pod would always follow the other agent's clean-up.
			for _, i := range rand.Perm(len(starts)) {
				if err := starts[i](); err != nil {
					return err
				}
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

func (a *agent) awaitDevice(ctx context.Context) error {
	return lab.Poll(ctx, time.Minute, func(ctx context.Context) error {
		node, err := a.lab.Client.CoreV1().Nodes().Get(ctx, a.host.Name, metav1.GetOptions{})
		if err == nil && node.Status.Allocatable.Name(deviceplugin.Resource, resource.DecimalSI).IsZero() {
			return fmt.Errorf("%s offers no device", a.host.Name)
		}
		return err
	})
}

// timeStart times a pod from its binding, so that the scheduler's work on a claim is left out.
func (r *run) timeStart(ctx context.Context, measure string, a *agent, pod *v1.Pod, driver *lab.DRADriver) error {
	pod.Spec.NodeName, pod.Spec.SchedulerName = "", "none"
	if driver != nil {
		pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "claim", ResourceClaimName: &pod.Name}}
		pod.Spec.Containers[0].Resources.Claims = []v1.ResourceClaim{{Name: "claim"}}
	}
	pod, err := a.pods.Create(ctx, pod, metav1.CreateOptions{})
	if err == nil && driver != nil {
		err = a.allocate(ctx, *driver, pod)
	}
	if err != nil {
		return err
	}
	time.Sleep(200 * time.Millisecond) // The controllers and the last pod's clean-up have work to finish.
	finish := r.profile.begin(measure, a, 1)
	began := time.Now()
	if err := a.pods.Bind(ctx, &v1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: v1.ObjectReference{Name: a.host.Name}}, metav1.CreateOptions{}); err != nil {
		return err
	}
	ready, err := a.await(ctx, pod.Name, lab.Version.Ready)
	if err != nil {
		return err
	}
	r.results.addDuration(measure, a.name(), ready.Sub(began))
	if err := finish(began, ready); err != nil {
		return err
	}
	_, err = a.remove(ctx, pod.Name)
	return errors.Join(err, a.settle(ctx))
}

// allocate makes a pod's claim, as the scheduler would leave it.
func (a *agent) allocate(ctx context.Context, driver lab.DRADriver, pod *v1.Pod) error {
	claims := a.lab.Client.ResourceV1().ResourceClaims(pod.Namespace)
	claim, err := claims.Create(ctx, driver.Claim(pod.Name), metav1.CreateOptions{})
	if err != nil {
		return err
	}
	claim.Status = resourcev1.ResourceClaimStatus{
		ReservedFor: []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", Name: pod.Name, UID: pod.UID}},
		Allocation: &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{Results: []resourcev1.DeviceRequestAllocationResult{
			{Request: "device", Driver: driver.Name, Pool: a.host.Name, Device: "device-00"},
		}}},
	}
	_, err = claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	return err
}
