package cluster

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/app/assembly"
	"github.com/keelet/keelet/internal/backends/hollow"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

func TestShutdownIsToldToTheServerAndCanBeCalledOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, err := openNode(t, t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		s := kubetest.New(t)
		n.client, n.cfg.ShutdownGracePeriod.Duration = s.Client, 30*time.Second
		runtime := hollow.New(hollow.Options{})
		parts := assembly.Config{
			Agent:      agent.Config{Backends: map[string]backend.Backend{"": runtime}, Store: record.NewMemory()},
			Protection: new(n.cfg.Protection()),
		}
		joined, err := n.join(parts, openStorage(t, n))
		if err != nil {
			t.Fatal(err)
		}
		defer joined.Close()
		go func() {
			if err := joined.Run(t.Context()); err != nil {
				t.Error(err)
			}
		}()
		expect := func(when string, phase v1.PodPhase, ready v1.ConditionStatus) {
			t.Helper()
			got := kubetest.Get[*v1.Pod](s, "pods", "web").Status.Phase
			synctest.Wait()
			conditions := kubetest.Get[*v1.Node](s, "nodes", "node").Status.Conditions
			if got != phase || !slices.ContainsFunc(conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady && c.Status == ready }) {
				t.Errorf("%s: the pod is %s, and the node has %v", when, got, conditions)
			}
		}

		kubetest.Put(s, "pods", &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "web"},
			Spec:       v1.PodSpec{NodeName: "node", RestartPolicy: v1.RestartPolicyAlways, Containers: []v1.Container{{Name: "app", Image: "app"}}},
		})
		time.Sleep(time.Minute)
		expect("before", v1.PodRunning, v1.ConditionTrue)
		shutdown := n.shutdown(parts.Protection.Shutdown, joined.Pods.Agent, joined)
		shutdown.Begin(t.Context())
		expect("as the host goes on", v1.PodFailed, v1.ConditionFalse)
		shutdown.Cancel()
		expect("once it is called off", v1.PodFailed, v1.ConditionTrue)
	})
}
