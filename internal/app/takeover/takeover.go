// Package takeover surveys the pods that a kubelet has left on a node, before
// keelet touches any of them. It finds what would not go on as it was, and the UIDs
// that the kubelet gave to static pods. It changes nothing.
package takeover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/manifest"
)

// Runtime is a backend that a kubelet may have used.
type Runtime interface {
	backend.Admitter
	// Foreign returns the pods that a kubelet started, other than the known.
	Foreign(ctx context.Context, known []types.UID) ([]backend.Pod, error)
	// ForeignVolumes describes each of a pod's volumes that the backend lacks.
	ForeignVolumes(pod backend.PodRef) ([]string, error)
}

// API is the API server, as the node may read it.
type API interface {
	// Pods lists the pods that are bound to the node.
	Pods(ctx context.Context) ([]*v1.Pod, error)
}

// Node is what a survey inspects.
type Node struct {
	Name    string
	Runtime Runtime
	// Recorded holds the pods that keelet has taken on already.
	Recorded      []types.UID
	StaticPodPath string
	StaticPodURL  files.Endpoint
	// API is nil without an API server.
	API API
}

// Report is the result of a survey.
type Report struct {
	// Running counts the kubelet's pods that run.
	Running int
	// Obstacles holds one line for each thing that such a pod needs and keelet lacks.
	Obstacles []string
	// Warnings holds one line for each thing that could not be checked.
	Warnings []string
	Legacy
}

// Legacy is what a node must know of the kubelet before it.
type Legacy struct {
	// StaticUIDs holds the UIDs of the kubelet's static pods. They cannot be worked
	// out from the manifests.
	StaticUIDs map[types.NamespacedName]types.UID
	// URLUIDs holds the same for the pods of staticPodURL.
	URLUIDs map[types.NamespacedName]types.UID
}

// Survey fails only if the runtime or the pods' directories cannot be read.
// Without the API server it goes by those, since the server may be one of the pods.
func Survey(ctx context.Context, node Node) (Report, error) {
	pods, err := node.Runtime.Foreign(ctx, node.Recorded)
	if err != nil {
		return Report{}, fmt.Errorf("listing the kubelet's pods: %w", err)
	}
	// Of static pods with one name, the last wins: one that runs, or else the newest.
	slices.SortFunc(pods, func(a, b backend.Pod) int { return compareSandboxes(newest(a), newest(b)) })
	s := &survey{Node: node}
	s.Legacy = Legacy{StaticUIDs: map[types.NamespacedName]types.UID{}, URLUIDs: map[types.NamespacedName]types.UID{}}
	for _, pod := range pods {
		name := types.NamespacedName{Namespace: pod.Ref.Namespace, Name: pod.Ref.Name}
		switch podspec.Source(newest(pod).Origin) {
		case podspec.SourceFile:
			s.StaticUIDs[name] = pod.Ref.UID
		case podspec.SourceURL:
			s.URLUIDs[name] = pod.Ref.UID
		case podspec.SourceAPI, podspec.SourceRun:
			// These are not static pods.
		}
		if newest(pod).Ready {
			s.Running++
			if err := s.examine(ctx, pod); err != nil {
				return Report{}, fmt.Errorf("examining pod %s: %w", pod.Ref, err)
			}
		}
	}
	slices.Sort(s.Obstacles)
	return s.Report, nil
}

func newest(pod backend.Pod) backend.Sandbox { return slices.MaxFunc(pod.Sandboxes, compareSandboxes) }

func compareSandboxes(a, b backend.Sandbox) int {
	switch {
	case a.Ready == b.Ready:
		return a.CreatedAt.Compare(b.CreatedAt)
	case a.Ready:
		return 1
	}
	return -1
}

// survey reads each source when the first pod calls for it.
type survey struct {
	Node
	Report
	manifests, fetched *files.Snapshot
	bound              map[types.UID]*v1.Pod
}

