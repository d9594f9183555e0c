package podenv_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/base/podspec"
)

var request = podenv.ContainerRequest{Name: "c", IPs: []string{"10.0.0.9", "fd00::9"}, HostIPs: []string{"192.0.2.1"}}

func (w *world) variables(spec string) map[string]string {
	w.Helper()
	container, err := w.open(w.pod(spec)).Container(w.Context(), request)
	w.ok(err)
	variables := map[string]string{}
	for _, v := range container.Env {
		variables[v.Name] = v.Value
	}
	return variables
}

func TestExpand(t *testing.T) {
	variables := map[string]string{"A": "1", "REF": "$(A)", "EMPTY": ""}
	for text, want := range map[string]string{
		"$(A)-$(A)": "1-1", "$(REF)": "$(A)", "$(EMPTY)": "", "$(NOPE)": "$(NOPE)", "$$(A)": "$(A)", "$$$(A)": "$1",
		"$(A": "$(A", "$(A$$": "$(A$", "$A)": "$A)", "$": "$", "$()": "$()", "$($(A))": "$($(A))", "a$$b$": "a$b$", "$é$(A)": "$é1",
	} {
		if got, err := podenv.ExpandAll([]string{text}, variables); err != nil || got[0] != want {
			t.Errorf("%q gives %q (%v), want %q", text, got, err, want)
		}
	}
}

func TestVariables(t *testing.T) {
	inWorld(t, func(w *world) {
		w.api.put(podenv.ConfigMap, "cm", "A", "cm", "B", "$(A)", "binary", "files only")
		w.api.put(podenv.Secret, "s", "A", "hush")
		equal(w, w.variables(`resources: {limits: {memory: 2Ki}}, containers: [{name: c, resources: {requests: {cpu: 250m}},
			envFrom: [{configMapRef: {name: cm}}, {secretRef: {name: s}, prefix: S_}, {secretRef: {name: nope, optional: true}}],
			env: [{name: EARLY, value: "$(A) $(LATE)"}, {name: LATE, value: "1"}, {name: A, value: "$(A)!"},
				{name: KEY, valueFrom: {secretKeyRef: {name: s, key: A}}},
				{name: B, valueFrom: {configMapKeyRef: {name: cm, key: nope, optional: true}}},
				{name: IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}},
				{name: HOST, valueFrom: {fieldRef: {fieldPath: status.hostIP}}},
				{name: UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}},
				{name: MILLI, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}},
				{name: CPUS, valueFrom: {resourceFieldRef: {resource: limits.cpu}}},
				{name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory}}}]}]`),
			map[string]string{
				"A": "cm!", "B": "$(A)", "S_A": "hush", "EARLY": "cm $(LATE)", "LATE": "1", "KEY": "hush",
				"IPS": "10.0.0.9,fd00::9", "HOST": "192.0.2.1", "UID": "u1", "MILLI": "250", "CPUS": "4", "MEMORY": "2048",
			})
	})
}

func TestServiceVariables(t *testing.T) {
	inWorld(t, func(w *world) {
		w.api.services = *decode[[]*v1.Service](w, `[
			{metadata: {namespace: default, name: kubernetes}, spec: {clusterIP: 10.96.0.1}},
			{metadata: {namespace: default, name: other}, spec: {clusterIP: 10.96.0.2}},
			{metadata: {namespace: ns, name: headless}, spec: {clusterIP: None}},
			{metadata: {namespace: ns, name: my-db}, spec: {clusterIP: "fd00::1", ports: [{name: a-b, port: 53, protocol: UDP}]}}]`)
		equal(w, w.variables("enableServiceLinks: false, containers: [{name: c}]"), map[string]string{"KUBERNETES_SERVICE_HOST": "10.96.0.1"})
		equal(w, w.variables(`containers: [{name: c, env: [{name: MY_DB_PORT, value: "$(MY_DB_SERVICE_PORT)"}]}]`), map[string]string{
			"KUBERNETES_SERVICE_HOST": "10.96.0.1", "MY_DB_SERVICE_HOST": "fd00::1", "MY_DB_SERVICE_PORT": "53",
			"MY_DB_SERVICE_PORT_A_B": "53", "MY_DB_PORT": "53", "MY_DB_PORT_53_UDP": "udp://[fd00::1]:53",
			"MY_DB_PORT_53_UDP_PROTO": "udp", "MY_DB_PORT_53_UDP_PORT": "53", "MY_DB_PORT_53_UDP_ADDR": "fd00::1",
		})
	})
}

