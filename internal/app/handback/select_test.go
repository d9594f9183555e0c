package handback

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/manifest"
)

func TestOnlyThePodsThatAKubeletWouldKillAreChosen(t *testing.T) {
	k := Kubelet{NodeName: "node", StaticPodPath: t.TempDir()}
	text := func(name, uid string) string {
		return "---\n{apiVersion: v1, kind: Pod, metadata: {name: " + name + ", uid: '" + uid + "'}, spec: {containers: [{name: c, image: i}]}}\n"
	}
	derived := func(name, file string) types.UID {
		objects, _ := manifest.Read(filepath.Join(k.StaticPodPath, file), []byte(text(name, "")), manifest.Options{Static: true})
		return files.FileUID(objects[0], k.StaticPodPath, k.NodeName)
	}
	var records []*lifecycle.Record
	add := func(name string, origin podspec.Source, uid types.UID, content string) *lifecycle.Record {
		if content != "" {
			if err := os.WriteFile(filepath.Join(k.StaticPodPath, name+".yaml"), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		r := &lifecycle.Record{Identity: lifecycle.Identity{UID: uid, Name: name, Origin: origin}}
		records = append(records, r)
		return r
	}
	add("api", podspec.SourceAPI, "api", "")
	add("fixed", podspec.SourceFile, "fixed", text("fixed", "fixed"))
	add("derived", podspec.SourceFile, derived("derived", "derived.yaml"), text("derived", ""))

	add("older", podspec.SourceFile, "fingerprint", text("older", ""))
	add("moved", podspec.SourceFile, derived("moved", "elsewhere.yaml"), text("moved", ""))
	add("refixed", podspec.SourceFile, "before", text("refixed", "after"))
	add("second", podspec.SourceFile, "second", text("the-first", "")+text("second", "second"))
	add("broken", podspec.SourceFile, "broken", "kind: [")
	add("url", podspec.SourceURL, "url", "")
	add("stopping", podspec.SourceFile, "stopping", text("stopping", "stopping")).Gone = true

	want := []string{"derived", "older", "moved", "refixed", "second", "broken", "url", "stopping"}
	for skipped, otherRelease := range []bool{true, false} {
		k.OtherRelease = otherRelease
		var got []string
		for _, r := range k.WouldKill(t.Context(), records) {
			got = append(got, r.Name)
		}
		if diff := cmp.Diff(want[skipped:], got); diff != "" {
			t.Errorf("for another release (%t): %s", otherRelease, diff)
		}
	}
}
