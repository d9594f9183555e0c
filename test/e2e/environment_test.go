package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

// claim makes a volume on the node and a claim that is bound to it.
func (n *node) claim(name string, source v1.PersistentVolumeSource, readOnly bool) v1.VolumeSource {
	n.t.Helper()
	core, size := cluster.Client.CoreV1(), v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")}
	modes := []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	here := v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{n.Name}}}}
	volume, err := core.PersistentVolumes().Create(n.ctx, &v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name + "-" + name},
		Spec: v1.PersistentVolumeSpec{
			Capacity: size, AccessModes: modes, PersistentVolumeSource: source,
			NodeAffinity: &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{here}}},
		},
	}, metav1.CreateOptions{})
	n.must(err)
	_, err = core.PersistentVolumeClaims(n.Name).Create(n.ctx, &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.PersistentVolumeClaimSpec{AccessModes: modes, VolumeName: volume.Name, Resources: v1.VolumeResourceRequirements{Requests: size}},
	}, metav1.CreateOptions{})
	n.must(err)
	return v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: name, ReadOnly: readOnly}}
}

func TestClaimsKeepTheirData(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	local, host := filepath.Join(n.Dir, "local"), filepath.Join(n.Dir, "host")
	n.must(os.Mkdir(local, 0o755))
	n.must(os.Mkdir(host, 0o755))
	pod := n.server("p", politely("app", `echo kept >/local/file; note $(stat -c %g /local /host); touch /host/file || note refused`))
	pod.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(77))}
	mount(pod, "local", n.claim("local", v1.PersistentVolumeSource{Local: &v1.LocalVolumeSource{Path: local}}, false))
	mount(pod, "host", n.claim("host", v1.PersistentVolumeSource{HostPath: &v1.HostPathVolumeSource{Path: host}}, true))
	n.run(pod)
	n.awaitNote("p", "app refused", 1)
	n.journalIs("p", "app start", "app 77 0", "app refused")
	n.drain()
	n.contains("the volume", n.readFile(filepath.Join(local, "file")), "kept")
}

func TestTokenAndTrustBundleAreProjected(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	authority := n.readFile(cluster.CAFile())
	_, err := cluster.Client.CertificatesV1().ClusterTrustBundles().Create(n.ctx, &certificatesv1.ClusterTrustBundle{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name}, Spec: certificatesv1.ClusterTrustBundleSpec{TrustBundle: authority},
	}, metav1.CreateOptions{})
	n.must(err)
	pod := n.run(mount(n.server("p", polite("app")), "identity", v1.VolumeSource{Projected: &v1.ProjectedVolumeSource{Sources: []v1.VolumeProjection{
		{ServiceAccountToken: &v1.ServiceAccountTokenProjection{Path: "token", Audience: "vault"}},
		{ClusterTrustBundle: &v1.ClusterTrustBundleProjection{Path: "roots", Name: &n.Name}},
	}}}))
	dir := filepath.Join(n.RootDir, "pods", string(pod.UID), "volumes/kubernetes.io~projected/identity")
	n.contains("the bundle", n.readFile(filepath.Join(dir, "roots")), authority)
	review, err := cluster.Client.AuthenticationV1().TokenReviews().Create(n.ctx, &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: n.readFile(filepath.Join(dir, "token")), Audiences: []string{"vault"}},
	}, metav1.CreateOptions{})
	n.must(err)
	n.contains("the token's pod", review.Status.User.Extra["authentication.kubernetes.io/pod-uid"].String(), string(pod.UID))
}

func TestAgentRestartInAnOutageKeepsOptionalVolumes(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Relay: true})
	n.createSecret(&v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}, StringData: map[string]string{"key": "kept"}})
	pod := n.server("p", politely("app", `(while [ -e /secret/key ]; do sleep 0.05; done; note lost) &`))
	pod.Spec.Containers[0].ReadinessProbe = execProbe("echo >>/journal/probes")
	n.run(mount(pod, "secret", v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "s", Optional: new(true)}}))
	n.killAgent()
	n.Relay.Cut()
	probes := func() int { return len(n.readFile(filepath.Join(n.journalDir(), "probes"))) }
	before := probes()
	n.must(n.Agent.Start())
	// Its probes show that the agent has been at work on the pod for a while.
	n.eventually(func() error {
		if probes() < before+4 {
			return errors.New("the pod is not being probed")
		}
		return nil
	})
	n.must(n.Relay.Restore())
	n.runCanary()
	n.journalIs("p", "app start")
}

func TestNamesAndRuntimeClass(t *testing.T) {
	t.Parallel()
	resolvConf := filepath.Join(t.TempDir(), "resolv.conf")
	n := newNode(t, lab.NodeOptions{Config: map[string]any{"resolvConf": resolvConf}})
	n.writeFile(resolvConf, "nameserver 192.0.2.53\nsearch lan\n", 0o644)
	n.must(n.StartAgent(n.ctx))
	_, err := cluster.Client.NodeV1().RuntimeClasses().Create(n.ctx, &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: n.Name}, Handler: "runc"}, metav1.CreateOptions{})
	n.must(err)
	pod := n.server("p", politely("app", `note $(hostname) $(sort /etc/resolv.conf)`))
	pod.Spec.RuntimeClassName, pod.Spec.Subdomain, pod.Spec.SetHostnameAsFQDN = &n.Name, "sub", new(true)
	pod.Spec.DNSPolicy, pod.Spec.DNSConfig = v1.DNSDefault, &v1.PodDNSConfig{Searches: []string{"more"}}
	n.run(pod)
	n.awaitNote("p", "app p.sub."+n.Name+".svc.cluster.local nameserver 192.0.2.53 search lan more", 1)
	if handler := n.sandbox("p").RuntimeHandler; handler != "runc" {
		t.Errorf("the sandbox's handler is %q", handler)
	}
	n.drain()
}
