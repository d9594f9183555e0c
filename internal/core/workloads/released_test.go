package workloads_test

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
)

// releasedWorld has the pods that the code of commit 93630ec made of released.yaml, and no record.
// Never edit released.jsonl: an upgraded machine has the same pods.
func releasedWorld(t *testing.T, edit *strings.Replacer) *world {
	t.Helper()
	text, err := os.ReadFile("testdata/released.yaml")
	if err != nil {
		t.Fatal(err)
	}
	pods, err := os.ReadFile("testdata/released.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	w := newWorld()
	w.objects, _ = manifest.Read("f", []byte(edit.Replace(string(text))), manifest.Options{})
	for line := range strings.Lines(string(pods)) {
		p := &agentPod{Pod: &v1.Pod{}, status: &v1.PodStatus{Phase: v1.PodRunning, StartTime: new(metav1.NewTime(w.now))}}
		if err := json.Unmarshal([]byte(line), p.Pod); err != nil {
			t.Fatal(err)
		}
		p.UID, p.CreationTimestamp = types.UID(p.Name), metav1.NewTime(w.now)
		w.pods = append(w.pods, p)
	}
	return w
}

func TestTheReleasesPodsAreAdopted(t *testing.T) {
	w := releasedWorld(t, strings.NewReplacer())
	for _, command := range []string{"crash", "ready all", "crash", "exit shop-job 0", "exit indexed 0", "crash", "wait 1h"} {
		w.run(command)
	}
	out := w.out.String()
	if len(w.pods) != 6 || w.made > 0 || strings.Contains(out, "stop ") || !w.last.State.Ready() || w.broken != "" {
		t.Errorf("%s\n%s", w.why, out)
	}
}

func TestTheReleasesPodsAreReplacedIfTheirManifestsHaveChanged(t *testing.T) {
	w := releasedWorld(t, strings.NewReplacer("image: v1", "image: v2"))
	for _, command := range []string{"crash", "end all", "exit indexed 0", "ready v2", "end all", "ready v2", "end all"} {
		w.run(command)
	}
	if old := w.choose("ready", "v1"); len(old) > 0 || w.made != 6 || w.broken != "" {
		t.Errorf("%s\n%s", w.why, &w.out)
	}
}

// Never edit record-v1.json: a machine that is upgraded in the middle of a run has such a file.
func TestTheFirstRecordFormatLosesNothing(t *testing.T) {
	stored, err := os.ReadFile("testdata/record-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	var record workloads.Record
	var before, after any
	if err := errors.Join(json.Unmarshal(stored, &record), json.Unmarshal(stored, &before)); err != nil {
		t.Fatal(err)
	}
	written, err := json.Marshal(&record)
	if err := errors.Join(err, json.Unmarshal(written, &after)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(before, after); diff != "" {
		t.Error(diff)
	}
}
