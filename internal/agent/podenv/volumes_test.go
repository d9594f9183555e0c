package podenv_test

import (
	"context"
	"encoding/pem"
	"testing"
	"testing/synctest"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/base/podspec"
)

// mounting returns a spec whose one container mounts volume v.
func mounting(volume string) string {
	return "containers: [{name: c, resources: {requests: {cpu: 250m}}, volumeMounts: [{name: v, mountPath: /v}]}], volumes: [{name: v, " + volume + "}]"
}

const accountVolume = `projected: {sources: [{serviceAccountToken: {path: token, expirationSeconds: 1000}}, {configMap: {name: kube-root-ca.crt}}]}`

func TestVolumeContents(t *testing.T) {
	for volume, want := range map[string]string{
		"configMap: {name: cm}": "a 644=1, binary 644=2",
		"configMap: {name: cm, defaultMode: 0400, items: [{key: a, path: d//x}, {key: binary, path: z, mode: 0755}]}":    "d/x 400=1, z 755=2",
		"configMap: {name: cm, optional: true, items: [{key: nope, path: x}, {key: a, path: z}]}":                        "z 644=1",
		"configMap: {name: nope, optional: true}":                                                                        "",
		"secret: {secretName: s, defaultUser: 7}":                                                                        "a 644 7=hush",
		"projected: {sources: [{configMap: {name: cm}}, {secret: {name: s}}]}":                                           "a 644=hush, binary 644=2",
		"downwardAPI: {items: [{path: l, fieldRef: {fieldPath: metadata.labels}}]}":                                      "l 644=a=\"x\\\"y\"\nb=\"2\"",
		`downwardAPI: {items: [{path: l, fieldRef: {fieldPath: "metadata.labels['b']"}}]}`:                               "l 644=2",
		"downwardAPI: {items: [{path: r, resourceFieldRef: {containerName: c, resource: requests.cpu}}]}":                "r 644=1",
		"downwardAPI: {items: [{path: r, resourceFieldRef: {containerName: c, resource: limits.memory, divisor: 1Mi}}]}": "r 644=1024",
		"emptyDir: {}": "",
	} {
		inWorld(t, func(w *world) {
			w.api.put(podenv.ConfigMap, "cm", "a", "1", "binary", "2")
			w.api.put(podenv.Secret, "s", "a", "hush")
			w.ok(w.open(w.pod(mounting(volume))).Mount(w.Context()))
			equal(w, w.runtime.files(), want)
			equal(w, w.runtime.sets, 1)
		})
	}
}

func TestVolumeErrors(t *testing.T) {
	for _, c := range []struct {
		volume string
		class  backend.Class
		text   string
	}{
		{"configMap: {name: nope}", backend.ErrRetry, `configmap "nope" not found`},
		{"secret: {secretName: s, items: [{key: nope, path: x}]}", backend.ErrRetry, "couldn't find key nope in Secret ns/s"},
		{"secret: {secretName: s, items: [{key: a, path: d/../../x}]}", backend.ErrPermanent, "not a path within"},
		{"secret: {secretName: s, items: [{key: a, path: ..data}]}", backend.ErrPermanent, "not a path within"},
		{"secret: {secretName: s, items: [{key: a, path: /x}]}", backend.ErrPermanent, "not a path within"},
		{"projected: {sources: [{podCertificate: {keyType: DSA}}]}", backend.ErrPermanent, "podCertificate.keyType"},
		{"projected: {sources: [{clusterTrustBundle: {name: nope, path: x}}]}", backend.ErrRetry, "no ClusterTrustBundle"},
		{"persistentVolumeClaim: {claimName: nope}", backend.ErrRetry, `persistentvolumeclaim "nope" not found`},
	} {
		inWorld(t, func(w *world) {
			w.api.put(podenv.Secret, "s", "a", "hush")
			w.fails(w.open(w.pod(mounting(c.volume))).Mount(w.Context()), c.class, c.text)
			equal(w, w.runtime.sets, 0)
		})
	}
}

func TestVolumeFollowsItsSources(t *testing.T) {
	inWorld(t, func(w *world) {
		pod := w.pod(mounting(`projected: {sources: [{configMap: {name: cm}}, {secret: {name: s, optional: true}},
			{downwardAPI: {items: [{path: l, fieldRef: {fieldPath: "metadata.labels['b']"}},
				{path: m, resourceFieldRef: {containerName: c, resource: limits.cpu}}]}}]}`))
		p := w.open(pod)
		w.fails(p.Mount(w.Context()), backend.ErrRetry, "not found")
		start := time.Now()

		w.api.put(podenv.ConfigMap, "cm", "a", "1")
		equal(w, w.wakeUps.Load(), 1)
		w.ok(p.Mount(w.Context()))
		w.api.put(podenv.Secret, "s", "k", "2")
		equal(w, w.runtime.files(), "a 644=1, k 644=2, l 644=2, m 644=4")

		pod = pod.DeepCopy()
		pod.Labels["b"] = "3"
		p.Update(pod)
		synctest.Wait()
		equal(w, w.runtime.files(), "a 644=1, k 644=2, l 644=3, m 644=4")
		w.env.SetNode(decode[v1.Node](w, "{status: {allocatable: {cpu: 8}}}"))
		synctest.Wait()
		equal(w, w.runtime.files(), "a 644=1, k 644=2, l 644=3, m 644=8")
		w.api.put(podenv.Secret, "s")
		equal(w, w.runtime.files(), "a 644=1, l 644=3, m 644=8")
		equal(w, time.Since(start), 0)

		// Neither a notification with no change nor the loss of a required source writes anything.
		sets := w.runtime.sets
		w.api.change(func() {})
		w.api.put(podenv.ConfigMap, "cm")
		w.api.change(func() {})
		equal(w, w.runtime.sets, sets)
		equal(w, w.api.events, []string{"FailedMount"})

		p.Close()
		equal(w, len(w.api.watchers), 0)
	})
}

