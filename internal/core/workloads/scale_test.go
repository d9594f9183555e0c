package workloads_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/workloads"
)

// bytesOfARollout returns what it allocates to start Deployments with Services, and to roll them all.
func bytesOfARollout(t *testing.T, deployments, replicas int) uint64 {
	sets := map[string]*workloads.Set{}
	for _, version := range []string{"v1", "v2"} {
		var documents []string
		for i := range deployments {
			name := fmt.Sprint("web", i)
			documents = append(documents, document("Deployment", name, []string{version}, fmt.Sprint("replicas: ", replicas)),
				document("Service", name, []string{name}, "type: NodePort, ports: [{port: 80}]"))
		}
		sets[version] = stamp(setOf(t, documents...))
	}
	ready := &v1.PodStatus{PodIP: "10.0.0.1", Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}}
	now := time.Unix(1, 0)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	c := workloads.NewController(now, workloads.Config{}, workloads.Earlier{})
	for _, version := range []string{"v1", "v2"} {
		c.Apply(sets[version], func(string) bool { return false })
		for out := c.Step(now); !out.State.Ready(); out = c.Step(now) {
			for _, pod := range out.Pods {
				c.Observe(pod.UID, ready)
			}
		}
	}
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestStepsAllocateInProportionToThePods(t *testing.T) {
	few := bytesOfARollout(t, 12, 8)
	if many := bytesOfARollout(t, 120, 8); many > 12*few {
		t.Errorf("12 Deployments took %d bytes, and 120 took %d", few, many)
	}
	if many := bytesOfARollout(t, 12, 80); many > 12*few {
		t.Errorf("8 replicas took %d bytes, and 80 took %d", few, many)
	}
}

func TestALongJobKeepsLittle(t *testing.T) {
	w := newWorld()
	w.run("apply Job long v1 | completionMode: Indexed, completions: 300, parallelism: 20")
	w.run("exit all 0")
	early := len(w.saved)
	for range 14 {
		w.run("exit all 0")
	}
	if !w.last.Finished || w.made != 300 || len(w.pods) != 10 || len(w.saved) > early || w.broken != "" {
		t.Errorf("%d pods were made and %d kept; the record went from %d bytes to %d. %s", w.made, len(w.pods), early, len(w.saved), w.why)
	}
}
