package files

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelet/keelet/internal/agent/source"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/manifest"
)

// Annotations on pods from files. The agent's records keep them, which is how a
// later process knows the last good pod of a broken file.
const (
	// FileAnnotation is the absolute path of the pod's manifest.
	FileAnnotation = "keelet.io/manifest"
	// ContentAnnotation is the pod's [manifest.Fingerprint].
	ContentAnnotation = "keelet.io/content"
)

// hashAnnotation is where the kubelet repeats a static pod's UID.
const hashAnnotation = "kubernetes.io/config.hash"

// StaticConfig configures the source of static pods.
type StaticConfig struct {
	// Path is staticPodPath: a directory or a file, which need not exist yet. If
	// it is empty there are no static pods.
	Path     string
	NodeName string
	// Rescan is fileCheckFrequency. Changes are seen at once without it, except
	// on file systems that raise no events. Zero means never.
	Rescan time.Duration
	// Inherited holds the UIDs under which a kubelet has started static pods. The
	// manifests found at the start keep them, so that nothing restarts.
	Inherited map[types.NamespacedName]types.UID
	// Started, if set, reports whether the node holds a pod of a UID, with a record or without.
	Started func(types.UID) bool
	Log     *slog.Logger
}

// Static is the source of static pods.
type Static struct {
	config StaticConfig
	// kind is [podspec.SourceURL] where it builds the pods of a [URL].
	kind podspec.Source
	// kubeletUID returns the UID that the kubelet derives, or "" if that cannot be told.
	kubeletUID func(*manifest.Object) types.UID
	// pods are those last delivered.
	pods     []*v1.Pod
	problems manifest.Problems
}

// NewStatic returns the source of static pods.
func NewStatic(config StaticConfig) *Static {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	return &Static{config: config, kind: podspec.SourceFile, kubeletUID: func(object *manifest.Object) types.UID {
		return FileUID(object, config.Path, config.NodeName)
	}}
}

// Kind implements [source.Source].
func (*Static) Kind() podspec.Source { return podspec.SourceFile }

// Run implements [source.Source].
func (s *Static) Run(ctx context.Context, sink source.Sink) error {
	if s.config.Path == "" {
		sink.Replace(nil)
		<-ctx.Done()
		return nil
	}
	loader := Loader{Paths: []string{absolute(s.config.Path)}, Options: manifest.Options{Static: true}, Rescan: s.config.Rescan}
	s.pods = sink.Known()
	for _, pod := range s.pods {
		key := manifest.Key{Kind: "Pod", Namespace: pod.Namespace, Name: strings.TrimSuffix(pod.Name, s.suffix())}
		loader.Prefer(key, pod.Annotations[FileAnnotation])
	}
	loader.Watch(ctx, func(snapshot *Snapshot) { s.deliver(ctx, snapshot, sink) })
	return nil
}

func (s *Static) suffix() string { return "-" + strings.ToLower(s.config.NodeName) }

func (s *Static) deliver(ctx context.Context, snapshot *Snapshot, sink source.Sink) {
	if name, missing := s.inheritedWithoutManifest(snapshot); missing && snapshot.Saving {
		// A kubelet's pod has no record to stand in for its manifest, and would be stopped.
		s.config.Log.InfoContext(ctx, "static pods wait for a manifest that is being saved, which may be this pod's", "pod", name.String())
		return
	}
	problems := slices.Clone(snapshot.Problems)
	for _, path := range snapshot.Missing {
		problems = append(problems, manifest.Problem{Severity: manifest.Note, File: path, Cause: "does not exist yet"})
	}
	var pods []*v1.Pod
	uids := map[types.UID]*manifest.Object{}
	for _, object := range s.runningFirst(snapshot.Objects) {
		pod := s.build(object)
		earlier := Named(s.pods, pod)
		if problem, bad := s.conflict(object, pod, uids); bad {
			problems = append(problems, problem)
			if earlier != nil {
				pods = append(pods, earlier)
			}
			continue
		}
		uids[pod.UID] = object
		if holder := slices.IndexFunc(s.pods, func(p *v1.Pod) bool { return p.UID == pod.UID }); holder >= 0 {
			if earlier = s.pods[holder]; earlier.Annotations[ContentAnnotation] == pod.Annotations[ContentAnnotation] {
				pod = Relocate(earlier, pod.Annotations[FileAnnotation])
			} else {
				// The manifest fixes the UID, but its content makes it another pod.
				sink.Gone(pod.UID)
			}
		}
		pods = append(pods, pod)
	}
	for _, pod := range s.pods {
		if snapshot.Incomplete(pod.Annotations[FileAnnotation]) && Named(pods, pod) == nil && uids[pod.UID] == nil {
			pods = append(pods, pod)
		}
	}
	s.log(ctx, problems)
	s.pods, s.config.Inherited = pods, nil
	sink.Replace(pods)
}

func (s *Static) inheritedWithoutManifest(snapshot *Snapshot) (types.NamespacedName, bool) {
	for name := range s.config.Inherited {
		if !slices.ContainsFunc(snapshot.Objects, func(o *manifest.Object) bool {
			return o.Namespace == name.Namespace && o.Name+s.suffix() == name.Name
		}) {
			return name, true
		}
	}
	return types.NamespacedName{}, false
}

