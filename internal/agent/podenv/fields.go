package podenv

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/quantity"
)

// envField returns a field that a variable can show.
func (p *Pod) envField(pod *v1.Pod, field string, podIPs, hostIPs []string) (string, error) {
	first := func(ips []string) string { return strings.Join(ips[:min(1, len(ips))], "") }
	switch field {
	case "spec.nodeName", "spec.host":
		return pod.Spec.NodeName, nil
	case "spec.serviceAccountName":
		return pod.Spec.ServiceAccountName, nil
	case "status.hostIP":
		return first(hostIPs), nil
	case "status.hostIPs":
		return strings.Join(hostIPs, ","), nil
	case "status.podIP":
		return first(podIPs), nil
	case "status.podIPs":
		return strings.Join(podIPs, ","), nil
	}
	return p.metadataField(pod, field)
}

// metadataField returns a field that a file can show.
func (p *Pod) metadataField(pod *v1.Pod, field string) (string, error) {
	switch field {
	case "metadata.name":
		return pod.Name, nil
	case "metadata.namespace":
		return pod.Namespace, nil
	case "metadata.uid":
		return string(pod.UID), nil
	case "metadata.labels":
		return formatMap(pod.Labels), nil
	case "metadata.annotations":
		return formatMap(p.annotations(pod)), nil
	}
	if rest, ok := strings.CutSuffix(field, "']"); ok {
		if key, ok := strings.CutPrefix(rest, "metadata.labels['"); ok {
			return pod.Labels[key], nil
		}
		if key, ok := strings.CutPrefix(rest, "metadata.annotations['"); ok {
			return p.annotations(pod)[key], nil
		}
	}
	return "", backend.Errorf(backend.ErrPermanent, "fieldRef: %q is not a supported field", field)
}

// annotations returns those that a pod can read. The kubelet adds two about the pod's
// source, which a static pod has already.
func (p *Pod) annotations(pod *v1.Pod) map[string]string {
	if p.origin != podspec.SourceAPI {
		return pod.Annotations
	}
	all := make(map[string]string, len(pod.Annotations)+2)
	maps.Copy(all, pod.Annotations)
	// A time that a restart of the agent does not change leaves the pod's files as they are.
	all[podspec.SeenAnnotation], all[podspec.SourceAnnotation] = pod.CreationTimestamp.UTC().Format(time.RFC3339), string(p.origin)
	return all
}

func formatMap(m map[string]string) string {
	lines := slices.Sorted(maps.Keys(m))
	for i, key := range lines {
		lines[i] = key + "=" + strconv.Quote(m[key])
	}
	return strings.Join(lines, "\n")
}

// resourceField returns a request or a limit in units of the divisor, rounded
// up. A container without a limit shows the pod's, or else the node's.
func resourceField(pod *v1.Pod, node *v1.Node, ref *v1.ResourceFieldSelector, self string) (string, error) {
	c, err := findContainer(pod, cmp.Or(ref.ContainerName, self))
	if err != nil {
		return "", err
	}
	list, rest, _ := strings.Cut(ref.Resource, ".")
	name := v1.ResourceName(rest)
	hugePages := strings.HasPrefix(rest, v1.ResourceHugePagesPrefix)
	known := hugePages || name == v1.ResourceCPU || name == v1.ResourceMemory || name == v1.ResourceEphemeralStorage
	if !known || list != "requests" && list != "limits" {
		return "", backend.Errorf(backend.ErrPermanent, "resourceFieldRef: %q is not a supported resource", ref.Resource)
	}
	amount := c.Resources.Requests[name]
	if list == "limits" {
		amount = c.Resources.Limits[name]
		if amount.IsZero() && !hugePages && pod.Spec.Resources != nil {
			amount = pod.Spec.Resources.Limits[name]
		}
		if amount.IsZero() && !hugePages {
			if node == nil {
				return "", missing("the node's allocatable %s is not known yet", name)
			}
			amount = node.Status.Allocatable[name]
		}
	}
	divisor := ref.Divisor
	value, unit := quantity.Value(&amount), cmp.Or(quantity.Value(&divisor), 1)
	if name == v1.ResourceCPU {
		value, unit = quantity.Milli(&amount), cmp.Or(quantity.Milli(&divisor), 1000)
	}
	units := value / unit
	if value%unit > 0 {
		units++
	}
	return strconv.FormatInt(units, 10), nil
}
