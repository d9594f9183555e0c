package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/csidriver"
	"github.com/keelet/keelet/test/lab"
)

// hostMount is where every container has its node's hostDir.
const hostMount = "/host"

func hostDir(n *lab.Node) string { return filepath.Join(n.Dir, "shared") }

// workload is a process that does nothing, and exits on TERM.
func workload() []string { return []string{"sh", "-c", "trap 'exit 0' TERM; sleep 86400 & wait"} }

func addNode(ctx context.Context, l *lab.Lab, opts lab.NodeOptions) (*lab.Node, error) {
	n, err := l.AddNode(ctx, opts)
	if err != nil {
		return nil, err
	}
	return n, os.Mkdir(hostDir(n), 0o755)
}

// agent is a contestant that is driven, and timed, through the API server.
type agent struct {
	program string
	lab     *lab.Lab
	// driver is there during the measures of volumes.
	driver  *csidriver.Driver
	host    *lab.Node
	pods    corev1.PodInterface
	history *lab.History
}

func newAgent(ctx context.Context, l *lab.Lab, opts lab.NodeOptions) (a *agent, err error) {
	program := opts.Agent
	a = &agent{program: program, lab: l, pods: l.Client.CoreV1().Pods(program)}
	if a.host, err = addNode(ctx, l, opts); err != nil {
		return nil, err
	}
	if err := l.AddNamespace(ctx, program); err != nil {
		return nil, err
	}
	if a.history, err = l.WatchPods(ctx, program); err != nil {
		return nil, err
	}
	return a, a.host.StartAgent(ctx)
}

func (a *agent) name() string    { return a.program }
func (a *agent) node() *lab.Node { return a.host }

// pod returns an ordinary pod. The API server adds its token volume.
func (a *agent) pod(name string) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.PodSpec{
		NodeName: a.host.Name,
		Containers: []v1.Container{{
			Name: "app", Image: lab.BusyboxImage, Command: workload(),
			VolumeMounts: []v1.VolumeMount{{Name: "host", MountPath: hostMount}},
		}},
		Volumes: []v1.Volume{{Name: "host", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: hostDir(a.host)}}}},
	}}
}

func (a *agent) start(ctx context.Context, name string) (time.Time, error) {
	return a.create(ctx, a.pod(name))
}

func (a *agent) create(ctx context.Context, pod *v1.Pod) (ready time.Time, err error) {
	if _, err := a.pods.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return time.Time{}, err
	}
	return a.await(ctx, pod.Name, lab.Version.Ready)
}

func (a *agent) remove(ctx context.Context, name string) (time.Time, error) {
	if err := a.pods.Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return time.Time{}, err
	}
	return a.await(ctx, name, func(v lab.Version) bool { return v.Gone })
}

// settle waits until keelet has removed its stopped sandboxes. The kubelet leaves that
// to a garbage collection once a minute, which no turn waits for.
func (a *agent) settle(ctx context.Context) error {
	if a.program == kubeletName {
		return nil
	}
	stopped := &cri.PodSandboxFilter{State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_NOTREADY}}
	return lab.Poll(ctx, time.Minute, func(ctx context.Context) error {
		left, err := a.host.CRI.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: stopped})
		if count := len(left.GetItems()); count > 0 {
			return fmt.Errorf("%d stopped sandboxes are left", count)
		}
		return err
	})
}

// await returns when the watch first showed a pod in a state.
func (a *agent) await(ctx context.Context, name string, holds func(lab.Version) bool) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	v, err := a.history.Await(ctx, func(v lab.Version) bool { return v.Name == name && holds(v) })
	if err != nil {
		return time.Time{}, fmt.Errorf("pod %s: %w", name, err)
	}
	return v.At, nil
}

// calls returns what keelet's log and the audit log say that it has done.
func (a *agent) calls() ([]call, error) {
	var calls []call
	for line := range strings.Lines(a.host.Agent.Output()) {
		var entry struct {
			Time   time.Time
			Action string
			Took   time.Duration
		}
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Action != "" {
			calls = append(calls, call{entry.Action, entry.Time.Add(-entry.Took), entry.Time})
		}
	}
	requests, err := a.host.Requests()
	for _, r := range requests {
		if r.Verb != "watch" {
			calls = append(calls, call{"API: " + r.Verb + " " + path.Join(r.Object.Resource, r.Object.Subresource), r.At, r.Answered})
		}
	}
	return calls, err
}
