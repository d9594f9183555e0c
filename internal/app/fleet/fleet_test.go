package fleet

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/backends/hollow"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func configFor(api *kubetest.Server, nodes int) Config {
	return Config{
		API: api.Config(), Nodes: nodes, Prefix: "h", Log: api.Log, Progress: func(string, int) {},
		NodeCIDR: netip.MustParsePrefix("192.0.2.0/24"), PodCIDR: netip.MustParsePrefix("198.51.100.0/24"),
	}
}

// runFor runs a fleet, and calls inspect just before it is stopped.
func runFor(t *testing.T, c Config, d time.Duration, inspect func()) error {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	defer time.AfterFunc(d, func() { inspect(); cancel() }).Stop()
	return Run(ctx, c)
}

func putPod(api *kubetest.Server, node string, files ...v1.VolumeProjection) {
	kubetest.Put(api, "pods", &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "on-" + node}, Spec: v1.PodSpec{
		NodeName: node, RestartPolicy: v1.RestartPolicyAlways, ServiceAccountName: "default",
		Containers: []v1.Container{{Name: "app", Image: "app", VolumeMounts: []v1.VolumeMount{{Name: "files", MountPath: "/files"}}}},
		Volumes:    []v1.Volume{{Name: "files", VolumeSource: v1.VolumeSource{Projected: &v1.ProjectedVolumeSource{Sources: files}}}},
	}})
}

// inBothModes runs a test with a fleet that is not light, and with one that is.
func inBothModes(t *testing.T, test func(t *testing.T, light bool)) {
	for name, light := range map[string]bool{"default": false, "light": true} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, light) }) })
	}
}

func TestNodesRegisterRunPodsAndAreRemoved(t *testing.T) {
	inBothModes(t, func(t *testing.T, light bool) {
		const nodes = parallel + 2
		api := kubetest.New(t)
		kubetest.Put(api, "nodes", &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "real"}})
		kubetest.Put(api, "nodes", &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "h-3", Labels: map[string]string{Mark: "true"}}})
		c, progress := configFor(api, nodes), map[string]int{}
		c.Light, c.Progress = light, func(what string, count int) { progress[what] = count }
		for i := range nodes {
			putPod(api, c.name(i))
		}
		err := runFor(t, c, 5*time.Second, func() {
			addresses, containers := map[string]bool{}, map[string]bool{}
			for _, pod := range kubetest.List[*v1.Pod](api, "pods") {
				addresses[pod.Status.PodIP], addresses[pod.Status.HostIP] = true, true
				containers[pod.Status.ContainerStatuses[0].ContainerID] = true
			}
			if leases := api.Count("leases", "create"); len(addresses) != 2*nodes || len(containers) != nodes || leases != nodes {
				t.Errorf("%d leases, the addresses %v and the containers %v", leases, addresses, containers)
			}
		})
		left := kubetest.List[*v1.Node](api, "nodes")
		if err != nil || len(left) != 1 || left[0].Name != "real" || progress["registered"] != nodes || progress["removed"] != nodes {
			t.Errorf("ended with %v, %d nodes and the progress %v", err, len(left), progress)
		}
	})
}

func TestOnlyALightFleetSharesWatchesAndSparesEventsAndTokens(t *testing.T) {
	inBothModes(t, func(t *testing.T, light bool) {
		const nodes = 5
		api := kubetest.New(t)
		c := configFor(api, nodes)
		c.Light = light
		kubetest.Put(api, "configmaps", &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "settings"}})
		for i := range nodes {
			putPod(api, c.name(i), v1.VolumeProjection{ServiceAccountToken: &v1.ServiceAccountTokenProjection{Path: "token"}},
				v1.VolumeProjection{ConfigMap: &v1.ConfigMapProjection{LocalObjectReference: v1.LocalObjectReference{Name: "settings"}}})
		}
		err := runFor(t, c, 5*time.Second, func() {
			want := map[bool]int{false: nodes, true: 1}[light]
			for _, resource := range []string{"pods", "services", "configmaps"} {
				if got := api.Count(resource, "watch"); got != want {
					t.Errorf("%d watches of %s, want %d", got, resource, want)
				}
			}
			for _, resource := range []string{"events", "serviceaccounts"} {
				if got := api.Count(resource, "create"); (got == 0) != light {
					t.Errorf("%d requests to create %s", got, resource)
				}
			}
		})
		if err != nil {
			t.Error(err)
		}
	})
}

