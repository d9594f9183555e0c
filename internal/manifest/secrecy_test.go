package manifest_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/keelet/keelet/internal/manifest"
)

// Each letter of the value is one that no message has.
const secretValue = "ZQXZ9QXZQ"

var secretSpellings = []string{
	"apiVersion: v1\nkind: Secret\nmetadata:\n  name: db\n  labels:\n    a: b\nstringData:\n  password: VALUE\n  user: me\ntype: Opaque\n",
	"stringData:\n  file: |\n    VALUE\n    a=VALUE\n    b: VALUE\nmetadata:\n  name: db\nkind: Secret\napiVersion: v1\n",
	"{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: VALUE, user: 'VALUE'}}",
	"apiVersion: v1\nkind: Secret\nmetadata: {name: db}\ndata: {password: VALUE}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: m}\n",
	"apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Secret, metadata: {name: db}, data: {password: VALUE}}\n",
	"apiVersion: v1\nkind: SecretList\nitems:\n- metadata:\n    name: db\n  data:\n    password: VALUE\n",
	`{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": "VALUE"}}`,
}

// slips returns a text with each single mistake: a character left out or added, or a line left out or moved.
func slips(text string) (all []string) {
	for i := range text {
		all = append(all, text[:i]+text[i+1:])
		for _, added := range []string{" ", "\n", "\n    ", "\t", ",", ":", "'", `"`, "\\", "{", "}", "[", "!", "*", "&", "#", "- ", "? ", "\x01"} {
			all = append(all, text[:i]+added+text[i:])
		}
	}
	lines := strings.SplitAfter(text, "\n")
	for i, line := range lines {
		rest := slices.Delete(slices.Clone(lines), i, i+1)
		all = append(all, strings.Join(rest, ""))
		for j := range rest {
			all = append(all, strings.Join(slices.Insert(slices.Clone(rest), j, line), ""))
		}
	}
	return all
}

func TestNoSlipShowsASecret(t *testing.T) {
	for _, spelling := range secretSpellings {
		text := strings.ReplaceAll(spelling, "VALUE", secretValue)
		// The commonest slip is combined with each other one.
		tight := strings.ReplaceAll(text, ": "+secretValue, ":"+secretValue)
		failures := 0
		for _, slipped := range slices.Concat(slips(text), slips(tight)) {
			_, problems := manifest.Read("f", []byte(slipped), manifest.Options{})
			for _, p := range problems {
				if strings.ContainsAny(p.String(), "ZQX") && failures < 3 {
					failures++
					t.Errorf("%s\nis said of\n%s", p, slipped)
				}
			}
		}
	}
}

func TestAHiddenKeyIsFoundByItsLine(t *testing.T) {
	_, problems := manifest.Read("f", []byte("apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {password:hunter2}"), manifest.Options{})
	want := "f:4: error: Secret db: stringData[…]: what is written here is invalid: a valid config key"
	if len(problems) != 1 || !strings.HasPrefix(problems[0].String(), want) {
		t.Errorf("got %v", problems)
	}
}

func TestASecretsOwnFieldsAreNamed(t *testing.T) {
	_, problems := manifest.Read("f", []byte("{apiVersion: v1, kind: Secret, metadata: {name: null}}"), manifest.Options{})
	if len(problems) != 1 || problems[0].Field != "metadata.name" {
		t.Errorf("got %v", problems)
	}
}
