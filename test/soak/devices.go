package soak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/test/deviceplugin"
)

// The pods want every device, so a pod that is replaced must hand over its own.
const (
	pluginDevices = 2
	draDevices    = 1
)

func deviceName(i int) string { return fmt.Sprint("device", i) }

// addDevices starts a device plugin and a DRA driver.
func (r *run) addDevices(ctx context.Context) (err error) {
	var ids []string
	for i := range pluginDevices {
		ids = append(ids, deviceName(i))
	}
	r.plugin, r.pluginOutages = deviceplugin.New(r.node, ids...), make(chan time.Duration, 1)
	go r.servePlugin(ctx)
	if r.dra, err = r.node.AddDRADriver(ctx, draDevices); err != nil {
		return err
	}
	_, err = r.lab.Client.ResourceV1().ResourceClaimTemplates(namespace).Create(ctx, &resourcev1.ResourceClaimTemplate{
		ObjectMeta: metav1.ObjectMeta{Name: claimKind}, Spec: resourcev1.ResourceClaimTemplateSpec{Spec: r.dra.Claim("").Spec},
	}, metav1.CreateOptions{})
	return err
}

// servePlugin registers again whenever the plugin's socket has gone, as a real plugin does.
func (r *run) servePlugin(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case outage := <-r.pluginOutages:
			r.plugin.Stop()
			time.Sleep(outage)
		case <-time.After(200 * time.Millisecond):
		}
		if _, err := os.Stat(r.plugin.Socket()); err != nil && r.plugin.Serve(ctx) != nil {
			r.plugin.Stop()
		}
	}
}

// createDeviceUsers makes pods that each note which device they have.
func (w *workloads) createDeviceUsers(ctx context.Context) error {
	byPlugin := w.template(deviceKind, 0, v1.RestartPolicyAlways, "test -c /dev/$DEVICES && note has:$DEVICES || note has:; "+forever)
	byPlugin.Spec.Containers[0].Resources.Limits = v1.ResourceList{deviceplugin.Resource: resource.MustParse("1")}

	byClaim := w.template(claimKind, 0, v1.RestartPolicyAlways, "env | grep -q ^claim_ && note has:claimed || note has:; "+forever)
	byClaim.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "claim", ResourceClaimTemplateName: new(claimKind)}}
	byClaim.Spec.Containers[0].Resources.Claims = []v1.ResourceClaim{{Name: "claim"}}

	create := func(name string, replicas int32, t v1.PodTemplateSpec) error {
		_, err := w.client.AppsV1().Deployments(namespace).Create(ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{
			Replicas: &replicas, Template: t, Selector: metav1.SetAsLabelSelector(t.Labels),
		}}, metav1.CreateOptions{})
		return err
	}
	return errors.Join(create(deviceKind, pluginDevices, byPlugin), create(claimKind, draDevices, byClaim))
}

func (w *workloads) scaleDeviceUsers(ctx context.Context, rng *rand.Rand) error {
	name, most := deviceKind, pluginDevices
	if rng.IntN(2) == 0 {
		name, most = claimKind, draDevices
	}
	patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, min(rng.IntN(most+2), most))
	_, err := w.client.AppsV1().Deployments(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (r *run) restartPlugin(_ context.Context, rng *rand.Rand) error {
	select {
	case r.pluginOutages <- time.Duration(rng.Int64N(int64(5 * time.Second))):
	default: // The last outage has yet to begin.
	}
	return nil
}

func (r *run) hangPlugin(ctx context.Context, rng *rand.Rand) error {
	r.plugin.SetHanging(true)
	defer r.plugin.SetHanging(false)
	return r.meanwhile(ctx, rng)
}

func (r *run) failDevice(ctx context.Context, rng *rand.Rand) error {
	id := deviceName(rng.IntN(pluginDevices))
	r.plugin.SetSick(id, true)
	defer r.plugin.SetSick(id, false)
	pause(ctx, rng, 5*time.Second)
	return nil
}

func (r *run) restartDRADriver(ctx context.Context, rng *rand.Rand) error {
	if err := r.dra.Stop(syscall.SIGKILL); err != nil {
		return err
	}
	pause(ctx, rng, 5*time.Second)
	return r.dra.Start()
}

func (r *run) hangDRADriver(ctx context.Context, rng *rand.Rand) error {
	r.dra.Signal(syscall.SIGSTOP)
	defer r.dra.Signal(syscall.SIGCONT)
	return r.meanwhile(ctx, rng)
}

// deviceLeftovers returns the checkpoints that still name a pod.
func (r *run) deviceLeftovers() (left []string) {
	for _, file := range []string{filepath.Join(r.node.DevicePluginDir, "kubelet_internal_checkpoint"), filepath.Join(r.node.RootDir, "dra_manager_state")} {
		if text, _ := os.ReadFile(file); bytes.Contains(text, []byte("PodUID")) {
			left = append(left, fmt.Sprintf("%s: %s", file, text))
		}
	}
	return left
}

// refusedForItsDevice is true of a pod that the scheduler sent just as a device failed.
func (s observation) refusedForItsDevice() bool {
	return s.Labels[kindLabel] == deviceKind && s.Status.Phase == v1.PodFailed && s.Status.Reason == "UnexpectedAdmissionError"
}

// devicesHaveOneOwner requires that each run has its device, and writes nothing once another has that.
func (k *checker) devicesHaveOneOwner() {
	owners, devices := map[string]string{}, map[string]string{}
	for _, n := range k.notes {
		if device, ok := strings.CutPrefix(n.event, "has:"); ok {
			k.require(device != "", n.pod, "a container ran without its device", n)
			owners[device], devices[n.run] = n.run, device
		}
		if device := devices[n.run]; device != "" {
			k.require(owners[device] == n.run, n.pod, "a device had two owners at once", n)
		}
	}
}
