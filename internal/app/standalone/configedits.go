package standalone

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/core/workloads"
)

// reportConfigEdits says which pods have an edited ConfigMap or Secret, and which need a restart.
func (s *session) reportConfigEdits(set *workloads.Set, state workloads.State) {
	if s.set == nil {
		return
	}
	for _, edit := range set.ConfigEdits(s.set, s.pods, s.statuses.of, state) {
		name := edit.Key.Kind + " " + s.nameOf(edit.Key)
		if len(edit.Updated)+len(edit.Stale) == 0 {
			s.display.Sayf("%s has changed, and no pod that stays uses what changed", name)
		}
		if len(edit.Updated) > 0 {
			s.display.Sayf("%s has changed, and its files are updated in %s", name, s.namesOf(edit.Updated))
		}
		var stale []*v1.Pod
		var commands []string
		for _, c := range edit.Stale {
			stale = append(stale, c.Pod)
			if command := restartCommand(c); !slices.Contains(commands, command) {
				commands = append(commands, command)
			}
		}
		if len(stale) > 0 {
			s.display.Sayf("%s has changed, and reaches %s only after a restart: %s", name, s.namesOf(slices.Compact(stale)), strings.Join(commands, "; "))
		}
	}
}

func (s *session) namesOf(pods []*v1.Pod) string {
	names := make([]string, len(pods))
	for i, pod := range pods {
		names[i] = s.display.Name(pod)
	}
	return strings.Join(names, ", ")
}

func restartCommand(c workloads.StaleContainer) string {
	key := workloads.KeyOf(c.Pod)
	command := "keelet restart " + strings.ToLower(key.Kind) + "/" + key.Name
	if key.Namespace != metav1.NamespaceDefault {
		command += " -n " + key.Namespace
	}
	if key.Kind == "Pod" && len(c.Pod.Spec.Containers)+len(c.Pod.Spec.InitContainers) > 1 {
		command += " --recreate"
	}
	return command
}
