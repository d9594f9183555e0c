package record_test

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
)

// sample returns the record in testdata/v1/pod-uid.json, if uid is "uid".
func sample(uid types.UID) *lifecycle.Record {
	at := time.Date(2030, 1, 2, 3, 4, 5, 6, time.UTC)
	resources := &v1.ResourceRequirements{Limits: v1.ResourceList{v1.ResourceCPU: resource.MustParse("500m")}}
	problem := lifecycle.Problem{Reason: "Reason", Message: "a <message> & more\n"}
	return &lifecycle.Record{
		Identity: lifecycle.Identity{UID: uid, Namespace: "ns", Name: "web", Origin: podspec.SourceAPI, Backend: "host"},
		Progress: lifecycle.Progress{
			Admitted: true, StartTime: at, AdmittedAt: 1, SandboxAttempts: 2, Resizing: true, Resources: resources, Ended: true, Gone: true,
			Ending: lifecycle.Ending{Cause: lifecycle.CauseActiveDeadline, Deadline: 3, Phase: v1.PodFailed, Problem: problem},
		},
		Boot: "boot", IPs: []string{"10.0.0.1"}, HostIPs: []string{"192.0.2.1"},
		Pod: &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{UID: uid, Namespace: "ns", Name: "web"},
			Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "app", Image: "busybox"}}},
		},
		Transitions: []lifecycle.ConditionTransition{{Type: v1.PodReady, Status: v1.ConditionTrue, Time: at}},
		Containers: []lifecycle.ContainerRecord{{
			Name: "app",
			Delays: lifecycle.Delays{
				CrashBackOff: lifecycle.BackOff{Failures: 4, Delay: 5, Until: 6}, CountedAttempts: 7, PullBackOff: lifecycle.BackOff{Failures: 8, Delay: 9, Until: 10},
				ImageFailure: problem, StartFailure: problem,
			},
			Runs: []lifecycle.Run{{
				Attempt: 11, Sandbox: 1, Stage: lifecycle.StageEnded, ID: "containerd://a", Hash: "8e45cbd0", Image: "busybox", ImageID: "sha256:b",
				User: &v1.ContainerUser{Linux: &v1.LinuxContainerUser{UID: 12}}, Resources: resources, PodResources: resources,
				StartedAt: at, RunningSince: 13,
				PostStartDone: true, StartupPassed: true, Ready: true, BeforeRestartAll: true,
				Stop:    lifecycle.StopRequest{Cause: lifecycle.CauseLiveness, Detail: "refused", Began: 14, Deadline: 15, PreStopDone: true, Signalled: 16},
				Outcome: lifecycle.Outcome{Basis: lifecycle.Observed, Code: 137, Reason: "Error", Message: "bye", FinishedAt: at},
			}},
		}},
	}
}

// fullSample returns the record in testdata/v1/pod-full.json. It has the fields that sample lacks.
func fullSample() *lifecycle.Record {
	r := sample("full")
	c := &r.Containers[0]
	c.DeliberateRestarts, c.ResourcesChanged = 17, true
	run := &c.Runs[0]
	run.ResourcesUncertain, run.Outcome.MessageUnread, run.Outcome.Interrupted = true, true, true
	return r
}

// grantSample returns the record in testdata/v1/pod-grant.json.
func grantSample() *lifecycle.Record {
	r := sample("grant")
	r.Claims = &lifecycle.Claims{{UID: "claim-uid", Name: "gpu", Drivers: []string{"gpu.example.com"}}}
	r.Grant = &placement.Grant{Containers: []placement.Assignment{{
		Container: "app", CPUs: "2-3,6",
		Memory: []placement.Block{{Resource: v1.ResourceMemory, Bytes: 1 << 30, Nodes: []int{0, 1}}},
		Devices: []placement.Devices{{
			Resource: "example.com/nic", List: []placement.Device{{ID: "nic-0", Nodes: []int{1}}},
			Allocation: &placement.Allocation{Answer: []byte("answer"), NoPreStart: true},
		}},
	}}}
	return r
}

// healthSample returns the record in testdata/v1/pod-health.json.
func healthSample() *lifecycle.Record {
	r := sample("health")
	r.Withdrawn = grantSample().Grant
	r.Health = &lifecycle.DeviceHealth{"app": {{Name: "example.com/nic", Resources: []v1.ResourceHealth{{ResourceID: "nic-0", Health: v1.ResourceHealthStatusHealthy}}}}}
	return r
}

