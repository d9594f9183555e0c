package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/test/lab"
)

// reconfigureRuntime edits one of the runtime's files, and restarts it if it is a daemon.
func (n *node) reconfigureRuntime(file, pattern, replacement string) {
	n.t.Helper()
	path := filepath.Join(n.Dir, file)
	text, err := os.ReadFile(path)
	n.must(err)
	old := regexp.MustCompile(pattern)
	if !old.Match(text) {
		n.t.Fatalf("%s has no %s:\n%s", file, pattern, text)
	}
	n.writeFile(path, old.ReplaceAllString(string(text), replacement), 0o644)
	if n.Kind != lab.OCI {
		n.must(n.Runtime.Stop(syscall.SIGTERM))
		n.must(n.StartRuntime(n.ctx))
	}
}

// printsAddresses returns a container that ends with the addresses that it was given as its message.
func printsAddresses() v1.Container {
	c := script("app", `echo "$podIP $podIPs $hostIP $hostIPs" $(awk -v h="$POD" '$2 == h {print $1}' /etc/hosts) >/dev/termination-log`)
	for _, field := range []string{"podIP", "podIPs", "hostIP", "hostIPs"} {
		c.Env = append(c.Env, v1.EnvVar{Name: field, ValueFrom: &v1.EnvVarSource{FieldRef: &v1.ObjectFieldSelector{FieldPath: "status." + field}}})
	}
	return c
}

// kubernetes#97979 and kubernetes#95251
func TestPodHasOneAddressOfEachFamilyInTheNodesOrder(t *testing.T) {
	t.Parallel()
	const nodeIPv6 = "fd00:87::95"
	if out, err := exec.Command("ip", "addr", "replace", nodeIPv6+"/128", "dev", "lo").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for name, hostIPs := range map[string][]string{"IPv4 first": {lab.HostIP, nodeIPv6}, "IPv6 first": {nodeIPv6, lab.HostIP}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host := strings.Join(hostIPs, ",")
			n := startNode(t, lab.NodeOptions{Flags: []string{"--node-ip=" + host}})
			n.reconfigureRuntime("cni/10-lab.conflist", `"subnet": "[^"]+"`,
				fmt.Sprintf(`"ranges": [[{$0}], [{"subnet": "fd00:1:%[1]d::/64"}], [{"subnet": "fd00:2:%[1]d::/64"}]]`, n.Port%10000))
			onHost := n.pod("on-host", v1.RestartPolicyNever, printsAddresses())
			onHost.Spec.HostNetwork = true
			n.create(n.pod("p", v1.RestartPolicyNever, printsAddresses()), onHost)

			p := n.await("p", phase(v1.PodSucceeded))
			ips := p.Status.PodIPs
			is4 := func(ip string) bool { return netip.MustParseAddr(ip).Is4() }
			if len(ips) != 2 || is4(ips[0].IP) != is4(hostIPs[0]) || p.Status.PodIP != ips[0].IP {
				t.Fatalf("the pod has %s and %v on a node with %s", p.Status.PodIP, ips, host)
			}
			want := fmt.Sprintf("%[1]s %[1]s,%[2]s %[3]s %[4]s %[1]s %[2]s\n", ips[0].IP, ips[1].IP, hostIPs[0], host)
			if got := statusOf(p, "app").State.Terminated.Message; got != want {
				t.Errorf("its variables and /etc/hosts have %q, want %q", got, want)
			}

			p = n.await("on-host", phase(v1.PodSucceeded))
			want = fmt.Sprintf("[{%s} {%s}]", hostIPs[0], hostIPs[1])
			if fmt.Sprint(p.Status.PodIPs) != want || fmt.Sprint(p.Status.HostIPs) != want {
				t.Errorf("on the host's network the pod has %v and its host %v, want %s", p.Status.PodIPs, p.Status.HostIPs, want)
			}
			want = fmt.Sprintf("%[1]s %[2]s %[1]s %[2]s\n", hostIPs[0], host)
			if got := statusOf(p, "app").State.Terminated.Message; got != want {
				t.Errorf("on the host's network its variables have %q, want %q", got, want)
			}
		})
	}
}

func TestHostIPVariableWaitsForTheCloudProvider(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Flags: []string{"--cloud-provider=external", "--node-ip="}})
	n.create(n.pod("p", v1.RestartPolicyNever, printsAddresses()), n.pod("plain", v1.RestartPolicyNever, exits("app", 0)))
	n.await("plain", phase(v1.PodSucceeded))
	n.await("p", waiting("app", "CreateContainerConfigError"))

	const addresses = `{"status":{"addresses":[{"type":"ExternalIP","address":"2001:db8::7"},{"type":"InternalIP","address":"` + lab.HostIP + `"}]}}`
	_, err := cluster.Client.CoreV1().Nodes().Patch(n.ctx, n.Name, types.MergePatchType, []byte(addresses), metav1.PatchOptions{}, "status")
	n.must(err)
	p := n.await("p", phase(v1.PodSucceeded))
	want := fmt.Sprintf("%[1]s %[1]s %[2]s %[2]s,2001:db8::7 %[1]s\n", p.Status.PodIP, lab.HostIP)
	if got := statusOf(p, "app").State.Terminated.Message; got != want || p.Status.HostIP != lab.HostIP {
		t.Errorf("the pod has the host %s and the variables %q, want %q", p.Status.HostIP, got, want)
	}
}

// refuseStatuses has the API server turn down each status in the node's namespace that fails a CEL test.
func (n *node) refuseStatuses(accepted string) {
	n.t.Helper()
	api, meta := cluster.Client.AdmissionregistrationV1(), metav1.ObjectMeta{Name: n.Name}
	_, err := api.ValidatingAdmissionPolicies().Create(n.ctx, &admissionv1.ValidatingAdmissionPolicy{
		ObjectMeta: meta,
		Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{
				NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{v1.LabelMetadataName: n.Name}},
				ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
					Operations: []admissionv1.OperationType{admissionv1.Update},
					Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods/status"}},
				}}},
			},
			Validations: []admissionv1.Validation{{Expression: accepted}},
		},
	}, metav1.CreateOptions{})
	n.must(err)
	_, err = api.ValidatingAdmissionPolicyBindings().Create(n.ctx, &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: meta,
		Spec:       admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: n.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
	}, metav1.CreateOptions{})
	n.must(err)
}

func TestRefusedStatusBlocksNeitherAJobNorADeletion(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	n.run(n.server("frozen", polite("app")))
	n.refuseStatuses(`object.metadata.name != "frozen" && !has(object.status.podIP)`)
	n.eventually(func() error {
		_, err := n.pods.Patch(n.ctx, "frozen", types.MergePatchType, []byte(`{"status":{"message":"test"}}`),
			metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, "status")
		if err == nil {
			return errors.New("the policy is not in force yet")
		}
		if !strings.Contains(err.Error(), "ValidatingAdmissionPolicy") {
			return err
		}
		return nil
	})

	n.create(n.pod("job", v1.RestartPolicyNever, exits("app", 3)))
	n.await("job", phase(v1.PodFailed), exited("app", 3))
	n.delete("frozen", 30)
	n.await("frozen", gone)
	n.never("frozen", terminal)
	n.journalIs("frozen", "app start", "app TERM")
}
