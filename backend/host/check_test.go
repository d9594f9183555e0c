package host

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/backend"
)

func podOf(t *testing.T, spec string) *v1.Pod {
	var pod v1.Pod
	must(t, yaml.UnmarshalStrict([]byte(spec), &pod.Spec))
	return &pod
}

func TestCheckNamesEveryFieldThatItRefuses(t *testing.T) {
	err := checkPod(podOf(t, `
hostUsers: false
hostAliases: [{ip: 192.0.2.1}]
resources: {limits: {cpu: 1}}
securityContext: {runAsUser: 54321, fsGroup: 54321, sysctls: [{name: a}], seccompProfile: {type: RuntimeDefault}}
volumes: [{name: a, emptyDir: {medium: Memory, sizeLimit: 1Mi}}, {name: b, nfs: {}}, {name: c, hostPath: {path: /x}}]
initContainers: [{name: init}]
containers:
- command: [x]
  resources: {limits: {memory: 1Gi}}
  ports: [{containerPort: 80, hostPort: 8080}]
  volumeMounts: [{name: c, mountPath: /c, readOnly: true}, {name: a, mountPath: /c/a}]
  securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
`))
	if !errors.Is(err, backend.ErrPermanent) {
		t.Fatalf("got %v", err)
	}
	want := strings.Fields(`hostUsers hostAliases resources.limits.cpu
		securityContext.runAsUser securityContext.fsGroup securityContext.sysctls securityContext.seccompProfile
		volumes[0].emptyDir.medium volumes[0].emptyDir.sizeLimit volumes[1] initContainers[0].command
		containers[0].resources.limits.memory containers[0].ports[0].hostPort
		containers[0].volumeMounts[0].readOnly containers[0].volumeMounts[1].mountPath
		containers[0].securityContext.readOnlyRootFilesystem containers[0].securityContext.allowPrivilegeEscalation
		containers[0].securityContext.capabilities`)
	for _, field := range want {
		if !strings.Contains(err.Error(), "spec."+field) {
			t.Errorf("%s is not named", field)
		}
	}
	if got := strings.Count(err.Error(), "spec."); got != len(want) {
		t.Errorf("%d fields are named, want %d: %v", got, len(want), err)
	}
}

func TestCheckPassesWhatHoldsAnyway(t *testing.T) {
	must(t, checkPod(podOf(t, fmt.Sprintf(`
hostNetwork: true
hostname: db-0
dnsConfig: {}
securityContext: {runAsUser: %d, runAsNonRoot: %t, seccompProfile: {type: Unconfined}}
volumes: [{name: a, secret: {}}, {name: b, persistentVolumeClaim: {claimName: b}}]
containers:
- command: [x]
  resources: {requests: {memory: 1Gi}}
  ports: [{containerPort: 80, hostPort: 80}]
  volumeMounts: [{name: a, mountPath: /data, readOnly: true}, {name: b, mountPath: /data2}]
  securityContext: {privileged: false, capabilities: {}, readOnlyRootFilesystem: false}
`, os.Geteuid(), os.Geteuid() != 0))))
}
