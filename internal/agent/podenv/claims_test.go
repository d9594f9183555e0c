package podenv_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
)

func TestAPodIsInTheGroupOfItsPersistentVolume(t *testing.T) {
	for annotation, want := range map[string][]int64{"777": {5, 777}, "5": {5}, "": {5}, "staff": {5}, "-1": {5}, "4294967296": {5}} {
		inWorld(t, func(w *world) {
			w.api.claim = decode[v1.PersistentVolumeClaim](w, "{metadata: {name: c, uid: c1}, status: {phase: Bound}}")
			w.api.volume = decode[v1.PersistentVolume](w, "{metadata: {name: pv}, spec: {claimRef: {uid: c1}, local: {path: /d}}}")
			w.api.volume.Annotations = map[string]string{"pv.beta.kubernetes.io/gid": annotation}
			pod := w.pod(`securityContext: {supplementalGroups: [5]}, volumes: [{name: v, persistentVolumeClaim: {claimName: c}}],
				containers: [{name: app, volumeMounts: [{name: v}]}, {name: other}]`)
			p := w.open(pod)
			sandbox, err := p.Sandbox(w.Context(), 0)
			w.ok(err)
			equal(w, sandbox.Pod.Spec.SecurityContext.SupplementalGroups, want)
			for _, name := range []string{"app", "other"} {
				spec, err := p.Container(w.Context(), podenv.ContainerRequest{Name: name})
				w.ok(err)
				equal(w, spec.Sandbox.Pod.Spec.SecurityContext.SupplementalGroups, want)
				equal(w, spec.External["v"].Name == "pv", name == "app")
			}
			equal(w, pod.Spec.SecurityContext.SupplementalGroups, []int64{5})
		})
	}
}

func TestAClaimIsUsedOnlyInItsMode(t *testing.T) {
	for mode, uses := range map[string][2]string{"Block": {"volumeDevices", "volumeMounts"}, "Filesystem": {"volumeMounts", "volumeDevices"}} {
		inWorld(t, func(w *world) {
			w.api.claim = decode[v1.PersistentVolumeClaim](w, "{metadata: {name: c, uid: c1}, status: {phase: Bound}}")
			w.api.volume = decode[v1.PersistentVolume](w, "{spec: {claimRef: {uid: c1}, local: {path: /d}, volumeMode: "+mode+"}}")
			mount := func(use string) error {
				return w.open(w.pod("volumes: [{name: v, persistentVolumeClaim: {claimName: c}}], containers: [{" + use + ": [{name: v}]}]")).Mount(w.Context())
			}
			w.ok(mount(uses[0]))
			w.fails(mount(uses[1]), backend.ErrPermanent, "has volumeMode "+mode+", but is specified in "+uses[1])
		})
	}
}

func TestALocalVolumeThatIsClaimedReadOnlyIsUnwritable(t *testing.T) {
	for readOnly, want := range map[string]bool{"true": true, "false": false} {
		inWorld(t, func(w *world) {
			w.api.claim = decode[v1.PersistentVolumeClaim](w, "{metadata: {name: c, uid: c1}, status: {phase: Bound}}")
			w.api.volume = decode[v1.PersistentVolume](w, "{metadata: {name: pv}, spec: {claimRef: {uid: c1}, local: {path: /d}}}")
			spec, err := w.open(w.pod("volumes: [{name: v, persistentVolumeClaim: {claimName: c, readOnly: "+readOnly+`}}],
				containers: [{name: app, volumeMounts: [{name: v, readOnly: true}]}]`)).Container(w.Context(), podenv.ContainerRequest{Name: "app"})
			w.ok(err)
			equal(w, spec.External["v"].Unwritable, want)
		})
	}
}

func TestOnlyABackendThatMountsClaimsIsGivenOneOfAnyKind(t *testing.T) {
	inWorld(t, func(w *world) {
		w.api.claim = decode[v1.PersistentVolumeClaim](w, "{metadata: {name: c, uid: c1}, status: {phase: Bound}}")
		w.api.volume = decode[v1.PersistentVolume](w, "{metadata: {name: pv}, spec: {claimRef: {uid: c1}, csi: {driver: d, volumeHandle: h}}}")
		pod := w.pod("volumes: [{name: v, persistentVolumeClaim: {claimName: c, readOnly: true}}], containers: [{name: app, volumeMounts: [{name: v}]}]")
		w.fails(w.open(pod).Mount(w.Context()), backend.ErrUnsupported, "pv")

		w.runtime.mountsClaims = true
		spec, err := w.open(pod).Container(w.Context(), podenv.ContainerRequest{Name: "app"})
		w.ok(err)
		equal(w, w.runtime.volumes["v"].Claim, &backend.Claim{Claim: w.api.claim, Volume: w.api.volume})
		equal(w, spec.Volumes["v"], &pod.Spec.Volumes[0])
		equal(w, spec.Container.VolumeMounts[0].ReadOnly, true)
	})
}
