package handback

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/lifecycle"
	"github.com/keelet/keelet/internal/source"
	"github.com/keelet/keelet/internal/source/files"
)

func TestOnlyThePodsThatAKubeletWouldKillAreHandedBackStopped(t *testing.T) {
	dir := t.TempDir()
	text := func(name, uid string) string {
		return "---\n{apiVersion: v1, kind: Pod, metadata: {name: " + name + ", uid: '" + uid + "'}, spec: {containers: [{name: c, image: i}]}}\n"
	}
	var records []*lifecycle.Record
	add := func(name string, origin source.Kind, uid types.UID, content string, age time.Duration) *lifecycle.Record {
		path := filepath.Join(dir, name+".yaml")
		if content != "" {
			if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		r := &lifecycle.Record{Pod: &v1.Pod{ObjectMeta: metav1.ObjectMeta{
			Name: name + "-node", Namespace: "default", UID: uid, CreationTimestamp: metav1.NewTime(time.Now().Add(-age)),
			Annotations: map[string]string{files.FileAnnotation: path, files.ContentAnnotation: "derived"},
		}, Spec: v1.PodSpec{NodeName: "Node"}}}
		r.Identity = lifecycle.Identity{Name: name, Origin: origin}
		records = append(records, r)
		return r
	}
	add("api", source.API, "derived", "", 0)
	add("fixed", source.Static, "mine", text("fixed", "mine"), time.Hour)
	add("pinned", source.Static, "derived", text("pinned", "derived"), time.Hour)
	add("inherited", source.Static, "kubelets", text("inherited", ""), 0)
	add("inherited-url", source.URL, "kubelets", "", 0)

	add("keelets", source.Static, "derived", text("keelets", ""), 0)
	add("keelets-url", source.URL, "derived", "", 0)
	add("moved", source.Static, "kubelets", text("moved", ""), time.Hour)
	add("refixed", source.Static, "mine", text("refixed", "other"), 0)
	add("second", source.Static, "mine", text("a-first", "")+text("second", "mine"), 0)
	add("broken", source.Static, "mine", "kind: [", 0)
	add("deleted", source.Static, "mine", "", 0)
	add("stopping", source.Static, "mine", text("stopping", "mine"), 0).Gone = true

	var got []string
	for _, r := range UnknownToKubelet(records) {
		got = append(got, r.Identity.Name)
	}
	if diff := cmp.Diff([]string{"keelets", "keelets-url", "moved", "refixed", "second", "broken", "deleted", "stopping"}, got); diff != "" {
		t.Error(diff)
	}
}
