package standalone

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
)

// bindingsFile has each bound claim's PersistentVolume, by NAMESPACE/NAME. It outlasts the run,
// so that a new volume or claim never moves a claim away from its data.
func bindingsFile(rootDir string) string { return filepath.Join(rootDir, "bindings.json") }

func readBindings(rootDir string) (map[types.NamespacedName]string, error) {
	var stored map[string]string
	data, err := os.ReadFile(bindingsFile(rootDir))
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot tell which volumes the claims had; repair or remove %s: %w", bindingsFile(rootDir), err)
	}
	bindings := map[types.NamespacedName]string{}
	for claim, volume := range stored {
		namespace, name, _ := strings.Cut(claim, "/")
		bindings[types.NamespacedName{Namespace: namespace, Name: name}] = volume
	}
	return bindings, nil
}

func writeBindings(rootDir string, bindings map[types.NamespacedName]string) error {
	stored := map[string]string{}
	for claim, volume := range bindings {
		stored[claim.String()] = volume
	}
	data, err := json.MarshalIndent(stored, "", "  ")
	if err != nil {
		return err
	}
	return replaceFile(bindingsFile(rootDir), string(data)+"\n")
}

// bind gives the claims of the manifests their PersistentVolumes. While a manifest is broken no
// claim is bound anew, since the volume that suits it best may be in that file.
func (r *runClaims) bind(set *workloads.Set, complete bool) manifest.Problems {
	r.mu.Lock()
	defer r.mu.Unlock()
	earlier, err := readBindings(r.rootDir)
	if err != nil {
		return manifest.Problems{{Severity: manifest.Error, Cause: err.Error()}}
	}
	isDirectory := map[types.NamespacedName]bool{}
	for _, claim := range set.Claims() {
		own, err := claimNamed(r.rootDir, claim.Namespace, claim.Name)
		isDirectory[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = err == nil && r.hasDirectory(own)
	}
	bindings, problems := set.Bind(earlier, isDirectory)
	r.bindings, r.unread = bindings, map[types.NamespacedName]string{}
	next := maps.Clone(earlier)
	for claim, volume := range bindings {
		if earlier[claim] != volume.Name { // It may have taken the volume over.
			maps.DeleteFunc(next, func(_ types.NamespacedName, name string) bool { return name == volume.Name })
		}
		next[claim] = volume.Name
	}
	if !complete {
		for claim, name := range next {
			if volume := bindings[claim]; volume == nil || volume.Name != earlier[claim] {
				r.unread[claim] = name
			}
		}
		return problems
	}
	if !maps.Equal(next, earlier) {
		err = writeBindings(r.rootDir, next)
	}
	if err != nil {
		problems = append(problems, manifest.Problem{Severity: manifest.Warning, Cause: "cannot note which volumes the claims have: " + err.Error()})
	}
	return problems
}

// volumeOf returns a claim's PersistentVolume, or one for its directory, which it creates.
func (r *runClaims) volumeOf(namespace, name string) (*v1.PersistentVolume, error) {
	key := types.NamespacedName{Namespace: namespace, Name: name}
	r.mu.Lock()
	bound, unread := r.bindings[key], r.unread[key]
	r.mu.Unlock()
	if unread != "" {
		return nil, fmt.Errorf("claim %s waits for every manifest to be valid, since it has a PersistentVolume", key)
	}
	if bound != nil {
		return bound, nil
	}
	claim, err := claimNamed(r.rootDir, namespace, name)
	if err == nil {
		r.mu.Lock()
		claim = cmp.Or(r.located[claim], claim)
		r.mu.Unlock()
		err = r.open(claim)
	}
	volume := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	volume.Spec.Local = &v1.LocalVolumeSource{Path: claim.Dir}
	return volume, err
}
