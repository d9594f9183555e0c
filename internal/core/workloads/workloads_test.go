package workloads_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
)

const container = `containers: [{name: c, image: i}]`

func setOf(t *testing.T, documents ...string) *workloads.Set {
	t.Helper()
	objects, problems := manifest.Read("f", []byte(strings.Join(documents, "\n---\n")), manifest.Options{})
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	return workloads.New(objects, workloads.Machine{OS: "darwin", Arch: "arm64"})
}

func pod(name, spec string) string {
	return `{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `}, spec: {` + container + `, ` + spec + `}}`
}

func job(spec, policy string) string {
	return `{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {template: {spec: {restartPolicy: ` + policy + `, ` + container + `}}, ` + spec + `}}`
}

const set = `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {serviceName: all, selector: {matchLabels: {a: b}},
  volumeClaimTemplates: [{metadata: {name: data}}],
  template: {metadata: {labels: {a: b}}, spec: {volumes: [{name: data, emptyDir: {}}], ` + container + `}}}}`

func TestAStatefulSetsPodIsTheControllers(t *testing.T) {
	p := setOf(t, set).Pods[0]
	got := []string{
		p.Name, p.Spec.Hostname, p.Spec.Subdomain, p.Labels["a"], p.Labels["statefulset.kubernetes.io/pod-name"],
		p.Labels["apps.kubernetes.io/pod-index"], p.Spec.Volumes[0].PersistentVolumeClaim.ClaimName,
	}
	if diff := cmp.Diff([]string{"db-0", "db-0", "all", "b", "db-0", "0", "data-db-0"}, got); diff != "" || len(p.Spec.Volumes) != 1 {
		t.Errorf("%d volumes\n%s", len(p.Spec.Volumes), diff)
	}
}

func TestWhatIsSkipped(t *testing.T) {
	affinity := func(expression string) string {
		return `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [` + expression + `]}]}}}`
	}
	for document, runs := range map[string]bool{
		pod("p", "os: {name: linux}"):                                                     true, // Containers are Linux's on any machine.
		pod("p", "os: {name: linux}, runtimeClassName: host"):                             false,
		pod("p", "os: {name: windows}"):                                                   false,
		pod("p", "nodeSelector: {kubernetes.io/arch: arm64, disk: ssd}"):                  true,
		pod("p", "nodeSelector: {beta.kubernetes.io/arch: amd64}"):                        false,
		pod("p", affinity("{key: kubernetes.io/arch, operator: In, values: [s390x]}")):    false,
		pod("p", affinity("{key: kubernetes.io/os, operator: NotIn, values: [windows]}")): true,
		pod("p", affinity("{key: zone, operator: In, values: [a]}")):                      true,
		job("suspend: true", "Never"):                                                     false,
		job("completions: 5", "Never"):                                                    true,
	} {
		p := setOf(t, document)
		if noted := regexp.MustCompile("skipped|runs no pod").MatchString(fmt.Sprint(p.Problems)); (len(p.Pods) == 1) != runs || noted == runs {
			t.Errorf("%s: %d pods, %v", document, len(p.Pods), p.Problems)
		}
	}
}

func TestOnlyHooksOfAnInstallRun(t *testing.T) {
	for annotations, runs := range map[string]bool{
		"helm.sh/hook: 'pre-upgrade, Post-Install'":                    true,
		"helm.sh/hook: pre-delete":                                     false,
		"helm.sh/hook: test-install":                                   false,
		"argocd.argoproj.io/hook: PreSync":                             true,
		"argocd.argoproj.io/hook: 'SyncFail,PostSync'":                 true,
		"argocd.argoproj.io/hook: PostDelete":                          false,
		"argocd.argoproj.io/hook: PreDelete":                           false,
		"argocd.argoproj.io/hook: SyncFail":                            false,
		"argocd.argoproj.io/hook: Skip":                                false,
		"argocd.argoproj.io/hook: SyncFail, helm.sh/hook: pre-install": false,
		"argocd.argoproj.io/hook-delete-policy: HookFailed":            true,
		"werf.io/deploy-on: 'install,upgrade'":                         true,
		"werf.io/deploy-on: 'rollback,delete'":                         false,
		"kluctl.io/hook: post-deploy":                                  true,
		"kluctl.io/hook: pre-deploy-upgrade":                           false,
		"kluctl.io/delete: 'true'":                                     false,
	} {
		p := setOf(t, strings.Replace(job("", "Never"), "name: j", "name: j, annotations: {"+annotations+"}", 1))
		if noted := strings.Contains(fmt.Sprint(p.Problems), "skipped"); (len(p.Pods) == 1) != runs || noted == runs {
			t.Errorf("%s: %d pods, %v", annotations, len(p.Pods), p.Problems)
		}
	}
}

func TestTwoFixedNamesClash(t *testing.T) {
	p := setOf(t, set, pod("db-0", ""))
	if len(p.Pods) != 1 || p.Problems.Count(manifest.Error) != 1 || !strings.Contains(p.Problems[0].String(), "taken by Pod db-0 at f:5") {
		t.Errorf("%d pods, %v", len(p.Pods), p.Problems)
	}
}

func TestOnlyWhatAPodWouldWaitForIsWarnedOf(t *testing.T) {
	p := setOf(t,
		`{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: other}}`,
		pod("p", `volumes: [{name: a, secret: {secretName: s}}, {name: b, secret: {secretName: s}}, {name: c, configMap: {name: m, optional: true}}]`))
	want := `f:3: warning: Pod p: spec.volumes[0].secret.secretName: Secret "s" is not in the manifests (but for one in the namespace other); the pod will wait for it`
	if len(p.Problems) != 1 || p.Problems[0].String() != want {
		t.Errorf("got %v", p.Problems)
	}
}
