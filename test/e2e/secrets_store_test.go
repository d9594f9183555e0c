package e2e

import (
	"flag"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/test/lab"
)

var secretsStoreFlag = flag.Bool("secrets-store", false, "build the Secrets Store CSI driver, which takes minutes, and test with it")

func secretsStoreTools() []lab.Tool {
	if !*secretsStoreFlag {
		return nil
	}
	const module = "test/tools/secretsstore"
	return []lab.Tool{
		{Name: "secrets-store-csi-driver", Module: module, Package: "sigs.k8s.io/secrets-store-csi-driver/cmd/secrets-store-csi-driver"},
		{Name: "provider", Module: module, Package: "./provider"},
		lab.CSIRegistrar(),
	}
}

const secretsStore = "secrets-store.csi.k8s.io"

// secretsStoreKind defines one of the driver's kinds, with any fields.
func secretsStoreKind(kind string) string {
	return fmt.Sprintf(`---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.secrets-store.csi.x-k8s.io}
spec:
  group: secrets-store.csi.x-k8s.io
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`, kind, strings.ToLower(kind)+"es")
}

func (n *node) apply(manifests string) {
	n.t.Helper()
	cmd := n.kubectl("apply", "-f", "-")
	cmd.Stdin = strings.NewReader(manifests)
	n.output(cmd)
}

// daemon runs a program beside the node, as an administrator, until the test ends.
func (n *node) daemon(program string, args ...string) {
	n.t.Helper()
	p := cluster.Process(n.Name+"-"+program, program, args...)
	p.Env = append(p.Env, "KUBECONFIG="+cluster.Kubeconfig)
	n.must(p.Start())
	n.t.Cleanup(func() { n.must(p.Stop(syscall.SIGKILL)) })
}

func TestSecretsStoreDriverMountsAndRotates(t *testing.T) {
	if !*secretsStoreFlag {
		t.Skip("it needs -secrets-store")
	}
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	vault, socket := filepath.Join(n.Dir, "vault"), filepath.Join(n.Dir, "csi.sock")
	n.writeFile(vault, "first", 0o600)
	n.apply(secretsStoreKind("SecretProviderClass") + secretsStoreKind("SecretProviderClassPodStatus"))
	n.output(n.kubectl("wait", "--for=condition=Established", "crd", "--all"))
	n.apply(fmt.Sprintf(`
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: %s}
spec: {attachRequired: false, podInfoOnMount: true, requiresRepublish: true, volumeLifecycleModes: [Ephemeral], tokenRequests: [{audience: vault}]}
---
apiVersion: secrets-store.csi.x-k8s.io/v1
kind: SecretProviderClass
metadata: {name: vault}
spec: {provider: lab, parameters: {path: %s}}`, secretsStore, vault))
	n.daemon("provider", filepath.Join(n.Dir, "lab.sock"))
	n.daemon("secrets-store-csi-driver", "--endpoint=unix://"+socket, "--nodeid="+n.Name, "--provider-volume="+n.Dir,
		"--metrics-addr=0", "--enable-secret-rotation", "--rotation-poll-interval=1s")
	n.daemon("csi-node-driver-registrar", "--csi-address="+socket, "--kubelet-registration-path="+socket,
		"--plugin-registration-path="+filepath.Join(n.RootDir, "plugins_registry"))

	source := &v1.CSIVolumeSource{Driver: secretsStore, ReadOnly: new(true), VolumeAttributes: map[string]string{"secretProviderClass": "vault"}}
	pod := n.run(mount(n.server("p", politely("app", "true")), "secrets", v1.VolumeSource{CSI: source}))
	n.expectIn("p", "cat /secrets/secret", "first")
	n.writeFile(vault, "second", 0o600)
	// A volume is published again once a minute.
	time.Sleep(time.Minute)
	n.eventually(func() error {
		if got := n.in("p", "cat /secrets/secret"); got != "second" {
			return fmt.Errorf("the pod still has %q", got)
		}
		return nil
	})
	n.untouched(pod)
	n.drain()
}
