package files_test

import (
	"os"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

func TestASlowSaveCountsOnlyOnceItIsClosed(t *testing.T) {
	n := newNode(t)
	n.write("a.yaml", pod("a", "v10"))
	n.start()
	f, err := os.Create(n.path("a.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	whole := pod("a", "v11")
	_, err = f.WriteString(whole[:len(whole)-2]) // A valid pod, of image v1.
	n.must(err)
	n.write("b.yaml", pod("b", "v1"))
	n.expect("a=v10 b=v1")
	_, err = f.WriteString(whole[len(whole)-2:])
	n.must(err)
	n.must(f.Close())
	n.expect("a=v11 b=v1", "a=v10")
}

func TestAKubeletsPodOutlivesASaveAtTheStart(t *testing.T) {
	n := newNode(t)
	n.write("a.yaml", "")
	f, err := os.Create(n.path("a.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	_, err = f.WriteString(pod("a", "v1"))
	n.must(err)
	time.AfterFunc(300*time.Millisecond, func() { n.must(f.Close()) })
	n.inherited = map[types.NamespacedName]types.UID{{Namespace: "default", Name: "a-node1"}: "kubelets"}
	n.start()
	if pods := n.Known(); len(pods) != 1 || pods[0].UID != "kubelets" {
		t.Errorf("the first list is %v", pods)
	}
}

func TestASaveHoldsUpNoKubeletsPodWhoseManifestIsSound(t *testing.T) {
	n := newNode(t)
	n.write("a.yaml", pod("a", "v1"))
	f, err := os.Create(n.path("b.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	_, err = f.WriteString(pod("b", "v1"))
	n.must(err)
	n.inherited = map[types.NamespacedName]types.UID{{Namespace: "default", Name: "a-node1"}: "kubelets"}
	n.start()
	if pods := n.Known(); len(pods) != 1 || pods[0].UID != "kubelets" {
		t.Errorf("the first list is %v", pods)
	}
}
