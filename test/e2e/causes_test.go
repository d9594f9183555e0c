package e2e

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

func TestLogSaysOnceWhyContainersDieOrWaitAndEventsHoldNoHookOutput(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	// The commands do not spell what they print.
	const leak = "echo hunter$((1+1)); exit 1"
	sick, hooked, absent := polite("sick"), polite("hooked"), polite("absent")
	sick.LivenessProbe = execProbe(leak)
	hooked.Lifecycle = &v1.Lifecycle{PostStart: execHook("until grep -q hooked /journal/*; do sleep 0.1; done; " + leak), PreStop: execHook(leak)}
	absent.Image = n.registry().Host + "/absent:1"
	settings := v1.VolumeSource{ConfigMap: &v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: "settings"}}}
	blocked := mount(n.server("waiting", polite("app")), "settings", settings)
	// The token may be refused at first, which would be a second cause.
	blocked.Spec.AutomountServiceAccountToken = new(false)
	n.create(n.server("dying", exits("crash", 7), sick, absent), n.server("hooks", hooked), blocked)
	n.await("dying", waiting("crash", "CrashLoopBackOff"), waiting("sick", "CrashLoopBackOff"), waiting("absent", "ImagePullBackOff"))
	n.await("hooks", waiting("hooked", "CrashLoopBackOff"))
	n.awaitEvent("hooks", "FailedPreStopHook", "PreStopHook failed")
	n.awaitEvent("waiting", "FailedMount", "settings")

	log := n.Agent.Output()
	for _, cause := range []string{"crash ended with code 7", "Liveness probe failed", "PostStartHook failed", "Failed to pull image", `configmap \"settings\" not found`} {
		if count := strings.Count(log, cause); count != 1 {
			t.Errorf("the log has %q %d times, want once", cause, count)
		}
	}
	events, err := cluster.Client.CoreV1().Events(n.Name).List(n.ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=hooks"})
	n.must(err)
	for what, text := range map[string]string{"the log": log, "an event": events.String(), "a status": n.story("hooks")} {
		if strings.Contains(text, "hunter2") {
			t.Errorf("%s has a container's output:\n%s", what, text)
		}
	}
}
