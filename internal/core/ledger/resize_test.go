package ledger_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

func TestSwapIsNotResizedInPlace(t *testing.T) {
	swaps := func(_ *v1.Pod, c *v1.Container) bool {
		return !c.Resources.Requests.Memory().Equal(*c.Resources.Limits.Memory())
	}
	type size struct{ request, limit int }
	for name, c := range map[string]struct {
		from, to     size
		policy, want string
	}{
		"a new request":       {size{1, 4}, size{2, 4}, "NotRequired", v1.PodReasonInfeasible},
		"into swap":           {size{4, 4}, size{2, 4}, "NotRequired", v1.PodReasonInfeasible},
		"out of swap":         {size{2, 4}, size{4, 4}, "NotRequired", v1.PodReasonInfeasible},
		"with a restart":      {size{1, 4}, size{2, 4}, "RestartContainer", ""},
		"only a new limit":    {size{1, 4}, size{1, 5}, "NotRequired", ""},
		"with no swap at all": {size{4, 4}, size{5, 5}, "NotRequired", ""},
	} {
		sized := func(s size) *v1.Pod {
			return pod(t, "a", fmt.Sprintf(`containers:
- name: app
  resources: {requests: {memory: %dMi}, limits: {memory: %dMi}}
  resizePolicy: [{resourceName: memory, restartPolicy: %s}]`, s.request, s.limit, c.policy))
		}
		l, _ := ledger.New(ledger.Config{Sources: []podspec.Source{podspec.SourceAPI}, Backends: map[string]ledger.Backend{"": {CanResize: true, Swaps: swaps}}}, nil)
		roomy := node()
		roomy.Status.Allocatable[v1.ResourceMemory] = resource.MustParse("1Gi")
		l.SetNode(roomy)
		l.Listed("", nil)
		expect(t, l.Put(podspec.SourceAPI, sized(c.from)), "a admitted")

		got := "no answer"
		for _, order := range l.Put(podspec.SourceAPI, sized(c.to)) {
			tell, _ := order.(ledger.Tell)
			if spec, ok := tell.Input.(lifecycle.Spec); ok {
				got = spec.Resize.Reason
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
