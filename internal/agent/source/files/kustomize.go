package files

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelet/keelet/internal/base/yaml"
)

var kustomizationNames = []string{"kustomization.yaml", "kustomization.yml", "Kustomization"}

var kustomize = &tool{
	output: "<kustomize build>", markers: kustomizationNames, command: kustomizeCommand,
	inputs: func(_ *Loader, dir string) (files, dirs []string) {
		k := readKustomization(dir)
		return k.files, k.dirs
	},
}

func kustomizeCommand(_ *Loader, dir string) ([]string, error) {
	args := []string{absolute(dir)}
	if readKustomization(dir).hasCharts {
		args = append(args, "--enable-helm")
	}
	if program, err := exec.LookPath("kustomize"); err == nil {
		return append([]string{program, "build"}, args...), nil
	}
	if program, err := exec.LookPath("kubectl"); err == nil {
		return append([]string{program, "kustomize"}, args...), nil
	}
	return nil, errors.New("a kustomization needs kustomize or kubectl, and neither is on the PATH")
}

var (
	// pathFields name a file or a directory, at any depth of a kustomization or a plugin's configuration.
	pathFields = []string{
		"resources", "bases", "components", "crds", "configurations", "patches", "patchesStrategicMerge",
		"path", "paths", "files", "env", "envs", "valuesFile", "additionalValuesFiles", "chartHome", "targetFilePath",
	}
	// pluginFields name the configurations of plugins, which may name more files.
	pluginFields = []string{"generators", "transformers", "validators"}
)

// kustomization is what a build reads on this machine. kustomize cannot be asked for that.
type kustomization struct {
	files, dirs []string
	hasCharts   bool
	// seen has the real paths of the directories, which may name each other.
	seen map[string]bool
}

func readKustomization(dir string) *kustomization {
	k := &kustomization{seen: map[string]bool{}}
	k.addDirectory(absolute(dir))
	return k
}

func (k *kustomization) addDirectory(dir string) {
	// As for kustomize, ".." leads to the parent of a link's target.
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil || k.seen[dir] {
		return
	}
	k.seen[dir] = true
	marked := false
	for _, name := range kustomizationNames {
		found := k.addConfiguration(dir, filepath.Join(dir, name))
		marked = marked || found
	}
	if !marked {
		files, dirs := tree(dir)
		k.files, k.dirs = append(k.files, files...), append(k.dirs, dirs...)
	}
}

// addConfiguration adds a file and all that it names, and reports whether it can be read.
func (k *kustomization) addConfiguration(dir, path string) bool {
	k.files = append(k.files, path)
	content, _, err := readFile(path)
	if err != nil || k.seen[path] {
		return err == nil
	}
	k.seen[path] = true
	documents, _ := yaml.Parse(content) // kustomize reports the errors.
	for _, document := range documents {
		if len(document.Member("helmCharts").Items) > 0 {
			k.hasCharts = true
			k.addPath(dir, "chartHome", "charts")
		}
		k.addNode(dir, "", document)
	}
	return true
}

func (k *kustomization) addNode(dir, field string, n *yaml.Node) {
	for _, item := range n.Items {
		k.addNode(dir, field, item)
	}
	for _, member := range n.Members {
		k.addNode(dir, member.Key, member.Value)
	}
	isInline := n.Scalar == "" || strings.Contains(n.Scalar, "\n")
	if !isInline && (slices.Contains(pathFields, field) || slices.Contains(pluginFields, field)) {
		k.addPath(dir, field, n.Scalar)
	}
}

func (k *kustomization) addPath(dir, field, path string) {
	if _, file, hasKey := strings.Cut(path, "="); hasKey && field == "files" {
		path = file
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	// One that is missing counts too, for when it appears.
	switch info, err := os.Stat(path); {
	case err == nil && info.IsDir():
		if field != "path" { // That may be a path within an object, such as "/".
			k.addDirectory(path)
		}
	case err == nil && !info.Mode().IsRegular():
	case slices.Contains(pluginFields, field):
		k.addConfiguration(dir, path)
	default:
		k.files = append(k.files, path)
	}
}
