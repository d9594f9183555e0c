package config

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/internal/testing/jsonedit"
)

// FuzzFile holds that what /configz shows of an accepted file is accepted as a file too, and is then
// shown the same.
func FuzzFile(f *testing.F) {
	kubeadm, err := os.ReadFile("testdata/kubeadm.yaml")
	if err != nil {
		f.Fatal(err)
	}
	path := filepath.Join(f.TempDir(), "k.yaml")
	show := func(t testing.TB, text []byte) ([]byte, error) {
		set := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags := AddFlags(set)
		if err := errors.Join(os.WriteFile(path, text, 0o600), set.Parse([]string{"--config=" + path, "--hostname-override=n"})); err != nil {
			t.Fatal(err)
		}
		c, _, err := flags.Load()
		if err != nil {
			return nil, err
		}
		shown := c.Configz("")
		shown["apiVersion"], shown["kind"] = apiVersion, kind
		encoded, err := json.Marshal(shown)
		if err != nil {
			t.Fatal(err)
		}
		return encoded, nil
	}
	for _, sample := range []string{string(kubeadm), header + `
evictionSoft: {memory.available: 10%}
evictionSoftGracePeriod: {memory.available: 1m}
kubeReserved: {cpu: 100m, memory: 1Gi}
reservedSystemCPUs: 0-1
registerWithTaints: [{key: a, effect: NoSchedule}]
featureGates: {AllBeta: true}
reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]
`} {
		asJSON, err := yaml.YAMLToJSON([]byte(sample))
		shown, refusal := show(f, asJSON)
		if err != nil || refusal != nil {
			f.Fatalf("a sample is refused: %v, %v", err, refusal)
		}
		f.Add([]byte(sample), []byte{})
		f.Add(asJSON, []byte{0, 9, 0, 0})
		f.Add(shown, []byte{})
	}
	f.Fuzz(func(t *testing.T, original, edits []byte) {
		once, err := show(t, jsonedit.Apply(original, edits))
		if err != nil {
			return
		}
		twice, err := show(t, once)
		var first, second any
		if err := errors.Join(err, json.Unmarshal(once, &first), json.Unmarshal(twice, &second)); err != nil {
			t.Fatalf("what is shown is refused: %v\n%s", err, once)
		}
		if diff := cmp.Diff(first, second); diff != "" {
			t.Error(diff)
		}
	})
}
