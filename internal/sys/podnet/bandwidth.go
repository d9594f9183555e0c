package podnet

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Bandwidth is a pod's limits in bits per second. Zero is no limit.
type Bandwidth struct {
	Ingress uint64 `json:"ingress,omitzero"`
	Egress  uint64 `json:"egress,omitzero"`
}

// Bandwidth reads the limits from the pod's annotations.
func (p Pod) Bandwidth() (Bandwidth, error) {
	ingress, ingressErr := p.rate("kubernetes.io/ingress-bandwidth")
	egress, egressErr := p.rate("kubernetes.io/egress-bandwidth")
	return Bandwidth{ingress, egress}, errors.Join(ingressErr, egressErr)
}

func (p Pod) rate(annotation string) (uint64, error) {
	text, ok := p.Annotations[annotation]
	if !ok {
		return 0, nil
	}
	rate, err := resource.ParseQuantity(text)
	if err != nil || rate.CmpInt64(1e3) < 0 || rate.CmpInt64(1e15) > 0 {
		return 0, fmt.Errorf("the annotation %s is %q, and must be a number of bits per second from 1k to 1P", annotation, text)
	}
	return uint64(rate.Value()), nil
}
