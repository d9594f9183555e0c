package e2e

import (
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/keelet/keelet/test/lab"
)

func TestDeploymentServesRollsAndScalesToNothing(t *testing.T) {
	onBothRuntimes(t, func(t *testing.T, opts lab.NodeOptions) {
		n := startNode(t, opts)
		deployments := cluster.Client.AppsV1().Deployments(n.Name)
		web := func(text string, replicas int32) *appsv1.Deployment {
			c := httpd("web", "80", text)
			c.ReadinessProbe = &v1.Probe{ProbeHandler: v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Port: intstr.FromInt(80)}}}
			template := n.scheduled(n.server("web", c))
			return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: appsv1.DeploymentSpec{
				Replicas: &replicas, Selector: metav1.SetAsLabelSelector(template.Labels), Template: template,
			}}
		}
		serves := func(text string) {
			t.Helper()
			n.output(n.kubectl("rollout", "status", "deployment/web"))
			list, err := n.pods.List(n.ctx, metav1.ListOptions{})
			n.must(err)
			addresses := map[string]bool{}
			for _, pod := range list.Items {
				if pod.DeletionTimestamp == nil {
					addresses[pod.Status.PodIP] = true
					n.awaitHTTP(pod.Status.PodIP, 80, text)
					n.journalIs(pod.Name, "web start")
				}
			}
			if len(addresses) != 5 {
				t.Fatalf("%s is served at %v, want 5 addresses", text, addresses)
			}
		}

		_, err := deployments.Create(n.ctx, web("one", 5), metav1.CreateOptions{})
		n.must(err)
		serves("one")
		if left, err := n.Leftovers(n.ctx); len(left) < 5*5 {
			t.Fatalf("the check for leftovers does not see running pods: %q, %v", left, err)
		}
		_, err = deployments.Update(n.ctx, web("two", 5), metav1.UpdateOptions{})
		n.must(err)
		serves("two")
		_, err = deployments.Update(n.ctx, web("two", 0), metav1.UpdateOptions{})
		n.must(err)
		n.awaitEmpty()
	})
}

// batch returns a pod with two init containers, and an app that exits with a code.
func (n *node) batch(name string, code int) *v1.Pod {
	pod := n.pod(name, v1.RestartPolicyNever, exits("app", code))
	for _, name := range []string{"first", "second"} {
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, script(name, "note start; sleep 0.1; note end"))
	}
	return pod
}

// ranInOrder checks that each container of a batch pod ran once, after the one before.
func (n *node) ranInOrder(pod string) {
	n.t.Helper()
	n.journalIs(pod, "first start", "first end", "second start", "second end", "app start")
}

func TestJobsCompleteAndFail(t *testing.T) {
	t.Parallel()
	onBothRuntimes(t, func(t *testing.T, opts lab.NodeOptions) {
		n := startNode(t, opts)
		for outcome, code := range map[string]int{"complete": 0, "failed": 42} {
			_, err := cluster.Client.BatchV1().Jobs(n.Name).Create(n.ctx, &batchv1.Job{
				ObjectMeta: metav1.ObjectMeta{Name: outcome},
				Spec:       batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: n.scheduled(n.batch(outcome, code))},
			}, metav1.CreateOptions{})
			n.must(err)
			n.output(n.kubectl("wait", "--timeout=-1s", "--for=condition="+outcome, "job/"+outcome))
			list, err := n.pods.List(n.ctx, metav1.ListOptions{LabelSelector: "app=" + outcome})
			n.must(err)
			if len(list.Items) != 1 {
				t.Fatalf("the %s job made %d pods, want 1", outcome, len(list.Items))
			}
			n.await(list.Items[0].Name, terminal, exited("app", int32(code)), exited("first", 0), exited("second", 0))
			n.ranInOrder(list.Items[0].Name)
		}
	})
}

func TestTwentyPodsAtOnceRunEachContainerOnce(t *testing.T) {
	onBothRuntimes(t, func(t *testing.T, opts lab.NodeOptions) {
		n := startNode(t, opts)
		names := numbered("batch", 20)
		for _, name := range names {
			n.create(n.batch(name, 0))
		}
		for _, name := range names {
			n.await(name, phase(v1.PodSucceeded), restarted("first", 0), restarted("second", 0), restarted("app", 0))
		}
		n.drain()
		for _, name := range names {
			n.ranInOrder(name)
		}
	})
}

// This is also virtual-kubelet#982. It runs alone, so its bound needs no slack.
func TestPodGoesAsSoonAsItsContainerHas(t *testing.T) {
	onBothRuntimes(t, func(t *testing.T, opts lab.NodeOptions) {
		n := startNode(t, opts)
		n.run(n.server("p", lingering("app", 1)))
		deleted := n.delete("p", 300)
		took := n.await("p", gone).At.Sub(deleted)
		t.Logf("delete to gone took %v", took.Round(time.Millisecond))
		if took > 3*time.Second {
			t.Error("want at most 3s")
		}
		n.journalIs("p", "app start", "app TERM", "app exit")
		n.await("p", phase(v1.PodSucceeded), exited("app", 0))
	})
}

func TestForcedDeletionLeavesNothing(t *testing.T) {
	t.Parallel()
	onBothRuntimes(t, func(t *testing.T, opts lab.NodeOptions) {
		n := startNode(t, opts)
		pod := n.server("p", stubborn("app"))
		pod.Spec.TerminationGracePeriodSeconds = new(int64(5))
		n.run(pod)
		deleted := n.delete("p", 0)
		n.within(7*time.Second, "forced delete to nothing left", deleted, n.awaitEmpty())
	})
}

func TestRestartPolicies(t *testing.T) {
	t.Parallel()
	onBothRuntimes(t, func(t *testing.T, opts lab.NodeOptions) {
		n := startNode(t, opts)
		cases := []struct {
			policy v1.RestartPolicy
			code   int
			want   state
			starts int
		}{
			{v1.RestartPolicyAlways, 0, waiting("app", "CrashLoopBackOff"), 2},
			{v1.RestartPolicyOnFailure, 1, waiting("app", "CrashLoopBackOff"), 2},
			{v1.RestartPolicyOnFailure, 0, phase(v1.PodSucceeded), 1},
			{v1.RestartPolicyNever, 1, phase(v1.PodFailed), 1},
		}
		for i, c := range cases {
			name := fmt.Sprint("p", i)
			n.create(n.pod(name, c.policy, exits("app", c.code)))
			n.await(name, c.want, restarted("app", int32(c.starts-1)))
			if got := len(n.noted(name, "app start")); got != c.starts {
				t.Errorf("%s with exit code %d: %d starts, want %d", c.policy, c.code, got, c.starts)
			}
		}
	})
}

func TestFailedInitContainerEndsThePod(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	pod := n.batch("p", 0)
	pod.Spec.InitContainers[0] = exits("first", 7)
	n.create(pod)
	n.await("p", phase(v1.PodFailed), exited("first", 7), condition(v1.PodInitialized, v1.ConditionFalse))
	n.drain()
	n.journalIs("p", "first start")
}
