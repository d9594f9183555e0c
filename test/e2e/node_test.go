package e2e

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/test/lab"
)

// patience is how long a test waits for anything. It is no bound on the agent.
const patience = 75 * time.Second

// node is a test's own node, with a namespace of the same name. Its methods fail
// the test on an error.
type node struct {
	*lab.Node
	t       *testing.T
	ctx     context.Context
	pods    corev1.PodInterface
	history *lab.History
	// forged holds the resource versions of statuses that the test wrote.
	forged   map[string]bool
	canaries int
}

// newNode returns a node whose runtime runs and whose agent does not.
func newNode(t *testing.T, opts lab.NodeOptions) *node {
	t.Helper()
	opts.Agent = cmp.Or(opts.Agent, lab.Agent(*agentFlag).Name)
	opts.Runtime = cmp.Or(opts.Runtime, lab.Runtime(*runtimeFlag))
	// The test's own context ends before its clean-up, which needs the watch.
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	t.Cleanup(cancel)
	n := &node{t: t, ctx: ctx, forged: map[string]bool{}}
	var err error
	n.Node, err = cluster.AddNode(ctx, opts)
	n.must(err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("journal of %s:\n%s\nend of its agent's log:\n%s", n.Name, n.journalText(), n.Agent.Tail(30))
		}
		n.must(n.Remove(ctx))
	})
	n.must(os.Mkdir(n.journalDir(), 0o755))
	n.must(cluster.AddNamespace(ctx, n.Name))
	n.pods = cluster.Client.CoreV1().Pods(n.Name)
	n.history, err = cluster.WatchPods(ctx, n.Name)
	n.must(err)
	return n
}

