package hollow

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// FuzzScript holds that a script is refused for good with its annotation's name, or has only times
// that do not run backwards and codes that a process can have.
func FuzzScript(f *testing.F) {
	keys := []string{RunFor, ExitCode, StopAfter, StopCode, StartupProbe, LivenessProbe, ReadinessProbe, PostStart, PreStop, Pull}
	for i, seed := range []string{"1.5s", "255", "never", "-1", "fail 5s pass 1m fail", "pass never fail 2562047h pass", "pass 1s", "fail", "1h", "x"} {
		f.Add(uint8(i), seed)
	}
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		key := keys[int(which)%len(keys)]
		pod := &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Name: "c"}}}}
		pod.Annotations = map[string]string{key: text}
		if err := new(Backend).Admit(pod); err != nil {
			if backend.ClassOf(err) != backend.ErrPermanent || !strings.Contains(err.Error(), key) {
				t.Errorf("the refusal is %v, of class %q", err, backend.ClassOf(err))
			}
			return
		}
		s, err := readScript(pod, &pod.Spec.Containers[0])
		pull, pullErr := readPull(pod)
		if err != nil || pullErr != nil || min(s.runFor, s.stopAfter, s.postStart.takes, s.preStop.takes, pull.takes) < 0 || uint32(s.exitCode|s.stopCode) > 255 {
			t.Fatalf("an admitted script is %+v, %+v: %v, %v", s, pull, err, pullErr)
		}
		for _, steps := range []probeScript{s.startup, s.liveness, s.readiness} {
			for i, step := range steps {
				if i == 0 && step.from != 0 || i > 0 && step.from < steps[i-1].from {
					t.Errorf("a probe's steps are %+v", steps)
				}
			}
		}
	})
}