func TestAPodThatReachesNoServiceGetsNoVariablesAndNoClusterDNS(t *testing.T) {
	inWorld(t, func(w *world) {
		w.api.services = *decode[[]*v1.Service](w, `[{metadata: {namespace: ns, name: db}, spec: {clusterIP: 10.96.0.2}}]`)
		w.config.ReachesNoService = func(pod *v1.Pod) bool { return pod.Spec.HostNetwork }
		const spec = "hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet, containers: [{name: c}]"
		equal(w, w.variables(spec), map[string]string{})
		sandbox, err := w.open(w.pod(spec)).Sandbox(w.Context(), 0)
		w.ok(err)
		equal(w, sandbox.DNS.Servers, []string{"127.0.0.1"})
	})
}

func TestOnlyStaticPodsStartBeforeServicesAreKnown(t *testing.T) {
	inWorld(t, func(w *world) {
		w.api.unlisted = true
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		_, err := w.open(w.pod("containers: [{name: c}]")).Container(ctx, request)
		w.fails(err, backend.ErrRetry, "services have not been read")
		w.origin = podspec.SourceFile
		equal(w, w.variables("containers: [{name: c}]"), map[string]string{})
	})
}

func TestMissingObjectWakesThePodWhenItComes(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.open(w.pod("containers: [{name: c, env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: k}}}]}]"))
		_, err := p.Container(w.Context(), request)
		w.fails(err, backend.ErrRetry, `secret "s" not found`)
		equal(w, backend.ReasonOf(err), "CreateContainerConfigError")
		w.api.put(podenv.Secret, "s", "k", "1")
		equal(w, w.wakeUps.Load(), 1)
		_, err = p.Container(w.Context(), request)
		w.ok(err)
		w.api.put(podenv.Secret, "s", "k", "2")
		equal(w, w.wakeUps.Load(), 1)
	})
}

func TestCommandAndSubPathAreExpandedInACopy(t *testing.T) {
	inWorld(t, func(w *world) {
		pod := w.pod(`volumes: [{name: v, emptyDir: {}}], containers: [{name: c, command: ["$(A)"], args: ["$(A)$(B)"],
			env: [{name: A, value: a}], volumeMounts: [{name: v, subPathExpr: "x/$(A)"}]}]`)
		before := pod.DeepCopy()
		spec, err := w.open(pod).Container(w.Context(), request)
		w.ok(err)
		equal(w, append(spec.Container.Command, spec.Container.Args...), []string{"a", "a$(B)"})
		equal(w, spec.Container.VolumeMounts, []v1.VolumeMount{{Name: "v", SubPath: "x/a"}})
		equal(w, pod, before)
	})
}

func TestErrorsHoldNoSecret(t *testing.T) {
	for value, want := range map[string]string{"/hush": "must be relative", "hush/../..": "must be relative", "hush\x00": "NUL", "": "missing value for A"} {
		inWorld(t, func(w *world) {
			w.api.put(podenv.Secret, "s", "A", value)
			_, err := w.open(w.pod(`volumes: [{name: v, emptyDir: {}}],
				containers: [{name: c, envFrom: [{secretRef: {name: s}}], volumeMounts: [{name: v, subPathExpr: "$(A)"}]}]`)).Container(w.Context(), request)
			w.fails(err, backend.ErrRetry, want)
			equal(w, strings.Contains(err.Error(), "hush"), false)
		})
	}
}

