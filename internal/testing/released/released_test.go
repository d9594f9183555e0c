package released

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// loadRecords opens a copy, since the store removes a record that it takes for damaged.
func loadRecords(t *testing.T) []*lifecycle.Record {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/records")); err != nil {
		t.Fatal(err)
	}
	store, err := record.OpenDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	records, lost := store.Load()
	if len(lost) > 0 {
		t.Fatal(lost)
	}
	return records
}

// A field whose name or type has changed would be dropped in silence, so each record is
// written again and must still say all that it said.
func TestRecordsLoseNothing(t *testing.T) {
	var names []string
	for _, r := range loadRecords(t) {
		names = append(names, r.Pod.Name)
		before, err := os.ReadFile(filepath.Join("testdata/records", "pod-"+string(r.UID)+".json"))
		if err != nil {
			t.Fatal(err)
		}
		after, err := record.Encode(r)
		if err != nil {
			t.Fatal(err)
		}
		for _, loss := range losses(r.Pod.Name, body(t, before), body(t, after)) {
			t.Error(loss)
		}
	}
	slices.Sort(names)
	want := strings.Fields("control-plane-node1 crashing failed fixed-node1 pod-limits-node1 pod-requests-node1 stopping untagged-node1")
	if diff := cmp.Diff(want, names); diff != "" {
		t.Error(diff)
	}
}

func body(t *testing.T, stored []byte) any {
	t.Helper()
	var envelope struct{ Record any }
	if err := json.Unmarshal(stored, &envelope); err != nil || envelope.Record == nil {
		t.Fatalf("no record in %s: %v", stored, err)
	}
	return envelope.Record
}

// losses lists the JSON values that are gone or changed. An added field is no loss.
func losses(path string, before, after any) (lost []string) {
	switch before := before.(type) {
	case map[string]any:
		members, _ := after.(map[string]any)
		for key, value := range before {
			lost = append(lost, losses(path+"."+key, value, members[key])...)
		}
		if members != nil {
			return lost
		}
	case []any:
		if items, _ := after.([]any); len(items) == len(before) {
			for i, item := range before {
				lost = append(lost, losses(fmt.Sprintf("%s[%d]", path, i), item, items[i])...)
			}
			return lost
		}
	}
	if reflect.DeepEqual(before, after) {
		return nil
	}
	return []string{fmt.Sprintf("%s was %v, and is %v", path, before, after)}
}

// sink stands for an agent that has just started.
type sink struct {
	t        *testing.T
	recorded []*v1.Pod
	listed   []*v1.Pod
	stop     func()
}

func (s *sink) Known() []*v1.Pod       { return s.recorded }
func (s *sink) Replace(pods []*v1.Pod) { s.listed = pods; s.stop() }
func (s *sink) Put(pod *v1.Pod)        { s.t.Errorf("%s was put alone", pod.Name) }
func (s *sink) Gone(uid types.UID)     { s.t.Errorf("the pod %s was ended", uid) }

func uidsByName(pods []*v1.Pod) map[string]types.UID {
	uids := map[string]types.UID{}
	for _, pod := range pods {
		uids[pod.Name] = pod.UID
	}
	return uids
}

// A static pod with another UID is another pod, so the agent would replace the running one.
func TestStaticPodsKeepTheirUIDs(t *testing.T) {
	var running []*v1.Pod
	for _, r := range loadRecords(t) {
		if r.Pod.Annotations[files.FileAnnotation] != "" {
			running = append(running, r.Pod)
		}
	}
	if len(running) == 0 {
		t.Fatal("no record is of a static pod")
	}
	for name, recorded := range map[string][]*v1.Pod{"with their records": running, "with their records lost": nil} {
		t.Run(name, func(t *testing.T) {
			ctx, stop := context.WithTimeout(t.Context(), time.Minute)
			defer stop()
			static := files.NewStatic(files.StaticConfig{
				Path: "testdata/manifests", NodeName: "node1", Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
				Started: func(uid types.UID) bool {
					return slices.ContainsFunc(running, func(pod *v1.Pod) bool { return pod.UID == uid })
				},
			})
			agent := &sink{t: t, recorded: recorded, stop: stop}
			if err := static.Run(ctx, agent); err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(uidsByName(running), uidsByName(agent.listed)); diff != "" {
				t.Error(diff)
			}
		})
	}
}
