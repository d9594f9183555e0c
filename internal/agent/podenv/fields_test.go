package podenv_test

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

func TestAPodOfTheAPIServerSeesItsSource(t *testing.T) {
	for origin, want := range map[podspec.Source]string{
		podspec.SourceAPI: "kubernetes.io/config.seen=\"2020-01-02T03:04:05Z\"\nkubernetes.io/config.source=\"api\"",
		podspec.SourceRun: "kubernetes.io/config.source=\"forged\"",
	} {
		inWorld(t, func(w *world) {
			w.origin = origin
			pod := w.pod(mounting("downwardAPI: {items: [{path: all, fieldRef: {fieldPath: metadata.annotations}}]}"))
			pod.Annotations = map[string]string{podspec.SourceAnnotation: "forged"}
			pod.CreationTimestamp = metav1.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)
			w.ok(w.open(pod).Mount(w.Context()))
			equal(w, string(w.runtime.volumes["v"].Files[0].Data), want)
			equal(w, len(pod.Annotations), 1)
		})
	}
}
