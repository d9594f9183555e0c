package podenv_test

import (
	"testing"

	"github.com/keelet/keelet/backend"
)

func TestFeaturesThatAGateHasTurnedOff(t *testing.T) {
	inWorld(t, func(w *world) {
		w.config.NoEnvFiles, w.runtime.envFile = true, "K='value'"
		const spec = "volumes: [{name: v, emptyDir: {}}], containers: [{name: c, env: [{name: A, valueFrom: {fileKeyRef: {volumeName: v, path: f, key: K}}}]}]"
		equal(w, w.variables(spec), map[string]string{"A": ""})
	})
	inWorld(t, func(w *world) {
		w.config.NoTrustBundles = true
		pod := w.pod(mounting("projected: {sources: [{clusterTrustBundle: {name: b, optional: true, path: x}}]}"))
		w.fails(w.open(pod).Mount(w.Context()), backend.ErrUnsupported, "ClusterTrustBundleProjection is off")
	})
}
