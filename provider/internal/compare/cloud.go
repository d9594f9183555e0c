package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/virtual-kubelet/virtual-kubelet/errdefs"
	"github.com/virtual-kubelet/virtual-kubelet/node"
	"github.com/virtual-kubelet/virtual-kubelet/node/api"
	"github.com/virtual-kubelet/virtual-kubelet/node/nodeutil"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// cloud is a provider that knows nothing of keelet. Its pods run at once, stop a
// second after they are deleted, and vanish a little later.
type cloud struct {
	config nodeutil.ProviderConfig

	mu     sync.Mutex
	pods   map[string]*v1.Pod
	notify func(*v1.Pod)
}

type notifyingCloud struct{ *cloud }

func (c notifyingCloud) NotifyPods(_ context.Context, notify func(*v1.Pod)) { c.notify = notify }

func constructor(ip string, polled bool) nodeutil.NewProviderFunc {
	return func(config nodeutil.ProviderConfig) (nodeutil.Provider, node.NodeProvider, error) {
		n := config.Node
		n.Spec.Taints = []v1.Taint{{Key: "virtual-kubelet.io/provider", Value: "cloud", Effect: v1.TaintEffectNoSchedule}}
		n.Status.Capacity = v1.ResourceList{v1.ResourcePods: resource.MustParse("77")}
		n.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: ip}}
		c := &cloud{config: config, pods: map[string]*v1.Pod{}, notify: func(*v1.Pod) {}}
		if polled {
			return c, nil, nil
		}
		return notifyingCloud{c}, nil, nil
	}
}

func key(pod *v1.Pod) string { return pod.Namespace + "/" + pod.Name }

// store keeps a pod, which is never modified afterwards, and notifies the node of it.
func (c *cloud) store(pod *v1.Pod) {
	c.mu.Lock()
	c.pods[key(pod)] = pod
	c.mu.Unlock()
	c.notify(pod.DeepCopy())
}

func inState(pod *v1.Pod, phase v1.PodPhase, ready v1.ConditionStatus, state v1.ContainerState) *v1.Pod {
	pod = pod.DeepCopy()
	pod.Status.Phase, pod.Status.Conditions = phase, []v1.PodCondition{{Type: v1.PodReady, Status: ready}}
	pod.Status.ContainerStatuses = []v1.ContainerStatus{{
		Name: pod.Spec.Containers[0].Name, ContainerID: "cloud://" + string(pod.UID), State: state, Ready: ready == v1.ConditionTrue,
	}}
	return pod
}

func (c *cloud) CreatePod(_ context.Context, pod *v1.Pod) error {
	settings, err := c.config.ConfigMaps.ConfigMaps(pod.Namespace).Get("settings")
	if err != nil {
		return err
	}
	var env []string
	for _, variable := range pod.Spec.Containers[0].Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	fmt.Println("call: create", pod.Name, settings.Data["colour"], strings.Join(env, " "))
	c.store(inState(pod, v1.PodRunning, v1.ConditionTrue, v1.ContainerState{Running: &v1.ContainerStateRunning{StartedAt: metav1.Now()}}))
	return nil
}

func (c *cloud) UpdatePod(ctx context.Context, pod *v1.Pod) error {
	fmt.Println("call: update", pod.Name, pod.Labels["edit"])
	status, err := c.GetPodStatus(ctx, pod.Namespace, pod.Name)
	if err == nil {
		pod.Status = *status
		c.store(pod)
	}
	return err
}

func (c *cloud) DeletePod(ctx context.Context, pod *v1.Pod) error {
	fmt.Println("call: delete", pod.Name)
	held, err := c.GetPod(ctx, pod.Namespace, pod.Name)
	if err != nil || held.Status.Phase != v1.PodRunning {
		return err
	}
	time.AfterFunc(time.Second, func() {
		stopped := inState(held, v1.PodSucceeded, v1.ConditionFalse, v1.ContainerState{Terminated: &v1.ContainerStateTerminated{FinishedAt: metav1.Now()}})
		c.store(stopped)
		time.Sleep(1500 * time.Millisecond)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.pods[key(held)] == stopped {
			delete(c.pods, key(held))
		}
	})
	return nil
}

func (c *cloud) GetPod(_ context.Context, namespace, name string) (*v1.Pod, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if pod := c.pods[namespace+"/"+name]; pod != nil {
		return pod.DeepCopy(), nil
	}
	return nil, errdefs.NotFoundf("there is no pod %s", name)
}

func (c *cloud) GetPodStatus(ctx context.Context, namespace, name string) (*v1.PodStatus, error) {
	pod, err := c.GetPod(ctx, namespace, name)
	if err != nil {
		return nil, err
	}
	return &pod.Status, nil
}

func (c *cloud) GetPods(context.Context) (pods []*v1.Pod, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, pod := range c.pods {
		pods = append(pods, pod.DeepCopy())
	}
	return pods, nil
}

func (*cloud) GetContainerLogs(_ context.Context, _, pod, container string, opts api.ContainerLogOpts) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader(fmt.Sprintf("the last %d lines of %s/%s\n", opts.Tail, pod, container))), nil
}

func (*cloud) RunInContainer(_ context.Context, _, _, _ string, argv []string, streams api.AttachIO) error {
	_, err := fmt.Fprintln(streams.Stdout(), "ran", argv)
	return err
}

func (*cloud) AttachToContainer(_ context.Context, _, pod, _ string, streams api.AttachIO) error {
	_, err := fmt.Fprintln(streams.Stdout(), "attached to", pod)
	return err
}

func (*cloud) PortForward(_ context.Context, _, _ string, port int32, stream io.ReadWriteCloser) error {
	if _, err := http.ReadRequest(bufio.NewReader(stream)); err != nil {
		return err
	}
	_, err := fmt.Fprintf(stream, "HTTP/1.0 200 OK\r\n\r\nport %d", port)
	return err
}

func (*cloud) GetStatsSummary(context.Context) (*stats.Summary, error) {
	return &stats.Summary{Node: stats.NodeStats{NodeName: "the cloud"}}, nil
}

func (*cloud) GetMetricsResource(context.Context) ([]*dto.MetricFamily, error) { return nil, nil }
