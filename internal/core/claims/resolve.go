package claims

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Object is what a node reads of a ResourceClaim. The API's own type would link much more code.
type Object struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		ReservedFor []Consumer  `json:"reservedFor"`
		Allocation  *Allocation `json:"allocation"`
	} `json:"status"`
}

// Consumer is a pod that may use a claim.
type Consumer struct {
	UID types.UID `json:"uid"`
}

// Allocation has the devices that the scheduler chose for a claim.
type Allocation struct {
	Devices struct {
		Results []Allocated `json:"results"`
	} `json:"devices"`
}

// Allocated is one of them. With AdminAccess or a ShareID, other claims may have it too.
type Allocated struct {
	Driver      string `json:"driver"`
	Pool        string `json:"pool"`
	Device      string `json:"device"`
	AdminAccess bool   `json:"adminAccess"`
	ShareID     string `json:"shareID"`
}

// Names returns those of a pod's claims, each once.
func Names(pod *v1.Pod) (names []string, _ error) {
	for _, c := range pod.Spec.ResourceClaims {
		name, known := nameOf(pod, c)
		if !known {
			return nil, fmt.Errorf("the ResourceClaim for %q has not been made from its template yet", c.Name)
		}
		names = append(names, name)
	}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		names = append(names, extended.ResourceClaimName)
	}
	slices.Sort(names)
	// The control plane may have decided that a template needs no claim.
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" }), nil
}

func nameOf(pod *v1.Pod, c v1.PodResourceClaim) (name string, known bool) {
	if c.ResourceClaimName != nil {
		return *c.ResourceClaimName, true
	}
	for _, status := range pod.Status.ResourceClaimStatuses {
		if status.Name == c.Name {
			return *cmp.Or(status.ResourceClaimName, new("")), true
		}
	}
	return "", false
}

// Check says why a pod may not use a claim.
func Check(pod *v1.Pod, claim *Object) error {
	fromTemplate := slices.ContainsFunc(pod.Spec.ResourceClaims, func(c v1.PodResourceClaim) bool {
		name, _ := nameOf(pod, c)
		return name == claim.Name && c.ResourceClaimName == nil
	})
	switch {
	case fromTemplate && !metav1.IsControlledBy(claim, pod):
		return errors.New("it was not made for this pod, which is not its owner")
	case !slices.Contains(claim.Status.ReservedFor, Consumer{pod.UID}):
		return errors.New("it is not reserved for this pod")
	case claim.Status.Allocation == nil:
		return errors.New("it is not allocated")
	}
	return nil
}

// Use is a container's reference to a claim.
type Use struct {
	Claim string
	// Request is empty if the container gets all of the claim's devices.
	Request string
	// Alias is the pod's name for the claim. It is empty for the one that stands for extended resources.
	Alias string
}

// UsesOf returns a container's references to claims.
func UsesOf(pod *v1.Pod, c *v1.Container) (uses []Use) {
	for _, ref := range c.Resources.Claims {
		for _, declared := range pod.Spec.ResourceClaims {
			if name, _ := nameOf(pod, declared); declared.Name == ref.Name && name != "" {
				uses = append(uses, Use{Claim: name, Request: ref.Request, Alias: ref.Name})
			}
		}
	}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		for _, mapping := range extended.RequestMappings {
			if asked := c.Resources.Requests[v1.ResourceName(mapping.ResourceName)]; mapping.ContainerName == c.Name && !asked.IsZero() {
				uses = append(uses, Use{Claim: extended.ResourceClaimName, Request: mapping.RequestName})
			}
		}
	}
	return uses
}

// includes reports whether a use gives its container a device. One that names no request is for all.
func (u Use) includes(d Device) bool {
	return u.Request == "" || len(d.Requests) == 0 || slices.Contains(d.Requests, u.Request)
}