// startNode returns a Ready node. Every such test ends with the same checks: all
// pods go when deleted and leave nothing, and no history was ever rewritten.
func startNode(t *testing.T, opts lab.NodeOptions) *node {
	t.Helper()
	n := newNode(t, opts)
	n.must(n.StartAgent(n.ctx))
	t.Cleanup(func() {
		if !t.Failed() {
			n.drain()
			n.checkHistory()
		}
	})
	return n
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

// eventually polls for something that no watch shows, and returns when it held.
func (n *node) eventually(try func() error) time.Time {
	n.t.Helper()
	n.must(lab.Poll(n.ctx, patience, func(context.Context) error { return try() }))
	return time.Now()
}

// within checks a bound on the agent, with the allowance for a busy machine.
func (n *node) within(bound time.Duration, what string, from, to time.Time) {
	n.t.Helper()
	took := to.Sub(from).Round(time.Millisecond)
	if took > bound+*slack {
		n.t.Errorf("%s took %v, want at most %v", what, took, bound)
		return
	}
	n.t.Logf("%s took %v (bound %v)", what, took, bound)
}

// about checks that a wait was neither too short nor too long.
func (n *node) about(want time.Duration, what string, from, to time.Time) {
	n.t.Helper()
	if took := to.Sub(from); took < want-time.Second {
		n.t.Errorf("%s took only %v, want %v", what, took, want)
	}
	n.within(want+time.Second, what, from, to)
}

// create makes pods, and returns when it began.
func (n *node) create(pods ...*v1.Pod) time.Time {
	n.t.Helper()
	began := time.Now()
	for _, pod := range pods {
		_, err := n.pods.Create(n.ctx, pod, metav1.CreateOptions{})
		n.must(err)
	}
	return began
}

// run makes a pod, and waits until it is Ready and its containers have noted their start.
func (n *node) run(pod *v1.Pod) lab.Version {
	n.t.Helper()
	n.create(pod)
	for _, c := range pod.Spec.Containers {
		n.awaitNote(pod.Name, c.Name+" start", 1)
	}
	return n.await(pod.Name, ready)
}

// delete deletes a pod with a grace period, and returns when it began.
func (n *node) delete(name string, grace int64) time.Time {
	n.t.Helper()
	began := time.Now()
	n.must(n.pods.Delete(n.ctx, name, *metav1.NewDeleteOptions(grace)))
	return began
}

// patch applies a strategic merge patch to a pod.
func (n *node) patch(name, patch string, subresource ...string) *v1.Pod {
	n.t.Helper()
	pod, err := n.pods.Patch(n.ctx, name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	n.must(err)
	return pod
}

// forge patches a pod's status, as another writer would.
func (n *node) forge(name, status string) *v1.Pod {
	n.t.Helper()
	pod := n.patch(name, `{"status":`+status+`}`, "status")
	n.forged[pod.ResourceVersion] = true
	return pod
}

func (n *node) setCondition(name string, kind v1.PodConditionType, status v1.ConditionStatus) *v1.Pod {
	n.t.Helper()
	return n.forge(name, fmt.Sprintf(`{"conditions":[{"type":%q,"status":%q}]}`, kind, status))
}

// get returns the API server's present copy of a pod.
func (n *node) get(name string) lab.Version {
	n.t.Helper()
	pod, err := n.pods.Get(n.ctx, name, metav1.GetOptions{})
	n.must(err)
	return lab.Version{Pod: pod, At: time.Now()}
}

// writeFile replaces a file atomically, by way of a hidden one.
func (n *node) writeFile(path, text string, mode os.FileMode) {
	n.t.Helper()
	hidden := filepath.Join(filepath.Dir(path), ".new")
	n.must(os.MkdirAll(filepath.Dir(path), 0o755))
	n.must(os.WriteFile(hidden, []byte(text), mode))
	n.must(os.Rename(hidden, path))
}

// writeStatic saves a static pod as NAME.yaml, and returns its name on the node.
func (n *node) writeStatic(pod *v1.Pod) string {
	n.t.Helper()
	pod = pod.DeepCopy()
	pod.Spec.NodeName = ""
	text, err := yaml.Marshal(pod)
	n.must(err)
	n.writeFile(filepath.Join(n.Manifests, pod.Name+".yaml"), string(text), 0o644)
	return pod.Name + "-" + n.Name
}

func (n *node) killAgent() {
	n.t.Helper()
	if !n.Agent.Running() {
		n.t.Fatal("the agent has exited by itself")
	}
	n.must(n.Agent.Stop(syscall.SIGKILL))
}

// startAgent starts the agent again, and returns when it began.
func (n *node) startAgent() time.Time {
	n.t.Helper()
	began := time.Now()
	n.must(n.Agent.Start())
	return began
}

// restartAgent kills the agent, and returns once the next one is at work.
func (n *node) restartAgent() {
	n.t.Helper()
	n.killAgent()
	n.startAgent()
	n.runCanary()
}

// runCanary shows that the agent is at work: it runs a new pod to its end.
func (n *node) runCanary() {
	n.t.Helper()
	n.canaries++
	name := fmt.Sprint("canary", n.canaries)
	n.create(n.pod(name, v1.RestartPolicyNever, exits("app", 0)))
	n.await(name, phase(v1.PodSucceeded))
}

// reboot kills the agent, the runtime and the containers, and starts the first
// two. It returns when the agent began.
func (n *node) reboot() time.Time {
	n.t.Helper()
	n.must(n.PowerOff(n.ctx))
	n.must(n.StartRuntime(n.ctx))
	return n.startAgent()
}

// drain deletes every pod, and waits until nothing is left of them.
func (n *node) drain() {
	n.t.Helper()
	if !n.Agent.Running() {
		n.t.Fatal("the agent has exited by itself")
	}
	manifests, _ := filepath.Glob(filepath.Join(n.Manifests, "*"))
	for _, manifest := range manifests {
		n.must(os.Remove(manifest))
	}
	// Mirrors are for the agent to delete.
	ours := metav1.ListOptions{LabelSelector: "!" + staticLabel}
	n.must(n.pods.DeleteCollection(n.ctx, *metav1.NewDeleteOptions(1), ours))
	n.awaitEmpty()
}

// awaitEmpty waits until neither the API server nor the machine holds anything of
// the node's pods.
func (n *node) awaitEmpty() time.Time {
	n.t.Helper()
	return n.eventually(func() error {
		list, err := n.pods.List(n.ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		if len(list.Items) > 0 {
			return fmt.Errorf("%d pods are left, among them %s", len(list.Items), describe(lab.Version{Pod: &list.Items[0]}))
		}
		left, err := n.Leftovers(n.ctx)
		if len(left) > 0 {
			return fmt.Errorf("left behind:\n%s", strings.Join(left, "\n"))
		}
		return err
	})
}

// scheme begins the runtime's version and its containers' IDs.
func (n *node) scheme() string {
	name, _, _ := strings.Cut(string(n.Kind), "-")
	return name + "://"
}

func podSelector(name string) map[string]string {
	return map[string]string{"io.kubernetes.pod.name": name}
}

// containers returns the runtime's containers of a pod that are in a state.
func (n *node) containers(pod string, state cri.ContainerState) []*cri.Container {
	n.t.Helper()
	list, err := n.CRI.ListContainers(n.ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		LabelSelector: podSelector(pod), State: &cri.ContainerStateValue{State: state},
	}})
	n.must(err)
	return list.Containers
}

// sandbox returns a pod's only sandbox.
func (n *node) sandbox(pod string) *cri.PodSandbox {
	n.t.Helper()
	list, err := n.CRI.ListPodSandbox(n.ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{LabelSelector: podSelector(pod)}})
	n.must(err)
	if len(list.Items) != 1 {
		n.t.Fatalf("%s has %d sandboxes, want 1", pod, len(list.Items))
	}
	return list.Items[0]
}

