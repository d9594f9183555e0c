package podenv_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
)

var appKey = backend.ContainerKey{Name: "app"}

const usesSecret = "containers: [{name: app, envFrom: [{secretRef: {name: s}}]}]"

func randomText(seed uint64, size int) string {
	source, text := rand.New(rand.NewPCG(seed, 0)), make([]byte, size)
	for i := range text {
		text[i] = 'a' + byte(source.IntN(26))
	}
	return string(text)
}

func TestRedactorHidesEachFormOfAValue(t *testing.T) {
	long := randomText(1, 1000)
	var r podenv.Redactor
	r.Add(slices.Values([][]byte{[]byte(`fir"s<t`), []byte("abc"), []byte("p\xe4ss"), []byte("line one\r\n  line two\n"), []byte(long)}))
	for text, want := range map[string]string{
		`refused fir"s<t, "fir\"s<t" and "fir\"s\u003ct", not abc`: `refused [secret], "[secret]" and "[secret]", not abc`,
		"p\xe4ss p?ss p\uFFFDss p\\xe4ss pass":                     "[secret] [secret] [secret] [secret] pass",
		"line two; line one":                                       "[secret]; [secret]",
		"<" + long + ">":                                           "<[secret]>",
		"cut: " + long[:640]:                                       "cut: [secret]",
		"Bearer eyJhbGciOi.eyJzdWIi.c2ln-_x, eyJust":               "Bearer [secret], eyJust",
	} {
		if got := r.Replace(text); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestEverySecretAndEveryVersionIsHidden(t *testing.T) {
	inWorld(t, func(w *world) {
		var sources, printed []string
		for i := range 700 {
			printed = append(printed, fmt.Sprintf("value-%03d", i))
			w.api.put(podenv.Secret, fmt.Sprint("s", i), fmt.Sprint("K", i), printed[i])
			sources = append(sources, fmt.Sprintf("{secretRef: {name: s%d}}", i))
		}
		p := w.open(w.pod("volumes: [{name: v, secret: {secretName: s0}}], containers: [{name: app, volumeMounts: [{name: v}], envFrom: [" + strings.Join(sources, ",") + "]}]"))
		_, err := p.Container(w.Context(), podenv.ContainerRequest{Name: "app"})
		w.ok(err)
		for i := range 200 {
			printed = append(printed, fmt.Sprintf("version-%03d", i))
			w.api.put(podenv.Secret, "s0", "K0", printed[len(printed)-1])
		}
		equal(w, p.RedactOutput(w.Context(), appKey, strings.Join(printed, " ")), "[secret]"+strings.Repeat(" [secret]", len(printed)-1))
		cut := strings.Repeat("version-000 ", 1000) + "version-0"
		equal(w, p.RedactOutput(w.Context(), appKey, cut), strings.Repeat("[secret] ", 999)+"[secret]")
	})
}

func TestOutputIsWithheldOnceThereIsTooMuchToRemember(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.open(w.pod(usesSecret))
		describe := func(value string) {
			w.api.put(podenv.Secret, "s", "K", value)
			_, err := p.Container(w.Context(), podenv.ContainerRequest{Name: "app"})
			w.ok(err)
		}
		describe("the first")
		same := randomText(0, 1<<20)
		for range 70 {
			describe(same)
		}
		equal(w, p.RedactOutput(w.Context(), appKey, "saw the first"), "saw [secret]")
		for i := range uint64(17) {
			describe(randomText(i+1, 1<<20))
		}
		if got := p.RedactOutput(w.Context(), appKey, "saw the first"); !strings.HasPrefix(got, "[withheld") {
			t.Errorf("got %q", got)
		}
	})
}

type recaller struct {
	*runtime
	given backend.Given
	err   error
}

func (r *recaller) Recall(context.Context, *v1.Pod, backend.ContainerKey) (backend.Given, error) {
	return r.given, r.err
}

func TestValuesFromBeforeARestartAreHidden(t *testing.T) {
	inWorld(t, func(w *world) {
		w.api.put(podenv.Secret, "s", "NOW", "current")
		w.api.put(podenv.ConfigMap, "cm", "MODE", "debug")
		b := &recaller{runtime: w.runtime, err: backend.ErrRetry, given: backend.Given{
			Env: []backend.EnvVar{
				{Name: "DROPPED", Value: "dropped"}, {Name: "KEY", Value: "rotated"}, {Name: "PLAIN", Value: "plain"}, {Name: "MODE", Value: "debug"},
			},
			Files: map[int][]backend.File{0: {{Path: "ns", Data: []byte("namespace")}, {Path: "k", Data: []byte("filed")}}, 1: {{Path: ".", Data: []byte("copied")}}},
		}}
		p := podenv.New(w.config).Open(w.pod(`volumes: [{name: v, projected: {sources: [{secret: {name: gone}}, {downwardAPI: {items: [{path: ns}]}}]}}],
			containers: [{name: app, envFrom: [{secretRef: {name: s}}, {configMapRef: {name: cm}}], volumeMounts: [{name: v}, {name: v, subPath: k}],
			env: [{name: PLAIN, value: plain}, {name: KEY, valueFrom: {secretKeyRef: {name: gone, key: k}}}]}]`), w.origin, b, podenv.Listener{})
		defer p.Close()
		const output = "current dropped rotated filed copied plain debug namespace"
		if got := p.RedactOutput(w.Context(), appKey, output); !strings.HasPrefix(got, "[withheld") {
			t.Errorf("while the runtime is down: %q", got)
		}
		b.err = nil
		equal(w, p.RedactOutput(w.Context(), appKey, output), strings.Repeat("[secret] ", 5)+"plain debug namespace")
	})
}

func TestWithoutARecallerTheCurrentValuesAreHidden(t *testing.T) {
	inWorld(t, func(w *world) {
		w.api.put(podenv.Secret, "s", "K", "hunter2")
		w.api.change(func() { w.api.down = true })
		p := w.open(w.pod(usesSecret))
		if got := p.RedactOutput(w.Context(), appKey, "saw hunter2"); !strings.HasPrefix(got, "[withheld") {
			t.Errorf("while the API server is down: %q", got)
		}
		equal(w, w.open(w.pod("containers: [{name: app}]")).RedactOutput(w.Context(), appKey, "no Secrets"), "no Secrets")
		w.api.change(func() { w.api.down = false })
		equal(w, p.RedactOutput(w.Context(), appKey, "saw hunter2"), "saw [secret]")
	})
}

// The two sizes should take about as long.
func BenchmarkRedactor(b *testing.B) {
	for _, size := range []int{100, 1 << 20} {
		var r podenv.Redactor
		r.Add(slices.Values([][]byte{[]byte(randomText(1, size))}))
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				r.Replace("Get http://10.0.0.9:8080/healthz: dial tcp 10.0.0.9:8080: connect: connection refused")
			}
		})
	}
}
