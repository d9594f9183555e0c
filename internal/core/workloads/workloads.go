// Package workloads stands in for a cluster's controllers and scheduler: it works out
// which pods a set of manifests means on one machine, and says what it leaves
// out. It does no I/O.
package workloads

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/manifest"
)

// HostClass is the runtime class of pods that run as host processes.
const HostClass = "host"

// Machine is where the pods are to run, in Go's names.
type Machine struct {
	OS, Arch string
}

// Set is the pods and Services that some manifests ask for.
type Set struct {
	Pods     []Pod
	Services []*v1.Service
	// Objects holds every object of the manifests.
	Objects  map[manifest.Key]*manifest.Object
	Problems manifest.Problems

	// namespaces has the first namespace that holds an object, by its kind and name.
	namespaces map[manifest.Key]string
}

// Pod is a pod that is to run. It has no UID or node yet.
type Pod struct {
	*v1.Pod
	From *manifest.Object
}

// specField returns the path in the manifest of a field of the pod's spec.
func (p Pod) specField(field string) string {
	if p.From.Kind == "Pod" {
		return "spec." + field
	}
	return "spec.template.spec." + field
}

// Refusals turns a backend's objections to the pod into problems at their places in the
// manifest. They are lines of the form "spec.FIELD: CAUSE". The error may be nil.
func (p Pod) Refusals(err error) manifest.Problems {
	if err == nil {
		return nil
	}
	var problems manifest.Problems
	for refusal := range strings.SplitSeq(err.Error(), "\n") {
		field, cause, _ := strings.Cut(refusal, ": ")
		if field, inSpec := strings.CutPrefix(field, "spec."); inSpec && cause != "" {
			problems = append(problems, p.From.Problemf(manifest.Error, p.specField(field), "%s", cause))
		} else {
			problems = append(problems, p.From.Problemf(manifest.Error, "", "%s", refusal))
		}
	}
	return problems
}

// OnHost reports whether a pod runs as host processes.
func OnHost(pod *v1.Pod) bool {
	return pod.Spec.RuntimeClassName != nil && *pod.Spec.RuntimeClassName == HostClass
}

// New works out the set for some objects, whose keys are distinct.
func New(objects []*manifest.Object, machine Machine) *Set {
	s := &Set{Objects: make(map[manifest.Key]*manifest.Object, len(objects)), namespaces: map[manifest.Key]string{}}
	for _, object := range objects {
		s.Objects[object.Key] = object
		anywhere := manifest.Key{Kind: object.Kind, Name: object.Name}
		s.namespaces[anywhere] = min(object.Namespace, cmp.Or(s.namespaces[anywhere], object.Namespace))
	}
	var others []*manifest.Object
	for _, object := range objects {
		switch object.Value.(type) {
		case nil:
			others = append(others, object)
		case *v1.ConfigMap, *v1.Secret, *v1.Service, *v1.PersistentVolumeClaim:
			// These run nothing. Pods find them in s.Objects.
		default:
			s.addWorkload(object, machine)
		}
	}
	s.assignNames()
	for _, pod := range s.Pods {
		s.detach(pod)
		s.checkReferences(pod)
	}
	s.addServices(objects)
	s.noteOthers(others)
	return s
}

func (s *Set) notef(object *manifest.Object, field, format string, args ...any) {
	s.Problems = append(s.Problems, object.Problemf(manifest.Note, field, format, args...))
}

// noteOthers makes one note per kind, since a chart may have dozens of each.
func (s *Set) noteOthers(others []*manifest.Object) {
	count := map[string]int{}
	for _, object := range others {
		count[object.Kind]++
	}
	for _, object := range others {
		if n := count[object.Kind]; n == 1 {
			s.notef(object, "", "skipped: this kind needs a cluster")
		} else if n > 1 {
			s.notef(object, "", "skipped, with %d more of its kind: this kind needs a cluster", n-1)
		}
		count[object.Kind] = 0
	}
}

// assignNames gives each pod a unique name. Workloads of different kinds may share a name,
// so their pods get a suffix. The name of a Pod, or of a StatefulSet's pod, cannot change.
func (s *Set) assignNames() {
	fixed := func(pod Pod) bool { return pod.From.Kind == "Pod" || pod.From.Kind == "StatefulSet" }
	order := []string{"Pod", "StatefulSet", "Deployment", "DaemonSet", "Job"}
	byRank := slices.SortedStableFunc(slices.Values(s.Pods), func(a, b Pod) int {
		return cmp.Compare(slices.Index(order, a.From.Kind), slices.Index(order, b.From.Kind))
	})
	taken := map[string]Pod{}
	name := func(pod Pod) string { return pod.Namespace + "/" + pod.Name }
	for _, pod := range byRank {
		if _, clash := taken[name(pod)]; clash && !fixed(pod) {
			pod.Name += "-" + strings.ToLower(pod.From.Kind)
		}
		if other, clash := taken[name(pod)]; clash {
			s.Problems = append(s.Problems, pod.From.Problemf(manifest.Error, "metadata.name",
				"the pod name %s is taken by %s at %s:%d", pod.Name, other.From.Key, other.From.File, other.From.Line))
			continue
		}
		taken[name(pod)] = pod
	}
	s.Pods = slices.DeleteFunc(s.Pods, func(pod Pod) bool { return taken[name(pod)] != pod })
	for _, pod := range s.Pods {
		if pod.From.Kind != "Pod" {
			s.notef(pod.From, "", "runs as one pod, %s%s", pod.Name, caveats(pod))
		}
	}
}

// checkReferences warns of ConfigMaps, Secrets and keys that the manifests lack.
func (s *Set) checkReferences(pod Pod) {
	warned := map[string]bool{}
	for _, ref := range manifest.References(&pod.Spec) {
		if ref.Optional || ClusterProvided(ref.Kind, ref.Name) {
			continue
		}
		var lacking []string
		if object := s.Objects[manifest.Key{Kind: ref.Kind, Namespace: pod.Namespace, Name: ref.Name}]; object == nil {
			lacking = append(lacking, fmt.Sprintf("%s %q is not in the manifests%s", ref.Kind, ref.Name, s.elsewhere(ref)))
		} else {
			for _, key := range ref.Keys {
				if !hasKey(object.Value, key) {
					lacking = append(lacking, fmt.Sprintf("%s %q has no key %q", ref.Kind, ref.Name, key))
				}
			}
		}
		for _, what := range lacking {
			if !warned[what] {
				s.Problems = append(s.Problems, pod.From.Problemf(manifest.Warning, pod.specField(ref.Field), "%s; the pod will wait for it", what))
			}
			warned[what] = true
		}
	}
}

// elsewhere mentions an object of the same name in another namespace, if there is one.
func (s *Set) elsewhere(ref manifest.Reference) string {
	if namespace := s.namespaces[manifest.Key{Kind: ref.Kind, Name: ref.Name}]; namespace != "" {
		return fmt.Sprintf(" (but for one in the namespace %s)", namespace)
	}
	return ""
}

func hasKey(object metav1.Object, key string) bool {
	var inText, inBytes bool
	switch o := object.(type) {
	case *v1.ConfigMap:
		_, inText = o.Data[key]
		_, inBytes = o.BinaryData[key]
	case *v1.Secret:
		_, inBytes = o.Data[key]
	}
	return inText || inBytes
}