// awaitDead waits until no container of a pod runs.
func (n *node) awaitDead(pod string) time.Time {
	n.t.Helper()
	return n.eventually(func() error {
		if len(n.containers(pod, cri.ContainerState_CONTAINER_RUNNING)) > 0 {
			return errors.New(pod + " still runs")
		}
		return nil
	})
}

// awaitEvent waits for an event of a pod that has a reason and mentions a text.
func (n *node) awaitEvent(pod, reason, text string) {
	n.t.Helper()
	n.eventually(func() error {
		list, err := cluster.Client.CoreV1().Events(n.Name).List(n.ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + pod})
		if err != nil {
			return err
		}
		var seen []string
		for _, event := range list.Items {
			if event.Reason == reason && strings.Contains(event.InvolvedObject.FieldPath+" "+event.Message, text) {
				return nil
			}
			seen = append(seen, event.Reason+": "+event.Message)
		}
		return fmt.Errorf("%s has no %s event with %q among:\n%s", pod, reason, text, strings.Join(seen, "\n"))
	})
}

// kubectl returns a command for the node's namespace. It is killed when the test ends.
func (n *node) kubectl(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(n.t.Context(), patience)
	n.t.Cleanup(cancel)
	return exec.CommandContext(ctx, "kubectl", append([]string{"--namespace=" + n.Name}, args...)...)
}

// output runs a command that must succeed, and returns its standard output.
func (n *node) output(cmd *exec.Cmd) string {
	n.t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		n.t.Fatalf("%v: %v\n%s%s", cmd.Args, err, out, &stderr)
	}
	return string(out)
}

// contains checks that a text has all the given parts.
func (n *node) contains(what, text string, parts ...string) {
	n.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			n.t.Errorf("%s lacks %q:\n%s", what, part, text)
		}
	}
}

// writes counts the agent's attempts to write a pod.
func (n *node) writes(pod string) (count int) {
	n.t.Helper()
	writes, err := n.PodWrites()
	n.must(err)
	for _, write := range writes {
		if write.Object.Name == pod {
			count++
		}
	}
	return count
}
