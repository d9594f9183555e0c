package standalone

import (
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/sys/volume"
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

// CheckHostPaths warns of each hostPath that this machine does not have, with the type that it names.
func CheckHostPaths(set *workloads.Set) (problems manifest.Problems) {
	for _, pod := range set.Pods {
		for i, v := range pod.Spec.Volumes {
			if v.HostPath == nil {
				continue
			}
			// A path that is wrong on any machine has been refused already.
			if err := volume.CheckHostPath(v.HostPath); err != nil && backend.ClassOf(err) != backend.ErrPermanent {
				problems = append(problems, pod.Warningf(fmt.Sprintf("volumes[%d].hostPath", i), "%v; the pod will wait for it", err))
			}
		}
	}
	return problems
}
