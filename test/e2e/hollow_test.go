package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

var (
	churnFor  = flag.Duration("churn", time.Minute, "how long pods churn on hollow nodes")
	churnSeed = flag.Uint64("churn-seed", 1, "the seed of that churn and its faults")
)

const hollowScript = "hollow.keelet.io/"

// startHollow runs hollow nodes, named as the namespace with a number, until the test ends.
func startHollow(t *testing.T, name string, nodes int, flags ...string) *node {
	n := newVirtualNode(t, name)
	// The group gets its requests into the audit log.
	kubeconfig, err := cluster.KubeconfigOf(name, "system:masters", "system:nodes")
	n.must(err)
	n.Agent = cluster.Process(name, lab.Agent(*agentFlag).Name,
		append([]string{"hollow", fmt.Sprint("--nodes=", nodes), "--kubeconfig=" + kubeconfig, "--name-prefix=" + name}, flags...)...)
	n.must(n.Agent.Start())
	t.Cleanup(func() {
		n.must(n.Agent.Stop(syscall.SIGTERM))
		code, _ := n.Agent.Wait(patience)
		if left := n.hollowNodes(); code != 0 || len(left) > 0 {
			t.Errorf("it exited with %d, and left %d nodes", code, len(left))
		}
	})
	n.must(n.Agent.Await(n.ctx, func(context.Context) error {
		if want := fmt.Sprintf("registered %d of %d nodes", nodes, nodes); !strings.Contains(n.Agent.Output(), want) {
			return fmt.Errorf("it has not said %q", want)
		}
		return nil
	}))
	return n
}

func (n *node) hollowNodes() []v1.Node {
	list, err := cluster.Client.CoreV1().Nodes().List(n.ctx, metav1.ListOptions{LabelSelector: "keelet.io/hollow"})
	n.must(err)
	return list.Items
}

func (n *node) hollowPod(name string, host int, policy v1.RestartPolicy) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}},
		Spec:       v1.PodSpec{NodeName: fmt.Sprint(n.Name, "-", host), RestartPolicy: policy, Containers: []v1.Container{{Name: "app", Image: "app:1"}}},
	}
}

// kubernetes#22155: an exit that no relist saw left a pod stuck, and the cure
// turned Failed into Succeeded.
func TestHollowChurnWithLostEventsAndVanishingContainers(t *testing.T) {
	const nodes, pause = 40, 125 * time.Millisecond
	n := startHollow(t, "churn", nodes, "--verbose", "--start-latency=50ms", "--fault-interval=3s", fmt.Sprint("--seed=", *churnSeed),
		"--faults=lost-events,lost-events,vanish,vanish,crash,sandbox,outage")
	chance := rand.New(rand.NewPCG(*churnSeed, 0))
	upTo := func(d time.Duration) time.Duration { return time.Duration(chance.Int64N(int64(d))) }
	var lives sync.WaitGroup
	made := 0
	for end := time.Now().Add(*churnFor); time.Now().Before(end) && !t.Failed(); time.Sleep(pause) {
		made++
		kind := []string{"fails", "succeeds", "serves"}[chance.IntN(3)]
		pod, goal := n.hollowPod(fmt.Sprint(kind, made), chance.IntN(nodes), v1.RestartPolicyNever), terminal
		pod.Spec.InitContainers = []v1.Container{{Name: "init", Image: "init:1"}}
		script := pod.Annotations
		script[hollowScript+"run-for"], script[hollowScript+"stop-after"] = upTo(6*time.Second).String(), upTo(2*time.Second).String()
		switch kind {
		case "fails":
			script[hollowScript+"exit-code"], script[hollowScript+"stop-code"] = "2", "2"
		case "serves":
			pod.Spec.RestartPolicy, goal = v1.RestartPolicyAlways, ready
			script[hollowScript+"run-for"] = "never"
		}
		// One in three is deleted at any moment, and the rest once they have got there.
		impatient, stay := chance.IntN(3) == 0, upTo(4*time.Second)
		lives.Go(func() {
			if err := n.live(pod, goal, impatient, stay); err != nil {
				t.Errorf("%v\n%s", err, n.story(pod.Name))
			}
		})
	}
	lives.Wait()

	n.checkHistory()
	unknown := map[string]bool{}
	for _, v := range n.history.Versions() {
		if strings.HasPrefix(v.Name, "fails") && v.Status.Phase == v1.PodSucceeded {
			t.Fatalf("a pod that cannot succeed did:\n%s", n.story(v.Name))
		}
		app := statusOf(v, "app")
		if slices.ContainsFunc([]*v1.ContainerStateTerminated{app.State.Terminated, app.LastTerminationState.Terminated}, func(end *v1.ContainerStateTerminated) bool {
			return end != nil && end.Reason == "ContainerStatusUnknown"
		}) {
			unknown[v.Name] = true
		}
	}
	log := n.Agent.Output()
	vanished, spells := strings.Count(log, "kind=vanish"), strings.Count(log, "kind=lost-events")
	t.Logf("%d pods; %d containers vanished; events were lost in %d spells; %d pods had an unknown end", made, vanished, spells, len(unknown))
	if vanished == 0 || spells == 0 || len(unknown) == 0 {
		t.Error("the faults did not bite")
	}
}

