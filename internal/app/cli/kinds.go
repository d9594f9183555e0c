package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/serve/local"
)

const (
	kindPod     = "Pod"
	kindService = "Service"
)

// shortNames has kubectl's short name for each kind that the commands take.
var shortNames = map[string]string{
	kindPod: "po", kindService: "svc", "Deployment": "deploy", "StatefulSet": "sts", "DaemonSet": "ds",
	"ReplicaSet": "rs", "ReplicationController": "rc", "Job": "job", "CronJob": "cj",
}

// kindOf returns the kind that a word stands for, as deploy, deployments and deployment.apps do, or "".
func kindOf(word string) string {
	word = strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(word), ".apps"), ".batch")
	for kind, short := range shortNames {
		if lower := strings.ToLower(kind); word == short || word == lower || word == lower+"s" {
			return kind
		}
	}
	return ""
}

// splitKind takes KIND/NAME for any kind but Pod.
func splitKind(arg string) (kind, name string, ok bool) {
	word, name, qualified := strings.Cut(arg, "/")
	kind = kindOf(word)
	return kind, name, qualified && kind != "" && kind != kindPod
}

func slashed(key manifest.Key) string { return strings.ToLower(key.Kind) + "/" + key.Name }

func serviceKey(s workloads.Service) manifest.Key {
	return manifest.Key{Kind: kindService, Namespace: s.Namespace, Name: s.Name}
}

// podsByOwner has the pods of each workload and Service, oldest first.
func podsByOwner(application local.Application) map[manifest.Key][]types.UID {
	owners := map[manifest.Key][]types.UID{}
	for _, w := range application.Workloads {
		owners[w.Key] = nil
		for _, pod := range w.Pods {
			owners[w.Key] = append(owners[w.Key], pod.UID)
		}
	}
	for _, service := range application.Services {
		key := serviceKey(service)
		owners[key] = nil
		for _, endpoint := range service.Endpoints {
			owners[key] = append(owners[key], endpoint.UID)
		}
	}
	return owners
}

// owner finds a workload or a Service, in the same namespaces as a pod, and returns its pods.
func (s *selection) owner(ctx context.Context, kind, name string) (manifest.Key, []types.UID, error) {
	application, err := s.client().Application(ctx)
	if err != nil {
		return manifest.Key{}, nil, err
	}
	owners := podsByOwner(application)
	var namespaces, others []string
	for key := range owners {
		if s.namespace != "" && key.Namespace != s.namespace {
			continue
		}
		if key.Kind == kind && key.Name == name {
			namespaces = append(namespaces, key.Namespace)
		} else if key.Kind == kind || key.Name == name {
			others = append(others, slashed(key))
		}
	}
	slices.Sort(namespaces)
	slices.Sort(others)
	key := manifest.Key{Kind: kind, Namespace: metav1.NamespaceDefault, Name: name}
	switch {
	case len(namespaces) == 0 && len(others) > 0:
		return key, nil, fmt.Errorf("%s %q not found; there is: %s", strings.ToLower(kind), name, strings.Join(slices.Compact(others), ", "))
	case len(namespaces) == 0:
		return key, nil, fmt.Errorf("%s %q not found", strings.ToLower(kind), name)
	case len(namespaces) == 1:
		key.Namespace = namespaces[0]
	case !slices.Contains(namespaces, key.Namespace):
		return key, nil, fmt.Errorf("there is a %s %q in %s: choose with -n", strings.ToLower(kind), name, strings.Join(namespaces, " and in "))
	}
	return key, owners[key], nil
}

// group returns the pods of KIND/NAME, or of the selector if arg is empty. The best to talk to is first.
func (s *selection) group(ctx context.Context, arg string) ([]local.Pod, error) {
	pods, err := s.pods(ctx, "")
	if err != nil {
		return nil, err
	}
	if kind, name, ok := splitKind(arg); ok {
		key, uids, err := s.owner(ctx, kind, name)
		if err != nil {
			return nil, err
		}
		pods = slices.DeleteFunc(pods, func(p local.Pod) bool { return !slices.Contains(uids, p.Pod.UID) })
		if len(pods) == 0 {
			return nil, fmt.Errorf("%s has no pod now; see `keelet get %s`", key, slashed(key))
		}
		slices.SortFunc(pods, func(a, b local.Pod) int { return slices.Index(uids, b.Pod.UID) - slices.Index(uids, a.Pod.UID) })
	}
	if len(pods) == 0 {
		return nil, fmt.Errorf("no pod matches the selector %q", s.labels)
	}
	slices.SortStableFunc(pods, func(a, b local.Pod) int { return unfitness(a) - unfitness(b) })
	return pods, nil
}

// unfitness puts ready pods first, and those that are stopping last.
func unfitness(p local.Pod) int {
	switch {
	case p.Gone || p.Pod.DeletionTimestamp != nil:
		return 2
	case slices.ContainsFunc(p.Pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue }):
		return 0
	}
	return 1
}