func TestOutageLeavesAnAdoptedVolumeAlone(t *testing.T) {
	for _, volume := range []string{"secret: {secretName: kube-root-ca.crt, optional: true}", accountVolume} {
		inWorld(t, func(w *world) {
			w.api.put(podenv.ConfigMap, "kube-root-ca.crt", "ca", "1")
			w.api.down = true
			w.fails(w.open(w.pod(mounting(volume))).Mount(w.Context()), backend.ErrRetry, errDown.Error())
			time.Sleep(time.Hour)
			w.api.change(func() { equal(w, w.runtime.sets, 0) })

			// No watch reports that tokens can be had again.
			w.api.mu.Lock()
			w.api.down = false
			w.api.mu.Unlock()
			time.Sleep(2 * time.Minute)
			synctest.Wait()
			equal(w, w.runtime.sets, 1)
			equal(w, w.wakeUps.Load(), 1)
		})
	}
}

func TestAdoptedVolumeWaitsForTheNodesSize(t *testing.T) {
	inWorld(t, func(w *world) {
		w.env = podenv.New(w.config)
		p := w.open(w.pod(mounting("downwardAPI: {items: [{path: m, resourceFieldRef: {containerName: c, resource: limits.cpu}}]}")))
		w.fails(p.Mount(w.Context()), backend.ErrRetry, "not known yet")
		equal(w, w.runtime.sets, 0)
		w.env.SetNode(decode[v1.Node](w, "{status: {allocatable: {cpu: 8}}}"))
		synctest.Wait()
		equal(w, w.runtime.files(), "m 644=8")
		equal(w, w.wakeUps.Load(), 1)
	})
}

func TestFailedUpdateIsRepeated(t *testing.T) {
	inWorld(t, func(w *world) {
		calls := 0
		w.runtime.beforeSet = func(context.Context) error {
			if calls++; calls == 2 {
				return errDown
			}
			return nil
		}
		w.api.put(podenv.ConfigMap, "cm", "a", "1")
		w.ok(w.open(w.pod(mounting("configMap: {name: cm}"))).Mount(w.Context()))
		w.api.put(podenv.ConfigMap, "cm", "a", "2")
		time.Sleep(time.Second)
		equal(w, w.runtime.files(), "a 644=2")
	})
}

func TestCloseWaitsForWrites(t *testing.T) {
	inWorld(t, func(w *world) {
		w.runtime.beforeSet = func(ctx context.Context) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			return nil
		}
		p := w.open(w.pod(mounting("emptyDir: {}")))
		go func() { _ = p.Mount(context.Background()) }()
		synctest.Wait()
		p.Close()
		equal(w, w.runtime.sets, 1)
		late := w.open(w.pod(mounting("emptyDir: {}")))
		late.Close()
		w.fails(late.Mount(w.Context()), backend.ErrPermanent, "torn down")
	})
}

func TestOnlyUsedVolumesAreSetAndAllAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.runtime.beforeSet = func(context.Context) error { time.Sleep(time.Second); return nil }
		pod := w.pod(`containers: [{name: c, volumeMounts: [{name: a}, {name: b}]}],
			volumes: [{name: a, emptyDir: {}}, {name: b, emptyDir: {}}, {name: late, emptyDir: {}}, {name: unused, secret: {secretName: nope}}]`)
		p, start := w.open(pod), time.Now()
		w.ok(p.Mount(w.Context()))
		equal(w, time.Since(start), time.Second)
		equal(w, w.runtime.sets, 2)

		pod = pod.DeepCopy()
		pod.Spec.EphemeralContainers = *decode[[]v1.EphemeralContainer](w, "[{name: debug, volumeMounts: [{name: late}]}]")
		p.Update(pod)
		spec, err := p.Container(w.Context(), podenv.ContainerRequest{Name: "debug"})
		w.ok(err)
		equal(w, spec.Volumes["late"].Name, "late")
		equal(w, w.runtime.sets, 3)
	})
}

