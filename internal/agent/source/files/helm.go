package files

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/version"
	"github.com/keelet/keelet/internal/manifest"
)

const chartFile = "Chart.yaml"

// Helm has what is passed to helm for each chart.
type Helm struct {
	// Release is the release's name, or empty for helm's default.
	Release     string
	Values, Set []string
}

func (h Helm) isSet() bool { return h.Release != "" || len(h.Values)+len(h.Set) > 0 }

var helm = &tool{
	output: "<helm template>", markers: []string{chartFile}, command: helmCommand,
	inputs: func(l *Loader, dir string) (files, dirs []string) {
		files, dirs = tree(dir)
		return append(append(files, filepath.Join(dir, ".helmignore")), l.Helm.Values...), dirs
	},
}

func helmCommand(l *Loader, dir string) ([]string, error) {
	program, err := exec.LookPath("helm")
	if err != nil {
		return nil, errors.New("a chart needs helm, which is not on the PATH")
	}
	argv := []string{
		program, "template", "--namespace=" + cmp.Or(l.Options.Namespace, metav1.NamespaceDefault), "--kube-version=" + version.KubernetesMinor + ".0",
	}
	for _, file := range l.Helm.Values {
		if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
			return nil, fmt.Errorf("--values %s: want a file that can be read again at each change: %w", file, cmp.Or(errors.Unwrap(err), errNotRegular))
		}
		// helm reads the flag as a line of CSV.
		argv = append(argv, `--values="`+strings.ReplaceAll(absolute(file), `"`, `""`)+`"`)
	}
	for _, value := range l.Helm.Set {
		argv = append(argv, "--set="+value)
	}
	argv = append(argv, "--")
	if l.Helm.Release != "" {
		argv = append(argv, l.Helm.Release)
	}
	return append(argv, absolute(dir)), nil
}

// randomObjects warns of what differs between two renderings. In a cluster a chart can look its
// earlier password up, and `helm template` cannot.
func randomObjects(first, second *parsedFile) (problems manifest.Problems) {
	again := map[manifest.Key]metav1.Object{}
	for _, object := range second.objects {
		again[object.Key] = object.Value
	}
	for _, object := range first.objects {
		if object.Value != nil && !second.incomplete && !reflect.DeepEqual(object.Value, again[object.Key]) {
			problems = append(problems, object.Problemf(manifest.Warning, "",
				"differs at each rendering, so any edit and the next run change it; give a password that a database keeps with --set or --values"))
		}
	}
	return problems
}

var errNotRegular = errors.New("not a regular file")
