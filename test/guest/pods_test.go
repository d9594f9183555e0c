package guest

// What the checks do with pods.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/test/lab"
)

const (
	topSlice        = "kubepods.slice/"
	burstableSlice  = topSlice + "kubepods-burstable.slice/"
	bestEffortSlice = topSlice + "kubepods-besteffort.slice/"

	// idle is the end of a script that runs until it is told to stop.
	idle = "trap 'exit 0' TERM; sleep 100000 & wait"
)

func pods() corev1.PodInterface { return cluster.Client.CoreV1().Pods(metav1.NamespaceDefault) }

// pod is the version of a pod that was seen last.
type pod struct{ *v1.Pod }

// start creates a pod on the node from a spec in YAML. A container's one argument is
// a script, and with none it idles. The pod is deleted when the check ends.
func start(t *testing.T, name, spec string) *pod {
	t.Helper()
	p := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}}
	must(t, yaml.UnmarshalStrict([]byte(spec), &p.Spec))
	p.Spec.NodeName = nodeName
	for i := range p.Spec.Containers {
		c := &p.Spec.Containers[i]
		c.Name, c.Image, c.Command = cmp.Or(c.Name, "app"), lab.BusyboxImage, []string{"sh", "-c"}
		if len(c.Args) == 0 {
			c.Args = []string{idle}
		}
	}
	p, err := pods().Create(t.Context(), p, metav1.CreateOptions{})
	must(t, err)
	created := &pod{p}
	t.Cleanup(func() { verify(t, created.remove()) })
	return created
}

// remove deletes the pod, and waits until it and its cgroup have gone.
func (p *pod) remove() error {
	slice := p.slice()
	return eventually(func(ctx context.Context) error {
		if err := pods().Delete(ctx, p.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(fmt.Errorf("the deleted pod %s is still there", p.Name), err)
		}
		_, err := host.run(ctx, "test ! -e "+cgroupRoot+"/"+slice)
		return err
	})
}

// slice returns the pod's cgroup, with a final slash.
func (p *pod) slice() string {
	parent := map[v1.PodQOSClass]string{v1.PodQOSGuaranteed: topSlice, v1.PodQOSBurstable: burstableSlice, v1.PodQOSBestEffort: bestEffortSlice}
	prefix := "kubepods-" + strings.ToLower(string(p.Status.QOSClass))
	if p.Status.QOSClass == v1.PodQOSGuaranteed {
		prefix = "kubepods"
	}
	return parent[p.Status.QOSClass] + prefix + "-pod" + strings.ReplaceAll(string(p.UID), "-", "_") + ".slice/"
}

// scope returns the cgroup of the pod's first container, with a final slash.
func (p *pod) scope() string {
	if id, ok := p.ociID(); ok {
		return p.slice() + "keelet-" + id + ".scope/container/" // crun makes a cgroup within the scope.
	}
	return p.slice() + "cri-containerd-" + strings.TrimPrefix(p.first().ContainerID, "containerd://") + ".scope/"
}

// ociID returns the ID of the pod's first container, if that is of the backend oci.
func (p *pod) ociID() (id string, ok bool) { return strings.CutPrefix(p.first().ContainerID, "oci://") }

func (p *pod) first() v1.ContainerStatus { return p.container(p.Spec.Containers[0].Name) }

func (p *pod) container(name string) v1.ContainerStatus {
	for _, c := range p.Status.ContainerStatuses {
		if c.Name == name {
			return c
		}
	}
	return v1.ContainerStatus{}
}

func (p *pod) condition(kind v1.PodConditionType) v1.PodCondition {
	return lab.Version{Pod: p.Pod}.Condition(kind)
}

func (p *pod) isReady() bool { return lab.Version{Pod: p.Pod}.Ready() }

func (p *pod) hasEnded() bool { return lab.Version{Pod: p.Pod}.Terminal() }

// await waits until the pod is as described.
func (p *pod) await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	must(t, eventually(func(ctx context.Context) error {
		latest, err := pods().Get(ctx, p.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if p.Pod = latest; !holds() {
			status, _ := yaml.Marshal(p.Status)
			return fmt.Errorf("pod %s is not %s:\n%s", p.Name, what, status)
		}
		return nil
	}))
}

func awaitReady(t *testing.T, all ...*pod) {
	t.Helper()
	for _, p := range all {
		p.await(t, "ready", p.isReady)
	}
}

// stillRuns checks that the pod is ready, with the container that it last showed.
func (p *pod) stillRuns(t *testing.T) {
	t.Helper()
	id, scope := p.first().ContainerID, p.scope()
	awaitReady(t, p)
	verify(t, expect("the container of "+p.Name, p.first().ContainerID, id))
	sh(t, "grep --quiet . "+cgroupRoot+"/"+scope+"cgroup.procs")
}

// resize gives the first container other resources, in JSON.
func (p *pod) resize(t *testing.T, resources string) {
	t.Helper()
	patch := `{"spec": {"containers": [{"name": "app", "resources": ` + resources + `}]}}`
	_, err := pods().Patch(t.Context(), p.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, "resize")
	must(t, err)
}

// runCanary shows that the agent is at work, and has looked at the pods before this one.
func runCanary(t *testing.T, name string) {
	t.Helper()
	p := start(t, name, "{restartPolicy: Never, containers: [{args: ['true']}]}")
	p.await(t, "succeeded", func() bool { return p.Status.Phase == v1.PodSucceeded })
}

// holdMemory returns a command that takes memory, and holds it since nobody reads its pipe.
// The data is not zeros, which a kernel under pressure frees without swapping.
func holdMemory(mebibytes int) string {
	return fmt.Sprintf("yes $(seq -s , 1000) | dd bs=%dM count=1 iflag=fullblock | sleep 100000", mebibytes)
}

func mebibytes(n int64) string { return fmt.Sprint(n << 20) }
