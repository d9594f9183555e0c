package manifest_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/internal/manifest"
)

const web = `apiVersion: v1
kind: Pod
metadata:
  name: web
  annotations:
    greeting: "héllo 😀 a/b"
spec:
  containers:
  - name: a
    image: busybox:1
    args:
    - |
      one
      two
    resources:
      limits: {cpu: 500m, memory: 1Gi}
  - name: b
    image: busybox:1
    stdin: true
`

const webJSON = `{
	"kind": "Pod", "apiVersion": "v1",
	"metadata": {"name": "web", "annotations": {"greeting": "h\u00e9llo \ud83d\ude00 a\/b"}},
	"spec": {"containers": [
		{"name": "a", "image": "busybox:1", "args": ["one\ntwo\n"], "resources": {"limits": {"cpu": 0.5, "memory": 1073741824}}},
		{"name": "b", "image": "busybox:1", "stdin": true}
	]}
}`

func inUTF16(text string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func edit(old, replacement string) string { return strings.Replace(web, old, replacement, 1) }

func asItem(document string) string {
	return "- " + strings.ReplaceAll(strings.TrimSpace(document), "\n", "\n  ") + "\n"
}

var spellings = map[string]string{
	"CRLF":                strings.ReplaceAll(web, "\n", "\r\n"),
	"CR":                  strings.ReplaceAll(web, "\n", "\r"),
	"BOM":                 "\ufeff" + web,
	"BOM after a marker":  "# first file\n---\n\ufeff" + web,
	"UTF-16LE":            inUTF16("\ufeff"+strings.ReplaceAll(web, "\n", "\r\n"), binary.LittleEndian),
	"UTF-16BE":            inUTF16("\ufeff"+web, binary.BigEndian),
	"JSON":                webJSON,
	"JSON in UTF-16":      inUTF16("\ufeff"+webJSON, binary.LittleEndian),
	"JSON after a marker": "---\n" + webJSON + "\n---\n",
	"JSON stream":         "{}\n" + webJSON + "{}",
	"JSON array":          "[" + webJSON + "]",
	"empty documents":     "---\n# Source: chart/a.yaml\n---\n---   # note\n" + web + "...\n---\nnull\n---\n{}\n---",
	"directive":           "%YAML 1.1\n---\n" + web,
	"List":                "apiVersion: v1\nkind: List\nmetadata: {resourceVersion: \"\"}\nitems:\n" + asItem(web),
	"PodList":             "apiVersion: v1\nkind: PodList\nitems:\n" + asItem(edit("apiVersion: v1\nkind: Pod\n", "")),
	"YAML 1.1 boolean":    edit("stdin: true", "stdin: yes"),
	"other units":         edit("{cpu: 500m, memory: 1Gi}", "{memory: 1024Mi, cpu: '0.5'}"),
	"empty fields":        edit("    stdin: true\n", "    stdin: true\n    env: []\n    securityContext: {}\n    command:\n    tty: false\n"),
	"spelt-out defaults":  edit("spec:\n", "  namespace: default\nspec:\n  restartPolicy: Always\n  terminationGracePeriodSeconds: 3_0\n"),
	"saved from a server": edit("spec:\n", "  resourceVersion: '7'\n  creationTimestamp: 2026-01-01T00:00:00Z\n  generation: 2\nstatus: {phase: Failed, newField: 1}\nspec:\n"),
	"anchors and merges": `{apiVersion: v1, kind: Pod, metadata: {name: web, annotations: {greeting: "héllo 😀 a/b"}}, spec: {containers: [
  {<<: &base {name: unused, image: "busybox:1"}, name: a, args: ["one\ntwo\n"], resources: {limits: {cpu: .5, memory: 1Gi}}},
  {name: b, <<: [*base, {image: other, stdin: true}]}]}}`,
}

func readPod(t *testing.T, content string) *v1.Pod {
	t.Helper()
	objects, problems := manifest.Read("f", []byte(content), manifest.Options{})
	if len(problems) > 0 || len(objects) != 1 {
		t.Fatalf("got %d objects and %v", len(objects), problems)
	}
	return objects[0].Value.(*v1.Pod)
}

func TestAnotherSpellingIsTheSamePod(t *testing.T) {
	want := manifest.Fingerprint(readPod(t, web))
	for name, content := range spellings {
		t.Run(name, func(t *testing.T) {
			if pod := readPod(t, content); manifest.Fingerprint(pod) != want {
				t.Errorf("another pod:\n%s", cmp.Diff(readPod(t, web), pod))
			}
		})
	}
}

func TestAnotherMeaningIsAnotherPod(t *testing.T) {
	seen := map[string]string{}
	for _, content := range []string{
		web,
		edit("1Gi", "1G"),
		edit("500m", "500"),
		edit("500m", "5"),
		edit("    - |\n", "    - ''\n    - |\n"),
		edit("name: web", "name: web\n  namespace: other"),
		edit("name: web", "name: web\n  labels: {a: ''}"),
		edit("stdin: true", "stdin: false"),
		edit("stdin: true", "stdin: true\n    securityContext: {runAsUser: 0}"),
		edit("stdin: true", "stdin: true\n    securityContext: {allowPrivilegeEscalation: false}"),
	} {
		sum := manifest.Fingerprint(readPod(t, content))
		if other, same := seen[sum]; same {
			t.Errorf("one fingerprint for two pods:\n%s", cmp.Diff(other, content))
		}
		seen[sum] = content
	}
}

// A static pod's UID is its fingerprint: a change here restarts every control plane.
func TestFingerprintIsStableAcrossReleases(t *testing.T) {
	if got, want := manifest.Fingerprint(readPod(t, web)), "861852e6791d1364d04d9ccf9c1fcbea"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDefaults(t *testing.T) {
	got := readPod(t, `
apiVersion: v1
kind: Pod
metadata: {generateName: job-}
spec:
  hostNetwork: true
  containers:
  - name: a
    image: registry.example:5000/app
    env: [{name: DAY, value: 2026-01-02}, {name: ME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
    ports: [{containerPort: 80}]
    readinessProbe: {httpGet: {port: 80}}
    resources: {limits: {cpu: 0.0001}}
  volumes:
  - name: scratch
  - {name: a, configMap: {name: a}}
  - {name: b, secret: {secretName: b, defaultMode: 0400}}
`)
	want := &v1.Pod{}
	if err := yaml.UnmarshalStrict([]byte(`
apiVersion: v1
kind: Pod
metadata: {name: job, namespace: default}
spec:
  hostNetwork: true
  restartPolicy: Always
  dnsPolicy: ClusterFirst
  schedulerName: default-scheduler
  securityContext: {}
  enableServiceLinks: true
  terminationGracePeriodSeconds: 30
  containers:
  - name: a
    image: registry.example:5000/app
    imagePullPolicy: Always
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    env: [{name: DAY, value: "2026-01-02"}, {name: ME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}]
    ports: [{containerPort: 80, hostPort: 80, protocol: TCP}]
    readinessProbe: {httpGet: {port: 80, path: /, scheme: HTTP}, timeoutSeconds: 1, periodSeconds: 10, successThreshold: 1, failureThreshold: 3}
    resources: {limits: {cpu: 1m}, requests: {cpu: 1m}}
  volumes:
  - {name: scratch, emptyDir: {}}
  - {name: a, configMap: {name: a, defaultMode: 420}}
  - {name: b, secret: {secretName: b, defaultMode: 256}}
`), want); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func aliasBomb(leaf string) string {
	bomb := "a0: &a0 [" + leaf + "]\n"
	for i := 1; i < 40; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [*a%d, *a%[3]d]\n", i, i, i-1)
	}
	return bomb
}

func TestWhatResemblesAManifest(t *testing.T) {
	for content, want := range map[string]bool{
		web:                                     true,
		edit("é", "\xe9"):                       true,
		inUTF16("\ufeff"+web, binary.BigEndian): true,
		inUTF16(web, binary.LittleEndian):       true,
		inUTF16(webJSON, binary.BigEndian):      true,
		"a log of some kind: no manifest":       false,
		inUTF16("a log of some kind: no manifest", binary.LittleEndian): false,
		"an editor's swap file\x00\n" + web:                             false,
	} {
		if got := manifest.Resembles([]byte(content)); got != want {
			t.Errorf("%.40q: got %t", content, got)
		}
	}
}

func TestRefusals(t *testing.T) {
	const saveAsUTF8 = "this is not UTF-8, nor UTF-16 with a byte order mark: save the file as UTF-8"
	for name, c := range map[string]struct{ content, want string }{
		"size":                    {strings.Repeat("#", manifest.MaxSize+1), "larger than the limit of 10 MiB"},
		"JSON nesting":            {strings.Repeat("[", 100_000), "limit of 200 levels"},
		"YAML nesting":            {"a: " + strings.Repeat("[", 100_000), "limit of 200 levels"},
		"block nesting":           {strings.Repeat("- ", 300) + "a", "limit of 200 levels"},
		"alias cycle":             {"a: &a [*a]", "limit of 200 levels"},
		"many aliases":            {aliasBomb("x"), "aliases expand beyond the limit"},
		"large aliases":           {aliasBomb(strings.Repeat("x", 20_000)), "aliases expand beyond the limit"},
		"long list":               {edit("stdin: true", "env: ["+strings.Repeat("{},", manifest.MaxItems+1)+"]"), "limit of 10000 items"},
		"vast quantity":           {edit("1Gi", "'1e999999999'"), "out of range"},
		"Latin-1":                 {edit("é", "\xe9"), "f:6: error: " + saveAsUTF8},
		"cut-off UTF-16":          {inUTF16("\ufeff"+web, binary.BigEndian)[:41], "f:2: error: the UTF-16 text has a broken character"},
		"UTF-16LE without a mark": {inUTF16(web, binary.LittleEndian), "f:1: error: " + saveAsUTF8},
		"UTF-16BE without a mark": {inUTF16(web, binary.BigEndian), "f:1: error: " + saveAsUTF8},
	} {
		objects, problems := manifest.Read("f", []byte(c.content), manifest.Options{})
		if len(objects) > 0 || len(problems) != 1 || !strings.Contains(problems[0].String(), c.want) {
			t.Errorf("%s: got %d objects and %v, want %q", name, len(objects), problems, c.want)
		}
	}
}
