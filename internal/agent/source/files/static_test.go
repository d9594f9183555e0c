package files_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/source/files"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// node stands for the agent. It keeps its pods when the source is restarted, and
// writes down every pod that it ever ended.
type node struct {
	t    *testing.T
	dir  string
	stop func()
	// inherited is for the next start.
	inherited map[types.NamespacedName]types.UID
	// unrecorded is the UID of a pod that has outlived its record.
	unrecorded types.UID

	mu    sync.Mutex
	pods  []*v1.Pod
	lists int
	ended []string
	log   bytes.Buffer
}

func describe(pod *v1.Pod) string {
	return strings.TrimSuffix(pod.Name, "-node1") + "=" + pod.Spec.Containers[0].Image
}

func (n *node) Replace(pods []*v1.Pod) {
	for _, old := range n.Known() {
		if !slices.ContainsFunc(pods, func(p *v1.Pod) bool { return p.UID == old.UID }) {
			n.Gone(old.UID)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pods = slices.Clone(pods)
	n.lists++
}

func (n *node) Gone(uid types.UID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	i := slices.IndexFunc(n.pods, func(p *v1.Pod) bool { return p.UID == uid })
	n.ended = append(n.ended, describe(n.pods[i]))
	n.pods = slices.Delete(n.pods, i, i+1)
}

func (n *node) Put(*v1.Pod) { n.t.Error("the static source sends whole lists") }

func (n *node) Known() []*v1.Pod {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.pods)
}

func (n *node) Write(line []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.Write(line)
}

func newNode(t *testing.T) *node {
	t.Parallel()
	n := &node{t: t, dir: filepath.Join(t.TempDir(), "etc", "manifests"), stop: func() {}}
	t.Cleanup(func() { n.stop() })
	return n
}

// start (re)starts the source and waits for its first list.
func (n *node) start() {
	n.stop()
	n.lists = 0
	static := files.NewStatic(files.StaticConfig{
		Path: n.dir, NodeName: "Node1", Inherited: n.inherited, Log: slog.New(slog.NewTextHandler(n, nil)),
		Started: func(uid types.UID) bool { return uid == n.unrecorded },
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { n.must(static.Run(ctx, n)) })
	n.stop = func() { cancel(); running.Wait() }
	n.await("the first list", func() bool { return n.lists > 0 })
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Error(err)
	}
}

func (n *node) path(name string) string { return filepath.Join(n.dir, name) }

func (n *node) write(name, content string) {
	n.t.Helper()
	n.must(os.MkdirAll(filepath.Dir(n.path(name)), 0o755))
	n.must(os.WriteFile(n.path(name), []byte(content), 0o644))
}

func (n *node) await(what string, holds func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		n.mu.Lock()
		ok, state := holds(), fmt.Sprintf("pods %s, ended %v, log:\n%s", n.running(), n.ended, &n.log)
		n.mu.Unlock()
		if ok {
			return
		}
		if time.Now().After(deadline) {
			n.t.Fatalf("still waiting for %s: %s", what, state)
		}
	}
}