func open(t *testing.T, path string) *record.Dir {
	t.Helper()
	dir, err := record.OpenDir(path)
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func save(t *testing.T, store record.Store, r *lifecycle.Record) {
	t.Helper()
	if err := store.Save(r); err != nil {
		t.Fatal(err)
	}
}

// The files in testdata are never rewritten, because users have such files on disk. A new field
// gets a new file.
func TestFormat1StillOpens(t *testing.T) {
	records, lost := record.Read("testdata/v1")
	if diff := cmp.Diff([]*lifecycle.Record{fullSample(), grantSample(), healthSample(), sample("uid")}, records); diff != "" || lost != nil {
		t.Errorf("lost %v, and (-want +got):\n%s", lost, diff)
	}
}

// A field that no stored file has could lose or change its JSON name, and no test would fail.
func TestEveryFieldIsInAStoredFile(t *testing.T) {
	records, lost := record.Read("testdata/v1")
	if len(records) == 0 || lost != nil {
		t.Fatalf("%d records, lost %v", len(records), lost)
	}
	set := map[string]bool{}
	for _, r := range records {
		noteSetFields(set, "Record", reflect.ValueOf(*r))
	}
	for _, path := range slices.Sorted(maps.Keys(set)) {
		if !set[path] {
			t.Errorf("no file in testdata/v1 sets %s: add one that does, made with record.Encode", path)
		}
	}
}

// noteSetFields notes for each field of v whether it is set. It goes into lists and keelet's own structs.
func noteSetFields(set map[string]bool, path string, v reflect.Value) {
	set[path] = set[path] || !v.IsZero()
	v = reflect.Indirect(v)
	if v.Kind() == reflect.Slice {
		for _, element := range v.Seq2() {
			noteSetFields(set, path+"[]", element)
		}
	}
	if v.Kind() == reflect.Struct && strings.HasPrefix(v.Type().PkgPath(), "github.com/keelet/") {
		for field, value := range v.Fields() {
			noteSetFields(set, path+"."+field.Name, value)
		}
	}
}

func TestStoresKeepTheNewestRecord(t *testing.T) {
	for name, store := range map[string]record.Store{"dir": open(t, t.TempDir()), "memory": record.NewMemory()} {
		newest := sample("b")
		newest.SandboxAttempts++
		for _, r := range []*lifecycle.Record{sample("b"), sample("c"), sample("a"), newest} {
			save(t, store, r)
		}
		if err := errors.Join(store.Erase("c"), store.Erase("c")); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		records, lost := store.Load()
		if diff := cmp.Diff([]*lifecycle.Record{sample("a"), newest}, records); diff != "" || lost != nil {
			t.Errorf("%s: lost %v, and (-want +got):\n%s", name, lost, diff)
		}
	}
}

func TestFilesArePrivateAndStayInTheDirectory(t *testing.T) {
	parent := t.TempDir()
	path := filepath.Join(parent, "records")
	save(t, open(t, path), sample("/../../escaped"))
	outside, _ := os.ReadDir(parent)
	inside, _ := os.ReadDir(path)
	if len(outside) != 1 || len(inside) != 1 {
		t.Fatalf("files: %v beside the directory, %v in it", outside, inside)
	}
	if info, err := inside[0].Info(); err != nil || info.Mode() != 0o600 {
		t.Errorf("mode %v, error %v", info.Mode(), err)
	}
}

func TestDamageLosesOnlyThatRecord(t *testing.T) {
	whole, err := record.Encode(sample("bad"))
	if err != nil {
		t.Fatal(err)
	}
	other, _ := record.Encode(sample("other"))
	for name, data := range map[string][]byte{
		"empty":        nil,
		"cut":          whole[:len(whole)/2],
		"edited":       bytes.Replace(whole, []byte(`"stage":4`), []byte(`"stage":1`), 1),
		"no version":   []byte("{}"),
		"another pod":  other,
		"newer format": bytes.Replace(whole, []byte(`"version":1`), []byte(`"version":99`), 1),
	} {
		t.Run(name, func(t *testing.T) {
			path := t.TempDir()
			file, half := filepath.Join(path, "pod-bad.json"), filepath.Join(path, ".pod-good.json123")
			if err := errors.Join(os.WriteFile(file, data, 0o600), os.WriteFile(half, nil, 0o600)); err != nil {
				t.Fatal(err)
			}
			dir := open(t, path)
			save(t, dir, sample("good"))
			records, lost := dir.Load()
			if len(records) != 1 || records[0].UID != "good" || len(lost) != 1 {
				t.Fatalf("%d records, lost %v", len(records), lost)
			}
			left, _ := os.ReadDir(path)
			if newer := errors.Is(lost[0], record.ErrNewer); newer != (name == "newer format") || (len(left) == 2) != newer {
				t.Errorf("error %v, and files %v", lost[0], left)
			}
		})
	}
}