func TestTokenIsRenewed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.api.put(podenv.ConfigMap, "kube-root-ca.crt", "ca", "1")
		w.ok(w.open(w.pod("securityContext: {runAsUser: 5}, " + mounting(accountVolume))).Mount(w.Context()))
		w.api.change(func() { equal(w, string(w.api.requests[0].BoundObjectRef.UID), "u1") })
		time.Sleep(785 * time.Second)
		equal(w, w.runtime.files(), "ca 644=1, token 600 5=token1")
		time.Sleep(20 * time.Second)
		equal(w, w.runtime.files(), "ca 644=1, token 600 5=token2")

		// While renewal fails, the rest of the volume stays current.
		w.api.change(func() { w.api.refuseNext = 1000 })
		time.Sleep(900 * time.Second)
		w.api.put(podenv.ConfigMap, "kube-root-ca.crt", "ca", "2")
		equal(w, w.runtime.files(), "ca 644=2, token 600 5=token2")
		w.api.change(func() { w.api.refuseNext = 0 })
		time.Sleep(11 * time.Second)
		equal(w, w.runtime.files(), "ca 644=2, token 600 5=token3")
	})
}

func TestOutsideAClusterTokensAreLeftOut(t *testing.T) {
	inWorld(t, func(w *world) {
		w.config.Identity, w.origin = nil, podspec.SourceRun
		w.ok(w.open(w.pod(mounting(accountVolume))).Mount(w.Context()))
		equal(w, w.runtime.files(), "")
		equal(w, w.runtime.sets, 1)
	})
}

func TestTrustBundles(t *testing.T) {
	inWorld(t, func(w *world) {
		cert := func(body string) string {
			return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte(body)}))
		}
		add := func(signer, label, text string) {
			bundle := decode[certificatesv1.ClusterTrustBundle](w, "{metadata: {labels: {use: "+label+"}}, spec: {signerName: "+signer+"}}")
			bundle.Spec.TrustBundle = text
			w.api.change(func() { w.api.bundles = append(w.api.bundles, bundle) })
		}
		add("ours", "live", "a comment\n"+cert("a"))
		w.ok(w.open(w.pod(mounting("projected: {sources: [{clusterTrustBundle: {path: ca, signerName: ours, labelSelector: {matchLabels: {use: live}}}}]}"))).Mount(w.Context()))
		add("ours", "live", cert("b")+cert("a"))
		add("ours", "test", cert("c"))
		add("theirs", "live", cert("d"))
		equal(w, w.runtime.files(), "ca 644="+cert("a")+cert("b"))
	})
}

func TestClaims(t *testing.T) {
	const (
		bound     = "claimRef: {uid: c1}, "
		claimed   = "persistentVolumeClaim: {claimName: web-v}"
		otherZone = "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [b]}]}]}}"
	)
	for _, c := range []struct {
		volume, pv, failure string
		kind                v1.HostPathType
		local, readOnly     bool
	}{
		{volume: claimed, pv: bound + "hostPath: {path: /data, type: DirectoryOrCreate}", kind: v1.HostPathDirectoryOrCreate},
		{volume: claimed, pv: bound + "local: {path: /data}", kind: v1.HostPathDirectory, local: true},
		{volume: claimed, pv: bound + "local: {path: /data}, volumeMode: Block", kind: v1.HostPathBlockDev},
		{volume: "persistentVolumeClaim: {claimName: web-v, readOnly: true}", pv: bound + "local: {path: /data}", kind: v1.HostPathDirectory, readOnly: true},
		{volume: claimed, pv: "claimRef: {uid: other}, local: {path: /data}", failure: "is not bound"},
		{volume: claimed, pv: bound + "local: {path: /data}, " + otherZone, failure: "nodeAffinity"},
		{volume: claimed, pv: bound + "csi: {driver: d, volumeHandle: h}", failure: "of type csi"},
		{volume: "ephemeral: {}", pv: bound + "local: {path: /data}", failure: "not created for this pod"},
	} {
		inWorld(t, func(w *world) {
			w.api.claim = decode[v1.PersistentVolumeClaim](w, "{metadata: {name: web-v, uid: c1}, status: {phase: Bound}}")
			w.api.volume = decode[v1.PersistentVolume](w, "{spec: {"+c.pv+"}}")
			pod := w.pod(mounting(c.volume))
			if c.kind == v1.HostPathBlockDev {
				pod.Spec.Containers[0].VolumeMounts, pod.Spec.Containers[0].VolumeDevices = nil, []v1.VolumeDevice{{Name: "v"}}
			}
			spec, err := w.open(pod).Container(w.Context(), podenv.ContainerRequest{Name: "c"})
			if c.failure != "" {
				w.fails(err, backend.ClassOf(err), c.failure)
				return
			}
			w.ok(err)
			equal(w, spec.Volumes["v"].HostPath, &v1.HostPathVolumeSource{Path: "/data", Type: &c.kind})
			equal(w, w.runtime.volumes["v"].Local, c.local)
			if c.kind != v1.HostPathBlockDev {
				equal(w, spec.Container.VolumeMounts[0].ReadOnly, c.readOnly)
			}
		})
	}
}