func TestVariablesFromFiles(t *testing.T) {
	const spec = "volumes: [{name: v, emptyDir: {}}], containers: [{name: c, env: [{name: A, valueFrom: {fileKeyRef: {volumeName: v, path: f, key: K"
	for _, c := range []struct{ file, value, failure string }{
		{file: "# note\n\n  X='K=1'\nK='$a \"b\"' # note\nK='second'", value: `$a "b"`},
		{file: "X='one\nK=two'\r\nK='three\nfour'\r\n", value: "three\nfour"},
		{file: "", failure: "not found"},
		{file: "X='1'\nK= 'hush'", failure: `key "K" not found`},
		{file: "X='1'\nK=hush", failure: "line 2: the value must be in single quotes"},
		{file: "K='hush", failure: "not closed"},
		{file: "K='a'hush", failure: "after the closing quote"},
		{file: "K ='hush'", failure: "expected KEY"},
	} {
		inWorld(t, func(w *world) {
			w.runtime.envFile = c.file
			if c.failure == "" {
				equal(w, w.variables(spec + "}}}]}]")["A"], c.value)
				return
			}
			_, err := w.open(w.pod(spec+"}}}]}]")).Container(w.Context(), request)
			w.fails(err, backend.ErrRetry, c.failure)
			equal(w, strings.Contains(err.Error(), "hush"), false)
		})
	}
	inWorld(t, func(w *world) { equal(w, w.variables(spec+", optional: true}}}]}]"), map[string]string{}) })
}

func TestRunAsNonRoot(t *testing.T) {
	for name, c := range map[string]struct {
		own     string
		image   backend.Image
		refusal string
	}{
		"root image":         {image: backend.Image{UID: new(int64)}, refusal: "will run as root"},
		"named user":         {image: backend.Image{Username: "www"}, refusal: "non-numeric user (www)"},
		"wraps around to 0":  {image: backend.Image{UID: new(int64(math.MaxUint32 + 1))}, refusal: "invalid user ID"},
		"root by the spec":   {own: "runAsUser: 0", refusal: "runAsUser is 0"},
		"numeric user":       {image: backend.Image{UID: new(int64(7))}},
		"user by the spec":   {own: "runAsUser: 7", image: backend.Image{UID: new(int64)}},
		"container opts out": {own: "runAsNonRoot: false", image: backend.Image{UID: new(int64)}},
		"no image is known":  {},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				pod := w.open(w.pod("securityContext: {runAsNonRoot: true}, containers: [{name: c, securityContext: {" + c.own + "}}]"))
				_, err := pod.Container(w.Context(), podenv.ContainerRequest{Name: "c", Image: c.image})
				if c.refusal == "" {
					w.ok(err)
					return
				}
				w.fails(err, backend.ErrPermanent, c.refusal)
				equal(w, backend.ReasonOf(err), "CreateContainerConfigError")
			})
		})
	}
}

func TestARemoteNodeLendsNoResolverAndNoHostsFile(t *testing.T) {
	inWorld(t, func(w *world) {
		w.config.Remote = true
		spec, err := w.open(w.pod("hostNetwork: true, dnsPolicy: Default, containers: [{name: c}]")).Container(w.Context(), request)
		w.ok(err)
		equal(w, spec.Sandbox.DNS, backend.DNS{})
		equal(w, spec.Hosts, nil)

		spec, err = w.open(w.pod("hostNetwork: true, hostAliases: [{ip: 192.0.2.7, hostnames: [db]}], containers: [{name: c}]")).Container(w.Context(), request)
		w.ok(err)
		equal(w, string(spec.Hosts), "# Kubernetes-managed hosts file (host network).\n127.0.0.1\tlocalhost\n::1\tlocalhost\n\n# Entries added by HostAliases.\n192.0.2.7\tdb\n")
	})
}

func TestACommandMayReferToADevicePluginsVariables(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.open(w.pod("containers: [{name: c, args: [$(GPU), $(BOTH)], env: [{name: BOTH, value: own}]}]"))
		spec, err := p.Container(w.Context(), podenv.ContainerRequest{Name: "c", DeviceEnv: []backend.EnvVar{{Name: "GPU", Value: "0"}, {Name: "BOTH", Value: "plugin"}}})
		w.ok(err)
		equal(w, spec.Container.Args, []string{"0", "own"})
		equal(w, spec.Env, []backend.EnvVar{{Name: "BOTH", Value: "own"}, {Name: "GPU", Value: "0"}})
	})
}
