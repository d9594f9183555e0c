package files

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/version"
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

var errNotRegular = errors.New("not a regular file")
