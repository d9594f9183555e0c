package standalone

import (
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
)

// CheckClaims returns what a run in a root would say of a set's claims. It writes nothing.
func CheckClaims(rootDir string, named Project, manifests *files.Loader, set *workloads.Set) manifest.Problems {
	claims := newRunClaims(Config{RootDir: rootDir, Project: named, Manifests: manifests})
	problems := claims.bind(set, false)
	for _, w := range set.Workloads {
		var users []*v1.Pod
		for _, pod := range w.PodsWithEveryClaim() {
			pod = pod.DeepCopy()
			files.Stamp(pod, w.From)
			users = append(users, pod)
		}
		for _, claim := range claims.want(users) {
			if err := claims.check([]Claim{claim}); err != nil {
				problems = append(problems, w.From.Problemf(manifest.Error, "", "%v", err))
			}
		}
	}
	return problems
}
