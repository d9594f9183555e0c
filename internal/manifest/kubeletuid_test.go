package manifest_test

import (
	"os"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/manifest"
)

// The UIDs are the ones that the kubelet 1.37.2 derives. test/e2e holds keelet to a running one.
func TestKubeletUID(t *testing.T) {
	rich, err := os.ReadFile("testdata/static/control-plane.yaml")
	if err != nil {
		t.Fatal(err)
	}
	const plain = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec: {containers: [{name: c, image: i}]}\n"
	const plainUID = "c8865bef8e15c55877b23d1361e6899a"
	const item = `{"metadata":{"name":"p"},"spec":{"containers":[{"name":"c","image":"i"}]}}`
	with := func(old, replacement string) string { return strings.Replace(plain, old, replacement, 1) }
	for text, want := range map[string]types.UID{
		string(rich): "0467e8ac58a1df304f7400fe2e5a960c",
		plain:        plainUID,
		"# A comment\n" + plain + "---\n" + with("name: p", "name: q"): plainUID,
		`{"apiVersion":"v1","kind":"PodList","items":[` + item + `]}`:  plainUID,

		plain + "status: {phase: Running}":                                  "",
		with("name: p", "name: p, creationTimestamp: 2026-01-01T00:00:00Z"): "",
		with("spec: {", "spec: {resources: {limits: {cpu: 1}}, "):           "",
		with("image: i", "image: i, args: [(v1.Pod)]"):                      "",
	} {
		objects, problems := manifest.Read("pod.yaml", []byte(text), manifest.Options{Static: true})
		if len(objects) == 0 {
			t.Fatalf("%s\n%v", text, problems)
		}
		if got := objects[0].KubeletUID("host:node1file:/m/pod.yaml"); got != want {
			t.Errorf("%s\ngot the UID %q, want %q", text, got, want)
		}
	}
}