// runningFirst lets a running pod keep a UID that a second manifest also asks for.
func (s *Static) runningFirst(objects []*manifest.Object) []*manifest.Object {
	var running, others []*manifest.Object
	for _, o := range objects {
		if slices.ContainsFunc(s.pods, func(p *v1.Pod) bool { return p.UID == o.Value.GetUID() && p.Name == o.Name+s.suffix() }) {
			running = append(running, o)
		} else {
			others = append(others, o)
		}
	}
	return append(running, others...)
}

// conflict finds what is wrong with a pod only on this node, or beside the others.
func (s *Static) conflict(object *manifest.Object, pod *v1.Pod, uids map[types.UID]*manifest.Object) (manifest.Problem, bool) {
	if causes := validation.IsDNS1123Subdomain(pod.Name); len(causes) > 0 {
		return object.Problemf(manifest.Error, "metadata.name", "with the node's name it is %q: %s", pod.Name, causes[0]), true
	}
	if other := uids[pod.UID]; other != nil {
		return sharedUID(object, other), true
	}
	return manifest.Problem{}, false
}

func sharedUID(object, other *manifest.Object) manifest.Problem {
	return object.Problemf(manifest.Error, "metadata.uid", "already used at %s:%d", other.File, other.Line)
}

// SharedUIDs finds the static pods whose manifests fix another's UID.
func SharedUIDs(pods []*manifest.Object) manifest.Problems {
	var problems manifest.Problems
	holders := map[types.UID]*manifest.Object{}
	for _, pod := range pods {
		if uid := pod.Value.GetUID(); holders[uid] != nil {
			problems = append(problems, sharedUID(pod, holders[uid]))
		} else if uid != "" {
			holders[uid] = pod
		}
	}
	return problems
}

// build makes the pod that the kubelet would.
func (s *Static) build(object *manifest.Object) *v1.Pod {
	pod := object.Value.(*v1.Pod).DeepCopy()
	pod.Name += s.suffix()
	pod.OwnerReferences = nil
	pod.Spec.NodeName = s.config.NodeName
	if s.kind == podspec.SourceFile {
		stay := v1.Toleration{Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoExecute}
		pod.Spec.Tolerations = append(slices.DeleteFunc(pod.Spec.Tolerations, func(t v1.Toleration) bool { return t.MatchToleration(&stay) }), stay)
	}

	content := Stamp(pod, object)
	if s.kind == podspec.SourceURL {
		delete(pod.Annotations, FileAnnotation)
	}
	pod.UID = cmp.Or(pod.UID, s.config.Inherited[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}], s.uidOf(pod, object, content))
	pod.CreationTimestamp = metav1.Now().Rfc3339Copy()
	pod.Annotations[hashAnnotation] = string(pod.UID)
	pod.Annotations[podspec.SourceAnnotation] = string(s.kind)
	pod.Annotations[podspec.SeenAnnotation] = time.Now().UTC().Format("2006-01-02T15:04:05.000000000Z07:00")
	return pod
}

// uidOf gives a new pod the kubelet's UID, so that a kubelet would adopt it, or else its
// fingerprint. A pod keeps its UID while its content is the same, so neither a rename nor
// an upgrade restarts it.
func (s *Static) uidOf(pod *v1.Pod, object *manifest.Object, content string) types.UID {
	if earlier := Named(s.pods, pod); earlier != nil && earlier.Annotations[ContentAnnotation] == content {
		return earlier.UID
	}
	if s.config.Started != nil && s.config.Started(types.UID(content)) {
		return types.UID(content)
	}
	return cmp.Or(s.kubeletUID(object), types.UID(content))
}

func (s *Static) log(ctx context.Context, problems manifest.Problems) {
	levels := map[manifest.Severity]slog.Level{manifest.Error: slog.LevelError, manifest.Warning: slog.LevelWarn, manifest.Note: slog.LevelInfo}
	for _, p := range problems.Since(s.problems) {
		s.config.Log.Log(ctx, levels[p.Severity], "static pod manifest", "at", p.Place(), "problem", p.Detail())
	}
	if s.problems.Count(manifest.Error) > 0 && problems.Count(manifest.Error) == 0 {
		s.config.Log.InfoContext(ctx, "static pod manifests are valid again")
	}
	s.problems = problems
}

// Stamp annotates a pod with its file and its fingerprint, and returns the latter.
func Stamp(pod *v1.Pod, from *manifest.Object) string {
	// A pod that was saved from an agent has them already.
	delete(pod.Annotations, FileAnnotation)
	delete(pod.Annotations, ContentAnnotation)
	content := manifest.Fingerprint(pod)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, ContentAnnotation, content)
	pod.Annotations[FileAnnotation] = absolute(from.File)
	return content
}

// Relocate returns a stamped pod as coming from the given file: the pod itself if
// it does already, and otherwise a copy.
func Relocate(pod *v1.Pod, file string) *v1.Pod {
	if pod.Annotations[FileAnnotation] != file {
		pod = pod.DeepCopy()
		pod.Annotations[FileAnnotation] = file
	}
	return pod
}

// Named returns the pod that has the same namespace and name as another, or nil.
func Named(pods []*v1.Pod, like *v1.Pod) *v1.Pod {
	for _, pod := range pods {
		if pod.Namespace == like.Namespace && pod.Name == like.Name {
			return pod
		}
	}
	return nil
}