func (s *survey) examine(ctx context.Context, pod backend.Pod) error {
	lacks, err := s.Runtime.ForeignVolumes(pod.Ref)
	if err != nil {
		return err
	}
	var spec *v1.Pod
	switch sandbox := newest(pod); podspec.Source(sandbox.Origin) { //nolint:exhaustive // Any other pod can only be the API server's.
	case podspec.SourceFile:
		spec = s.staticSpec(pod.Ref, sandbox.CreatedAt)
		if spec == nil && s.manifests.Problems.Count(manifest.Error) > 0 {
			lacks = append(lacks, "it would be stopped: keelet can read no manifest for it (see keelet check --static)")
		}
	case podspec.SourceURL:
		if s.StaticPodURL.URL == "" {
			lacks = append(lacks, "it would be stopped: staticPodURL is not set")
		} else {
			spec = s.fetchedSpec(ctx, pod.Ref)
		}
	default:
		spec = s.boundSpec(ctx, pod.Ref.UID)
	}
	if spec != nil {
		lacks = append(lacks, s.lacksOf(spec, pod.Containers)...)
	}
	for _, lack := range lacks {
		s.Obstacles = append(s.Obstacles, fmt.Sprintf("%s: %s", pod.Ref, lack))
	}
	return nil
}

func (s *survey) lacksOf(pod *v1.Pod, containers []backend.Container) (lacks []string) {
	if err := s.Runtime.Admit(pod); err != nil {
		lacks = append(lacks, err.Error())
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if slices.ContainsFunc(containers, func(found backend.Container) bool {
			return found.Name == c.Name && found.State == backend.Running && found.Hash != backend.Hash(&c)
		}) {
			lacks = append(lacks, fmt.Sprintf("container %s would be restarted: its image has changed, or a kubelet older than 1.31 started it", c.Name))
		}
	}
	return lacks
}

// staticSpec returns the manifest of a static pod, if there is one.
func (s *survey) staticSpec(ref backend.PodRef, started time.Time) *v1.Pod {
	if s.manifests == nil {
		s.manifests = &files.Snapshot{}
		if s.StaticPodPath != "" {
			loader := files.Loader{Paths: []string{s.StaticPodPath}, Options: manifest.Options{Static: true}}
			s.manifests = loader.Load()
		}
	}
	object := s.manifestOf(ref, s.manifests)
	if object == nil {
		return nil
	}
	// A kubelet applies an edit within seconds, so mostly this is a rewrite of the same text.
	if file, err := os.Stat(object.File); err == nil && file.ModTime().After(started) {
		s.Warnings = append(s.Warnings, fmt.Sprintf("%s: %s was written after the pod started; "+
			"if it changed while no agent ran, edit it again to have the pod replaced", ref, object.File))
	}
	return specOf(object, ref)
}

// fetchedSpec returns what staticPodURL gives for a pod. While that fails the pod runs
// on, so a failure is no obstacle.
func (s *survey) fetchedSpec(ctx context.Context, ref backend.PodRef) *v1.Pod {
	if s.fetched == nil {
		snapshot, err := s.StaticPodURL.Load(ctx)
		if err == nil && snapshot.Problems.Count(manifest.Error) > 0 {
			err = errors.New("its answer is not valid (see keelet check --static)")
		}
		if err != nil {
			s.Warnings = append(s.Warnings, fmt.Sprintf("the pods of staticPodURL were not checked, and no container of theirs restarts until it can be read: %v", err))
			snapshot = &files.Snapshot{}
		}
		s.fetched = snapshot
	}
	if object := s.manifestOf(ref, s.fetched); object != nil {
		return specOf(object, ref)
	}
	return nil
}

func (s *survey) manifestOf(ref backend.PodRef, in *files.Snapshot) *manifest.Object {
	for _, object := range in.Objects {
		if object.Namespace == ref.Namespace && object.Name+"-"+strings.ToLower(s.Name) == ref.Name {
			return object
		}
	}
	return nil
}

func specOf(object *manifest.Object, ref backend.PodRef) *v1.Pod {
	pod := object.Value.(*v1.Pod).DeepCopy()
	pod.UID = cmp.Or(pod.UID, ref.UID)
	return pod
}

// boundSpec returns the API server's copy of a pod, if it has one and answers.
func (s *survey) boundSpec(ctx context.Context, uid types.UID) *v1.Pod {
	if s.bound == nil && s.API != nil {
		s.bound = map[types.UID]*v1.Pod{}
		pods, err := s.API.Pods(ctx)
		if err != nil {
			s.Warnings = append(s.Warnings, fmt.Sprintf("only the volumes of the API server's pods were checked, not their specs: %v", err))
		}
		for _, pod := range pods {
			s.bound[pod.UID] = pod
		}
	}
	return s.bound[uid]
}
