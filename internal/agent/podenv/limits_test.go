package podenv_test

import (
	"fmt"
	goruntime "runtime"
	"strings"
	"testing"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
)

// repeated joins count items, in which # stands for the item's number and @ for the one before.
func repeated(count int, item string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = strings.NewReplacer("#", fmt.Sprint(i+1), "@", fmt.Sprint(i)).Replace(item)
	}
	return strings.Join(items, ", ")
}

func allocated(work func()) uint64 {
	var before, after goruntime.MemStats
	goruntime.ReadMemStats(&before)
	work()
	goruntime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestNoSpecMakesTheAgentBuildWithoutBound(t *testing.T) {
	const (
		big            = "{name: BIG, valueFrom: {configMapKeyRef: {name: big, key: k}}}"
		mounted        = ", containers: [{name: app, volumeMounts: [{name: v}]}]"
		env, files     = "limit of 8 MiB for a container's variables", "limit of 128 MiB for the files"
		app, withEmpty = "containers: [{name: app, ", "volumes: [{name: v, emptyDir: {}}], "
	)
	manyBig := strings.Repeat("$(BIG)", 1000)
	for name, c := range map[string]struct{ spec, limit string }{
		"doubling":    {app + "env: [{name: V0, value: 0123456789}, " + repeated(60, "{name: V#, value: '$(V@)$(V@)'}") + "]}]", env},
		"one value":   {app + "env: [" + big + ", {name: A, value: '" + manyBig + "'}]}]", env},
		"overwriting": {app + "env: [" + big + ", " + repeated(1000, "{name: A, value: 'x$(BIG)'}") + "]}]", env},
		"command":     {app + "env: [" + big + "], command: ['" + manyBig + "']}]", env},
		"args":        {app + "env: [" + big + "], args: [" + repeated(1000, "'#$(BIG)'") + "]}]", env},
		"keys":        {app + "env: [" + repeated(1000, "{name: V#, valueFrom: {secretKeyRef: {name: big, key: k}}}") + "]}]", env},
		"envFrom":     {app + "envFrom: [" + repeated(1000, "{prefix: P#, secretRef: {name: big}}") + "]}]", env},
		"env file":    {withEmpty + app + "env: [" + repeated(1000, "{name: V#, valueFrom: {fileKeyRef: {volumeName: v, path: f, key: K}}}") + "]}]", env},
		"subPathExpr": {withEmpty + app + "env: [" + big + "], volumeMounts: [{name: v, subPathExpr: '" + manyBig + "'}]}]", env},
		"long path":   {withEmpty + app + "env: [" + big + "], volumeMounts: [{name: v, subPathExpr: '$(BIG)'}]}]", "limit of 4096 bytes"},
		"items":       {"volumes: [{name: v, configMap: {name: big, items: [" + repeated(1000, "{key: k, path: f#}") + "]}}]" + mounted, files},
		"sources":     {"volumes: [{name: v, projected: {sources: [" + repeated(1000, "{configMap: {name: big, items: [{key: k, path: f#}]}}") + "]}}]" + mounted, files},
		"fields":      {"volumes: [{name: v, downwardAPI: {items: [" + repeated(1000, "{path: f#, fieldRef: {fieldPath: metadata.annotations}}") + "]}}]" + mounted, files},
		"directories": {"volumes: [{name: v, downwardAPI: {items: [" + repeated(50, "{path: d#"+strings.Repeat("/d", 1000)+"}") + "]}}]" + mounted, files},
		"sub-paths":   {"volumes: [{name: v, secret: {secretName: big}}], " + app + "volumeMounts: [" + repeated(1000, "{name: v, subPath: k}") + "]}]", files},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				value := strings.Repeat("x", 1<<20)
				w.api.put(podenv.ConfigMap, "big", "k", value)
				w.api.put(podenv.Secret, "big", "k", value)
				w.runtime.envFile = "K='" + value + "'"
				pod := w.pod(c.spec)
				pod.Annotations = map[string]string{"a": value[:250<<10]}
				p := w.open(pod)
				var err error
				bytes := allocated(func() { _, err = p.Container(w.Context(), podenv.ContainerRequest{Name: "app"}) })
				w.fails(err, backend.ErrRetry, c.limit)
				if bytes > 40<<20 {
					t.Errorf("it took %d MiB to find that out", bytes>>20)
				}
			})
		})
	}
}