// live takes a pod from its creation until it has gone, and fails if it is stuck.
func (n *node) live(pod *v1.Pod, goal state, impatient bool, stay time.Duration) error {
	reach := func(s state) error {
		ctx, cancel := context.WithTimeout(n.ctx, 2*patience)
		defer cancel()
		if _, err := n.history.Await(ctx, all(pod.Name, []state{s}).holds); err != nil {
			return fmt.Errorf("%s was never %s: %w", pod.Name, s.name, err)
		}
		return nil
	}
	_, err := n.pods.Create(n.ctx, pod, metav1.CreateOptions{})
	if err == nil && !impatient {
		err = reach(goal)
	}
	if err != nil {
		return err
	}
	time.Sleep(stay)
	// Waiting out this grace period counts as being stuck.
	if err := n.pods.Delete(n.ctx, pod.Name, *metav1.NewDeleteOptions(3600)); err != nil {
		return err
	}
	return reach(gone)
}

func TestHollowNodeDeletesAHundredPodsInThreeWritesEach(t *testing.T) {
	n := startHollow(t, "hundred", 1, "--capacity=pods=100,example.com/gpu=8", "--labels=zone=a")
	host := n.hollowNodes()[0]
	gpus := host.Status.Allocatable["example.com/gpu"]
	n.contains("the Node", fmt.Sprint("zone=", host.Labels["zone"], " gpus=", &gpus, " ", host.Spec.Taints), "zone=a gpus=8", "keelet.io/hollow true NoSchedule")

	names, addresses := numbered("p", 100), map[string]bool{}
	for _, name := range names {
		n.create(n.hollowPod(name, 0, v1.RestartPolicyAlways))
	}
	for _, name := range names {
		addresses[n.await(name, ready).Status.PodIP] = true
	}
	deleted := time.Now()
	var deletes sync.WaitGroup
	for _, name := range names {
		deletes.Go(func() {
			if err := n.pods.Delete(n.ctx, name, metav1.DeleteOptions{}); err != nil {
				t.Error(err)
			}
		})
	}
	deletes.Wait()
	for _, name := range names {
		n.await(name, gone)
	}
	// A request is logged once it has been answered.
	time.Sleep(time.Second)
	writes, err := cluster.PodWritesOf(n.Name)
	n.must(err)
	writes = slices.DeleteFunc(writes, func(w lab.Request) bool { return w.At.Before(deleted) })
	each := map[string]int{}
	for _, write := range writes {
		if each[write.Object.Name]++; each[write.Object.Name] > 3 {
			t.Errorf("%s took more than three writes:\n%s", write.Object.Name, n.story(write.Object.Name))
		}
	}
	t.Logf("deleting %d pods took %d writes", len(names), len(writes))
	if len(each) != len(names) || len(addresses) != len(names) {
		t.Errorf("%d pods were written, and they had %d addresses", len(each), len(addresses))
	}
}