func TestWhatChangedInAnOutageReachesEachNode(t *testing.T) {
	inBothModes(t, func(t *testing.T, light bool) {
		api := kubetest.New(t)
		c := configFor(api, 2)
		c.Light = light
		// The range has one address, so the second pod runs only once the first has gone.
		c.PodCIDR = netip.MustParsePrefix("198.51.100.0/31")
		putPod(api, "h-0")
		putPod(api, "real")
		time.AfterFunc(5*time.Second, func() {
			api.SetDown(true)
			api.Delete("pods", "on-h-0")
			putPod(api, "h-1")
			time.Sleep(10 * time.Second)
			api.SetDown(false)
		})
		err := runFor(t, c, time.Minute, func() {
			phases := map[string]v1.PodPhase{}
			for _, pod := range kubetest.List[*v1.Pod](api, "pods") {
				phases[pod.Name] = pod.Status.Phase
			}
			if want := map[string]v1.PodPhase{"on-h-1": v1.PodRunning, "on-real": ""}; !maps.Equal(phases, want) {
				t.Errorf("the phases are %v, want %v", phases, want)
			}
		})
		if err != nil {
			t.Error(err)
		}
	})
}

func TestALightFleetKeepsItsConnectionsWhileOneLeaseHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := kubetest.New(t)
		api.Intercept(func(r kubetest.Request) error {
			if r.Resource == "leases" && r.Name == "h-0" {
				<-r.Context.Done()
			}
			return r.Context.Err()
		})
		c := configFor(api, 3)
		c.Light = true
		err := runFor(t, c, 2*time.Minute, func() {
			if lists := api.Count("pods", "list"); lists != 1 {
				t.Errorf("pods were listed %d times", lists)
			}
		})
		if err != nil {
			t.Error(err)
		}
	})
}

func TestRefusals(t *testing.T) {
	for want, spoil := range map[string]func(*Config, *kubetest.Server){
		"h-1 that is not hollow": func(_ *Config, api *kubetest.Server) {
			kubetest.Put(api, "nodes", &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "h-1"}})
		},
		"cannot list":      func(_ *Config, api *kubetest.Server) { api.SetDown(true) },
		"--nodes":          func(c *Config, _ *kubetest.Server) { c.Nodes = 0 },
		"too few":          func(c *Config, _ *kubetest.Server) { c.Nodes = 256 },
		"overlaps":         func(c *Config, _ *kubetest.Server) { c.PodCIDR = c.NodeCIDR },
		`"A-1"`:            func(c *Config, _ *kubetest.Server) { c.Prefix = "A" },
		`"fire" is not`:    func(c *Config, _ *kubetest.Server) { c.Faults.Kinds = []string{"fire"} },
		"--fault-interval": func(c *Config, _ *kubetest.Server) { c.Faults.Kinds = []string{crash} },
	} {
		synctest.Test(t, func(t *testing.T) {
			api := kubetest.New(t)
			c := configFor(api, 2)
			spoil(&c, api)
			if err := runFor(t, c, time.Minute, func() {}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
			if writes := api.Count("nodes", "create", "patch", "delete"); writes > 0 {
				t.Errorf("%s: %d writes to nodes", want, writes)
			}
		})
	}
}

func TestNodesThatCannotBeRemovedAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := kubetest.New(t)
		err := runFor(t, configFor(api, 2), time.Second, func() { api.SetDown(true) })
		if err == nil || !strings.Contains(err.Error(), "2 nodes may be left") {
			t.Errorf("got %v", err)
		}
	})
}

func TestFaultsRestartContainers(t *testing.T) {
	for _, kind := range []string{vanish, crash, sandbox} {
		synctest.Test(t, func(t *testing.T) {
			api := kubetest.New(t)
			putPod(api, "h-0")
			c := configFor(api, 1)
			c.Faults = Faults{Kinds: []string{kind, lostEvents, outage}, Interval: 5 * time.Second, Seed: 1}
			if err := runFor(t, c, 2*time.Minute, func() {}); err != nil {
				t.Fatal(err)
			}
			status := kubetest.Get[*v1.Pod](api, "pods", "on-h-0").Status
			if status.ContainerStatuses[0].RestartCount == 0 || api.Logged("does not answer") == 0 {
				t.Errorf("under %s and outages the status is %+v", kind, status)
			}
		})
	}
}

func TestTheSeedFixesTheFaults(t *testing.T) {
	story := func(seed, node uint64) string {
		var log strings.Builder
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			faults := Faults{Kinds: FaultKinds(), Interval: time.Second, Seed: seed}
			faults.inject(ctx, hollow.New(hollow.Options{}), node, slog.New(slog.NewTextHandler(&log, nil)))
		})
		return log.String()
	}
	first := story(1, 0)
	if got := fmt.Sprint(first == story(1, 0), first == story(2, 0), first == story(1, 1)); got != "true false false" {
		t.Errorf("the same faults with the same seed, another seed, and on another node: %s", got)
	}
}