func TestAPodsContainersAndVolumesShareItsLimits(t *testing.T) {
	inWorld(t, func(w *world) {
		value := strings.Repeat("x", 1_000_000)
		w.api.put(podenv.ConfigMap, "big", "k", value)
		pod := w.pod("containers: [" + repeated(70, "{name: c#, envFrom: [{configMapRef: {name: big}}]}") + "]")
		p := w.open(pod)
		describe := func(i int) error {
			_, err := p.Container(w.Context(), podenv.ContainerRequest{Name: fmt.Sprint("c", i)})
			return err
		}
		for i := range 67 {
			w.ok(describe(i + 1))
		}
		w.fails(describe(68), backend.ErrRetry, "limit of 64 MiB")
		w.ok(describe(1)) // A restart takes the place of the last run.
		_, err := w.open(pod).Resolved(w.Context(), nil)
		w.fails(err, backend.ErrRetry, "limit of 64 MiB")

		items := "configMap: {name: big, items: [" + repeated(50, "{key: k, path: f#}") + "]}"
		mounting := func(count int) *podenv.Pod {
			return w.open(w.pod("volumes: [" + repeated(count, "{name: v#, "+items+"}") + "], containers: [{volumeMounts: [" + repeated(count, "{name: v#}") + "]}]"))
		}
		tooMany := mounting(3)
		w.fails(tooMany.Mount(w.Context()), backend.ErrRetry, "limit of 128 MiB")
		tooMany.Close()
		w.ok(mounting(2).Mount(w.Context()))
		w.api.put(podenv.ConfigMap, "big", "k", "y"+value) // So do the files of an update.
		equal(w, w.runtime.volumes["v2"].Files[0].Data[0], 'y')
	})
}

func TestAKeyIsFoundEarlyInALargeEnvFile(t *testing.T) {
	inWorld(t, func(w *world) {
		w.runtime.envFile = "EARLY='1'\n" + strings.Repeat("OTHER='0123456789'\n", 300_000) + "LATE='2'\n"
		spec := func(key string) string {
			return "volumes: [{name: v, emptyDir: {}}], containers: [{name: app, env: [{name: A, valueFrom: {fileKeyRef: {volumeName: v, path: f, key: " + key + "}}}]}]"
		}
		described, err := w.open(w.pod(spec("EARLY"))).Container(w.Context(), podenv.ContainerRequest{Name: "app"})
		w.ok(err)
		equal(w, described.Env, []backend.EnvVar{{Name: "A", Value: "1"}})
		_, err = w.open(w.pod(spec("LATE"))).Container(w.Context(), podenv.ContainerRequest{Name: "app"})
		w.fails(err, backend.ErrRetry, "first 4 MiB")
	})
}

func TestAPodCannotMakeTheAgentWatchWithoutBound(t *testing.T) {
	inWorld(t, func(w *world) {
		absent := w.open(w.pod("containers: [{name: app, envFrom: [" + repeated(3000, "{configMapRef: {name: c#, optional: true}}") + "]}]"))
		w.ok(absent.Mount(w.Context()))
		_, err := absent.Container(w.Context(), podenv.ContainerRequest{Name: "app"})
		w.fails(err, backend.ErrRetry, "limit of 1024 ConfigMaps and Secrets")
		equal(w, len(w.api.watchers), 1024)
		absent.Close()

		padding := strings.Repeat("x", 1<<20)
		for i := range 500 {
			w.api.put(podenv.ConfigMap, fmt.Sprint("c", i+1), "k", "v", "padding", padding)
		}
		large := w.open(w.pod("volumes: [" + repeated(500, "{name: v#, configMap: {name: c#, items: [{key: k, path: f}]}}") +
			"], containers: [{volumeMounts: [" + repeated(500, "{name: v#}") + "]}]"))
		w.fails(large.Mount(w.Context()), backend.ErrRetry, "limit of 128 MiB for the ConfigMaps and Secrets")
		large.Close()
		if w.runtime.sets < 128 || w.runtime.sets > 192 {
			t.Errorf("%d objects of 1 MiB were read", w.runtime.sets)
		}
	})
}
