// Package nodelabel knows which labels a node may give itself.
package nodelabel

import (
	"strings"

	kubeletapis "k8s.io/kubelet/pkg/apis"
)

// MaySetItself is NodeRestriction's rule. The API server refuses every write of a Node that breaks it.
func MaySetItself(key string) bool {
	domain, _, found := strings.Cut(key, "/")
	reserved := strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io")
	return !found || !reserved || kubeletapis.IsKubeletLabel(key)
}
