package workloads_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/testing/jsonedit"
)

const fuzzedTemplate = `"template": {"metadata": {"labels": {"app": "a"}}, "spec": {"restartPolicy": "%s", "terminationGracePeriodSeconds": 5,
	"containers": [{"name": "c", "image": "i", "ports": [{"name": "http", "containerPort": 80}], "resources": {"limits": {"cpu": "1"}}}]}}`

// fuzzedManifests has one object of each kind that the controller runs.
var fuzzedManifests = func() []string {
	server, task := fmt.Sprintf(fuzzedTemplate, "Always"), fmt.Sprintf(fuzzedTemplate, "Never")
	server += `, "selector": {"matchLabels": {"app": "a"}}, "minReadySeconds": 1`
	object := func(version, kind, spec string) string {
		return fmt.Sprintf(`{"apiVersion": %q, "kind": %q, "metadata": {"name": %q}, "spec": {%s}}`, version, kind, strings.ToLower(kind), spec)
	}
	return []string{
		object("apps/v1", "Deployment", server+`, "replicas": 2, "progressDeadlineSeconds": 9, "strategy": {"rollingUpdate": {"maxSurge": "50%", "maxUnavailable": 1}}`),
		object("apps/v1", "StatefulSet", server+`, "replicas": 2, "serviceName": "service", "ordinals": {"start": 1}, "updateStrategy": {"rollingUpdate": {"partition": 1}}`),
		object("apps/v1", "DaemonSet", server),
		object("batch/v1", "Job", task+`, "completionMode": "Indexed", "completions": 3, "parallelism": 2, "backoffLimitPerIndex": 1, "maxFailedIndexes": 2, "activeDeadlineSeconds": 900,
			"successPolicy": {"rules": [{"succeededIndexes": "0-2", "succeededCount": 3}]}, "podFailurePolicy": {"rules": [{"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [2]}}]}`),
		object("batch/v1", "CronJob", `"schedule": "* * * * *", "timeZone": "UTC", "startingDeadlineSeconds": 90, "successfulJobsHistoryLimit": 1, "jobTemplate": {"spec": {`+task+`}}`),
		object("v1", "Service", `"selector": {"app": "a"}, "type": "NodePort", "ports": [{"port": 80, "targetPort": "http", "nodePort": 30080}]`),
	}
}()

func listOf(objects ...string) []byte {
	return []byte(`{"apiVersion": "v1", "kind": "List", "items": [` + strings.Join(objects, ",") + `]}`)
}

// fuzzedRun is a controller whose pods do at once what is asked of them.
type fuzzedRun struct {
	*workloads.Controller
	now time.Time
}

func startFuzzedRun(manifests []byte, earlier workloads.Earlier) *fuzzedRun {
	objects, _ := manifest.Read("f", manifests, manifest.Options{})
	// The loader passes on one object of each key.
	seen := map[manifest.Key]bool{}
	objects = slices.DeleteFunc(objects, func(o *manifest.Object) bool {
		defer func() { seen[o.Key] = true }()
		return seen[o.Key]
	})
	r := &fuzzedRun{now: time.Date(2030, 3, 30, 12, 0, 0, 0, time.UTC)}
	r.Controller = workloads.NewController(r.now, workloads.Config{Seed: fmt.Sprint(earlier.Record == nil)}, earlier)
	r.Apply(stamp(workloads.New(objects, workloads.Machine{OS: "linux", Arch: "amd64", HasDataPlane: true})), func(string) bool { return false })
	return r
}

func (r *fuzzedRun) step(t testing.TB) workloads.Output {
	out, uids := r.Step(r.now), map[types.UID]bool{}
	for i, pod := range out.Pods {
		if pod.UID == "" || uids[pod.UID] {
			t.Fatalf("pod %s has the UID %q, which is empty or repeated", pod.Name, pod.UID)
		}
		uids[pod.UID] = true
		status := &v1.PodStatus{Phase: v1.PodRunning, StartTime: &metav1.Time{Time: r.now}, PodIP: "10.0.0.1", Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}}
		if pod.DeletionTimestamp != nil || pod.Spec.RestartPolicy != v1.RestartPolicyAlways {
			status.Phase = []v1.PodPhase{v1.PodSucceeded, v1.PodFailed}[i%2]
		}
		r.Observe(pod.UID, status)
	}
	r.now = r.now.Add(40 * time.Second)
	return out
}

// runAndStop requires that the run can be saved, and that it ends when it is stopped.
func (r *fuzzedRun) runAndStop(t *testing.T) {
	for range 3 {
		r.step(t)
	}
	var record workloads.Record
	if saved, err := json.Marshal(r.Record()); err == nil && (json.Unmarshal(saved, &record) != nil || record.Validate() != nil) {
		t.Errorf("its own record cannot be read: %s", saved)
	}
	r.Stop()
	for range 5 {
		if r.step(t).Finished {
			return
		}
	}
	t.Error("the run does not end")
}

// FuzzManifests holds that whatever the reader accepts can be run and stopped.
func FuzzManifests(f *testing.F) {
	for _, object := range fuzzedManifests {
		manifests := listOf(object)
		if objects, problems := manifest.Read("f", manifests, manifest.Options{}); len(objects) != 1 {
			f.Fatalf("a sample is refused: %v", problems)
		}
		f.Add(manifests, []byte{})
	}
	f.Add(listOf(fuzzedManifests[0], fuzzedManifests[5]), []byte{0, 30, 11, 0})
	f.Fuzz(func(t *testing.T, manifests, edits []byte) {
		startFuzzedRun(jsonedit.Apply(manifests, edits), workloads.Earlier{}).runAndStop(t)
	})
}

// FuzzRecord holds the same for any record that is accepted.
func FuzzRecord(f *testing.F) {
	for i, object := range fuzzedManifests {
		r := startFuzzedRun(listOf(object), workloads.Earlier{})
		for range 3 {
			r.step(f)
		}
		saved, err := json.Marshal(r.Record())
		if err != nil {
			f.Fatal(err)
		}
		f.Add(uint8(i), saved, []byte{})
	}
	for _, damaged := range []string{
		`null`, `{"jobs": [null]}`, `{"jobs": [{"spec": {}}]}`, `{"pods": [null]}`, `{"pods": [{}]}`, `{"pods": [{"pod": {"metadata": {"uid": "u"}}}]}`,
		`{"pods": [{"pod": {"spec": {"terminationGracePeriodSeconds": 1}}}]}`,
	} {
		f.Add(uint8(0), []byte(`{"workloads": [`+damaged+`]}`), []byte{})
	}
	f.Fuzz(func(t *testing.T, which uint8, saved, edits []byte) {
		var record workloads.Record
		if json.Unmarshal(jsonedit.Apply(saved, edits), &record) == nil && record.Validate() == nil {
			startFuzzedRun(listOf(fuzzedManifests[int(which)%len(fuzzedManifests)]), workloads.Earlier{Record: &record}).runAndStop(t)
		}
	})
}
