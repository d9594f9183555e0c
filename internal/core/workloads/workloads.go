package workloads

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/manifest"
)

// HostClass is the runtime class of pods that run as host processes.
const HostClass = "host"

// Machine is where the pods are to run, in Go's names.
type Machine struct {
	OS, Arch string
	// MaxReplicas caps each workload's replicas, unless it is 0.
	MaxReplicas int32
	// HasDataPlane says that containers reach Services as in a cluster, and not through /etc/hosts.
	HasDataPlane bool
}

// Set is the workloads and Services that some manifests ask for.
type Set struct {
	Workloads []*Workload
	// Pods has the first pod of each workload that wants any, for checks that need no agent.
	Pods     []Pod
	Services []*v1.Service
	// Objects holds every object of the manifests.
	Objects  map[manifest.Key]*manifest.Object
	Problems manifest.Problems
	// Refused holds the workloads that cannot run as they are written. They stay as they were.
	Refused map[manifest.Key]bool

	claims  []*v1.PersistentVolumeClaim
	volumes []*manifest.Object
	// namespaces has the first namespace that holds an object, by its kind and name.
	namespaces map[manifest.Key]string
}

// Pod is a pod that is to run. It has no UID or node yet.
type Pod struct {
	*v1.Pod
	From *manifest.Object
	// Replicas is how many pods like it run at once.
	Replicas int32
}

// specField returns the path in the manifest of a field of the pod's spec.
func (p Pod) specField(field string) string {
	switch p.From.Kind {
	case kindPod:
		return "spec." + field
	case kindCronJob:
		return "spec.jobTemplate.spec.template.spec." + field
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

// SharesHostNetwork reports whether a pod has no network of its own.
func SharesHostNetwork(pod *v1.Pod) bool { return pod.Spec.HostNetwork || OnHost(pod) }

// New works out the set for some objects, whose keys are distinct.
func New(objects []*manifest.Object, machine Machine) *Set {
	s := &Set{Objects: make(map[manifest.Key]*manifest.Object, len(objects)), namespaces: map[manifest.Key]string{}, Refused: map[manifest.Key]bool{}}
	for _, object := range objects {
		s.Objects[object.Key] = object
		anywhere := manifest.Key{Kind: object.Kind, Name: object.Name}
		s.namespaces[anywhere] = min(object.Namespace, cmp.Or(s.namespaces[anywhere], object.Namespace))
	}
	var others []*manifest.Object
	for _, object := range objects {
		switch value := object.Value.(type) {
		case nil:
			others = append(others, object)
		case *v1.ConfigMap, *v1.Secret, *v1.Service:
			// These run nothing. Pods find them in s.Objects.
		case *v1.PersistentVolumeClaim:
			s.claims = append(s.claims, value)
		case *v1.PersistentVolume:
			s.addVolume(object, value)
		default:
			s.addWorkload(object, machine)
		}
	}
	s.assignNames()
	for _, w := range s.Workloads {
		s.addFirstPod(w)
	}
	s.addServices(objects, machine)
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

func (s *Set) addWorkload(object *manifest.Object, machine Machine) {
	w := &Workload{From: object, Template: templateOf(object)}
	field, why := "", whyNeverApplied(object.Value.GetAnnotations())
	if owner := s.controllerOf(object); why == "" && owner != nil {
		why = fmt.Sprintf("it belongs to %s", owner.Key)
	}
	if why == "" {
		field, why = whyWrongPlatform(Pod{Pod: w.Template, From: object}, machine)
	}
	if why != "" {
		s.notef(object, field, "skipped: %s", why)
		return
	}
	if spec := &w.Template.Spec; spec.DNSPolicy != v1.DNSNone && (!machine.HasDataPlane || OnHost(w.Template)) {
		spec.DNSPolicy = v1.DNSDefault // It has no cluster DNS to ask.
	}
	s.setReplicas(w, machine)
	s.setStrategy(w)
	s.setOrder(w)
	s.Workloads = append(s.Workloads, w)
}

// controllerOf finds the workload that made a saved object, as in the output of
// `kubectl get all`. To run both would run it twice.
func (s *Set) controllerOf(object *manifest.Object) *manifest.Object {
	ref := metav1.GetControllerOfNoCopy(object.Value)
	if ref == nil {
		return nil
	}
	keys := []manifest.Key{{Kind: ref.Kind, Namespace: object.Namespace, Name: ref.Name}}
	if ref.Kind == "ReplicaSet" {
		name := strings.TrimSuffix(ref.Name, "-"+object.Value.GetLabels()[appsv1.DefaultDeploymentUniqueLabelKey])
		keys = slices.Insert(keys, 0, manifest.Key{Kind: "Deployment", Namespace: object.Namespace, Name: name})
	}
	for _, key := range keys {
		if owner := s.Objects[key]; owner != nil && owner != object && manifest.Template(owner.Value) != nil {
			return owner
		}
	}
	return nil
}

// addFirstPod finishes a workload's template, and notes what its pods will lack.
func (s *Set) addFirstPod(w *Workload) {
	template := Pod{Pod: w.Template, From: w.From}
	ignored := s.detach(template)
	if field, _ := askedFor(w.From); w.Replicas == 0 {
		s.notef(w.From, field, "runs no pod: it is 0")
		return
	}
	if isSuspended(w.From) {
		s.notef(w.From, "spec.suspend", "runs no pod: it is suspended")
		return
	}
	if len(ignored) > 0 {
		s.notef(w.From, "", "without a cluster these have no effect: %s", strings.Join(ignored, ", "))
	}
	w.lacksObjects = s.checkReferences(template)
	s.Pods = append(s.Pods, Pod{w.FirstPod(), w.From, w.Replicas})
}

// assignNames gives each workload a name for its pods that no other has. Workloads of different
// kinds may share a name, and then get a suffix. The names of Pods and StatefulSets cannot change.
func (s *Set) assignNames() {
	ranks := []string{kindPod, kindStatefulSet, "Deployment", "DaemonSet", kindJob, "ReplicaSet", "ReplicationController", kindCronJob}
	byRank := slices.SortedStableFunc(slices.Values(s.Workloads), func(a, b *Workload) int {
		return cmp.Compare(slices.Index(ranks, a.From.Kind), slices.Index(ranks, b.From.Kind))
	})
	taken, clashing := map[types.NamespacedName]*manifest.Object{}, map[*Workload]bool{}
	for _, w := range byRank {
		named := func(name string) types.NamespacedName {
			return types.NamespacedName{Namespace: w.From.Namespace, Name: name}
		}
		if fixed := w.From.Kind == kindPod || w.From.Kind == kindStatefulSet; !fixed && taken[named(w.Template.Name)] != nil {
			w.Template.Name += "-" + strings.ToLower(w.From.Kind)
		}
		for _, name := range w.fixedNames() {
			if other := taken[named(name)]; other != nil {
				s.Problems = append(s.Problems, w.From.Problemf(manifest.Error, "metadata.name",
					"the pod name %s is taken by %s at %s:%d", name, other.Key, other.File, other.Line))
				s.Refused[w.From.Key], clashing[w] = true, true
				break
			}
			taken[named(name)] = w.From
		}
	}
	s.Workloads = slices.DeleteFunc(s.Workloads, func(w *Workload) bool { return clashing[w] })
}

// checkReferences warns of ConfigMaps, Secrets and keys that the manifests lack, and reports whether there are any.
func (s *Set) checkReferences(pod Pod) bool {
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
	return len(warned) > 0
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
