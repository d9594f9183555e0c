package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/sys/rootless"
)

// inputFlags say which objects `run` and `check` are given.
type inputFlags struct {
	filenames, overrides, images []string
	recursive                    bool
	helm                         files.Helm
	namespace                    string
	replicas                     int32
}

func (f *inputFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.filenames, "filename", "f", nil, "a `PATH`, as for kubectl")
	flags.BoolVarP(&f.recursive, "recursive", "R", false, "read subdirectories too")
	flags.StringArrayVar(&f.helm.Values, "values", nil, "a `FILE` of values for a chart")
	flags.StringArrayVar(&f.helm.Set, "set", nil, "a `KEY=VALUE` for a chart, as for helm")
	flags.StringVar(&f.helm.Release, "release", "", "the `NAME` of a chart's release (default helm's, release-name)")
	flags.StringArrayVar(&f.images, "image", nil, "use another image, as `OLD=NEW`; an OLD without a tag matches every tag")
	flags.StringArrayVar(&f.overrides, "override", nil, "a `PATH` whose objects replace those of the same kind and name")
	flags.StringVarP(&f.namespace, "namespace", "n", metav1.NamespaceDefault, "the namespace of objects that name none")
	flags.Int32Var(&f.replicas, "replicas", 0, "run at most this many replicas of each workload (default as many as it asks for)")
}

func (f *inputFlags) needsPaths(cmd *cobra.Command, args []string) error {
	if len(args)+len(f.filenames) == 0 {
		return fmt.Errorf("%s needs a file, a directory, or - for standard input", cmd.Name())
	}
	return nil
}

func (f *inputFlags) loader(cmd *cobra.Command, args []string) (*files.Loader, error) {
	if f.replicas < 0 {
		return nil, fmt.Errorf("--replicas: want a number from 1 on, or 0 for no cap, not %d", f.replicas)
	}
	paths := slices.Concat(args, f.filenames)
	for _, path := range slices.Concat(paths, f.overrides) {
		switch {
		case path == "":
			return nil, fmt.Errorf("%s was given an empty path", cmd.Name())
		case strings.HasPrefix(path, "http://") || strings.HasPrefix(path, "https://") || strings.HasPrefix(path, "oci://"):
			// The URL is left out, since it may hold a token.
			return nil, fmt.Errorf("keelet fetches no manifests: download them, or pipe them to `keelet %s -`", cmd.Name())
		}
	}
	for _, path := range f.overrides {
		if info, err := os.Stat(path); err != nil || !info.IsDir() && !info.Mode().IsRegular() {
			return nil, fmt.Errorf("--override: %q is no file or directory", path)
		}
	}
	images := map[string]string{}
	for _, text := range f.images {
		old, replacement, _ := strings.Cut(text, "=")
		if old == "" || replacement == "" || strings.ContainsAny(replacement, "=, \t\n") {
			return nil, fmt.Errorf("--image: want OLD=NEW, such as nginx=nginx:1.29, not %q", text)
		}
		if _, repeated := images[old]; repeated {
			return nil, fmt.Errorf("--image: %q is given twice", old)
		}
		images[old] = replacement
	}
	return &files.Loader{
		Paths: paths, Recursive: f.recursive, Helm: f.helm, Images: images, Overrides: f.overrides,
		Input: cmd.InOrStdin(), Options: manifest.Options{Namespace: f.namespace}, Prepare: rootless.AsUser,
	}, nil
}
