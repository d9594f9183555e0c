package podwatch_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/kube/podwatch"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// calls is the agent and the publisher. It shows a pod as name@version.
type calls struct {
	mu   sync.Mutex
	seen []string
}

func (c *calls) add(call string, pods ...*v1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, pod := range pods {
		call += fmt.Sprintf(" %s@%s", pod.Name, pod.ResourceVersion)
	}
	c.seen = append(c.seen, call)
}

func (c *calls) Replace(pods []*v1.Pod) { c.add("Replace", pods...) }
func (c *calls) Put(pod *v1.Pod)        { c.add("Put", pod) }
func (c *calls) Gone(uid types.UID)     { c.add("Gone " + string(uid)) }
func (c *calls) Known() []*v1.Pod       { return nil }
func (c *calls) SawAll(pods []*v1.Pod)  { c.add(fmt.Sprint("SawAll ", len(pods))) }
func (c *calls) Saw(pod *v1.Pod)        { c.add("Saw", pod) }
func (c *calls) SawGone(pod *v1.Pod)    { c.add("SawGone", pod) }

func TestSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c, nodeRead := kubetest.New(t), &calls{}, make(chan struct{})
		expect := func(what, want string) {
			t.Helper()
			time.Sleep(time.Minute)
			c.mu.Lock()
			defer c.mu.Unlock()
			if got := strings.Join(c.seen, ", "); got != want {
				t.Errorf("%s: got %q, want %q", what, got, want)
			}
			c.seen = nil
		}
		put := func(name, node string, change func(*v1.Pod)) {
			pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Spec: v1.PodSpec{NodeName: node}}
			change(pod)
			kubetest.Put(s, "pods", pod)
		}
		mirror := func(p *v1.Pod) { p.Annotations = map[string]string{v1.MirrorPodAnnotationKey: "static"} }
		phase := func(phase v1.PodPhase) func(*v1.Pod) { return func(p *v1.Pod) { p.Status.Phase = phase } }

		put("web", "node", phase(v1.PodPending))
		put("etcd", "node", mirror)
		put("far", "another", phase(v1.PodPending))
		go func() {
			source := &podwatch.Source{Client: s.Client, Node: "node", NodeRead: nodeRead, Observer: c, Log: s.Log}
			if err := source.Run(t.Context(), c); err != nil {
				t.Error(err)
			}
		}()
		expect("before the Node is read", "")
		close(nodeRead)
		expect("first list", "SawAll 2, Replace web@1")

		put("web", "node", phase(v1.PodRunning))
		put("etcd", "node", mirror)
		s.Delete("pods", "etcd")
		expect("an echo and a mirror", "Saw web@4, Saw etcd@5, SawGone etcd@6")

		s.SetDown(true)
		expect("an outage", "")
		s.SetDown(false)
		expect("a list with no news", "SawAll 1, Replace web@1")

		time.Sleep(time.Hour)
		if lists, watches := s.Count("pods", "list"), s.Count("pods", "watch"); lists != 2 || watches < 6 {
			t.Errorf("%d lists and %d watches; a watch that ends should be resumed", lists, watches)
		}
		put("web", "node", phase(v1.PodFailed))
		s.Delete("pods", "web")
		expect("the end", "Saw web@7, Put web@7, SawGone web@8, Gone web")
	})
}