func (n *node) running() string {
	var names []string
	for _, pod := range n.pods {
		names = append(names, describe(pod))
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

// expect waits for the given pods to run, with only the given ones ever ended.
func (n *node) expect(running string, ended ...string) {
	n.t.Helper()
	n.await(fmt.Sprintf("%q, having ended %v", running, ended), func() bool { return n.running() == running && slices.Equal(n.ended, ended) })
}

func (n *node) expectLog(text string) {
	n.t.Helper()
	n.await("a log line with "+text, func() bool { return strings.Contains(n.log.String(), text) })
}

func pod(name, image string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata:\n  name: " + name + "\nspec:\n  containers:\n  - name: c\n    image: " + image + "\n"
}

func TestPodsAreMadeAsTheKubeletMakesThem(t *testing.T) {
	n := newNode(t)
	n.write("etcd", pod("etcd", "v1"))
	n.start()
	n.expect("etcd=v1")
	p := n.Known()[0]
	if p.Name != "etcd-node1" || p.Namespace != "default" || p.Spec.NodeName != "Node1" || len(p.UID) != 32 {
		t.Errorf("got %s/%s on %s with UID %s", p.Namespace, p.Name, p.Spec.NodeName, p.UID)
	}
	if a := p.Annotations; a["kubernetes.io/config.hash"] != string(p.UID) || a["kubernetes.io/config.source"] != "file" || a["kubernetes.io/config.seen"] == "" {
		t.Errorf("annotations: %v", a)
	}
	if want := []v1.Toleration{{Operator: "Exists", Effect: "NoExecute"}}; !slices.Equal(p.Spec.Tolerations, want) {
		t.Errorf("tolerations: %v", p.Spec.Tolerations)
	}
}

func TestADirectoryAppearsIsEditedAndGoes(t *testing.T) {
	n := newNode(t)
	n.start()
	n.write("a.yaml", pod("a", "v1")+"---\n"+pod("b", "v1"))
	n.expect("a=v1 b=v1")
	n.write("a.yaml", pod("a", "v2")+"---\n"+pod("b", "v1"))
	n.expect("a=v2 b=v1", "a=v1")
	n.must(os.RemoveAll(n.dir))
	n.expect("", "a=v1", "a=v2", "b=v1")
	n.write("c.yaml", pod("c", "v1"))
	n.expect("c=v1", "a=v1", "a=v2", "b=v1")
}

func TestRespellingAndRenamingRestartNothing(t *testing.T) {
	n := newNode(t)
	n.write("a.yaml", pod("a", "v1"))
	n.start()
	n.write("a.yaml", "\ufeff# saved on Windows\r\n"+strings.ReplaceAll(pod("a", `"v1"`), "\n", "\r\n"))
	n.must(os.Rename(n.path("a.yaml"), n.path("b.yml")))
	n.await("the new name", func() bool { return n.pods[0].Annotations[files.FileAnnotation] == n.path("b.yml") })
	n.start()
	n.expect("a=v1")
}

func TestABrokenEditKeepsTheLastGoodPod(t *testing.T) {
	for name, c := range map[string]struct{ content, logged string }{
		"syntax":    {pod("a", "[v2"), "invalid YAML"},
		"value":     {pod("a", ""), "image: required"},
		"kind":      {strings.Replace(pod("a", "v2"), "Pod", "Pdo", 1), "did you mean"},
		"cut short": {pod("a", "v2")[:35], "name: required"},
		"emptied":   {"", "empty"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.write("a.yaml", pod("a", "v1"))
			n.start()
			n.write("a.yaml", c.content)
			n.expectLog(c.logged)
			n.write("z.yaml", pod("a", "usurper")+"---\n"+pod("b", "v1"))
			n.expect("a=v1 b=v1")
			n.start()
			n.expect("a=v1 b=v1")
			n.write("a.yaml", pod("a", "v3"))
			n.expect("a=v3 b=v1", "a=v1")
		})
	}
}

// kubernetes#136962.
func TestBackupsAreIgnoredAndReported(t *testing.T) {
	n := newNode(t)
	backups := []string{"p.yaml.backup", "p.yaml~", ".p.yaml.swp", "#p.yaml#", "p.yaml.20260101", "p.yaml_old", "p.bak", "p copy.yaml", "p - Copy.yaml", "p.yaml.dpkg-old", "README.md"}
	for _, name := range backups {
		n.write(name, pod("p", "v1")+"---\n"+pod("q", "v1"))
	}
	n.write("notes", "nothing to run")
	n.write("p.yaml", pod("p", "v2"))
	n.start()
	n.expect("p=v2")
	for _, name := range append(backups, "notes") {
		n.expectLog(n.path(name))
	}
}

func TestADuplicateNeverTakesOver(t *testing.T) {
	n := newNode(t)
	n.write("original.yaml", pod("p", "v1"))
	n.start()
	n.write("a.yaml", pod("p", "v2"))
	n.expectLog(fmt.Sprintf(`at=%s:4 problem="Pod p: metadata.name: already defined at %s:1"`, n.path("a.yaml"), n.path("original.yaml")))
	n.start()
	n.expect("p=v1")
}

func TestAnEditorsRenameIsNotADeletion(t *testing.T) {
	n := newNode(t)
	n.write("a.yaml", pod("a", "v1"))
	n.start()
	n.must(os.Rename(n.path("a.yaml"), n.path("a.yaml~")))
	time.Sleep(200 * time.Millisecond) // Long enough for the source to scan.
	n.write("a.yaml", pod("a", "v1")+"---\n"+pod("b", "v1"))
	n.expect("a=v1 b=v1")
}

func TestLinksAreFollowed(t *testing.T) {
	n := newNode(t)
	n.write("../one/a", pod("a", "v1"))
	n.write("../two/a", pod("a", "v3"))
	n.must(os.MkdirAll(n.dir, 0o755))
	n.must(os.Symlink("one", n.path("../current")))
	n.must(os.Symlink("../current/a", n.path("a.yaml")))
	n.must(os.Symlink("loop", n.path("loop")))
	n.start()
	n.write("../one/a", pod("a", "v2"))
	n.expect("a=v2", "a=v1")
	n.must(os.Symlink("two", n.path("../next")))
	n.must(os.Rename(n.path("../next"), n.path("../current")))
	n.expect("a=v3", "a=v1", "a=v2")
}

func TestAFixedUIDStillEndsTheOldPod(t *testing.T) {
	n := newNode(t)
	n.write("a.yaml", pod("a\n  uid: fixed", "v1"))
	n.start()
	n.write("a.yaml", pod("a\n  uid: fixed", "v2"))
	n.expect("a=v2", "a=v1")
	n.write("0.yaml", pod("b\n  uid: fixed", "v1"))
	n.expectLog("metadata.uid: already used")
	n.expect("a=v2", "a=v1")
	if uid := n.Known()[0].UID; uid != "fixed" {
		t.Errorf("UID %s", uid)
	}
}

func TestAKubeletsPodKeepsItsUIDUntilItChanges(t *testing.T) {
	n := newNode(t)
	n.write("a.yaml", pod("a", "v1"))
	n.start()
	// A kubelet ran in between, and replaced the pod with its own.
	n.inherited = map[types.NamespacedName]types.UID{{Namespace: "default", Name: "a-node1"}: "kubelets"}
	for range 2 {
		n.start()
		n.expect("a=v1", "a=v1")
		if uid := n.Known()[0].UID; uid != "kubelets" {
			t.Fatalf("the UID is %s", uid)
		}
		n.inherited = nil
	}
	n.write("a.yaml", pod("a", "v2"))
	n.expect("a=v2", "a=v1", "a=v1")
	if n.Known()[0].UID == "kubelets" {
		t.Error("another pod has the kubelet's UID")
	}
}

func TestAPodThatHasItsFingerprintForAUIDKeepsIt(t *testing.T) {
	n := newNode(t)
	n.write("a.yaml", pod("a", "v1"))
	n.start()
	n.stop()
	older := n.Known()[0].DeepCopy()
	fingerprint := types.UID(older.Annotations[files.ContentAnnotation])
	if older.UID == fingerprint {
		t.Fatal("a new pod does not have the kubelet's UID")
	}
	older.UID = fingerprint
	for _, recorded := range [][]*v1.Pod{{older}, nil} {
		n.pods = recorded
		n.start()
		n.expect("a=v1")
		if uid := n.Known()[0].UID; uid != fingerprint {
			t.Errorf("with %d records the UID is %s", len(recorded), uid)
		}
		n.stop()
		n.unrecorded = fingerprint
	}
}
