//go:build e2e

package manifest_test

// The differences from the API server that keelet means to have.

import (
	"regexp"
	"slices"

	"github.com/distribution/reference"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/manifest"
)

// A claim of `keelet run` is a directory, which has no access mode or size.
var ignoredFields = regexp.MustCompile(`^spec\.volumeClaimTemplates\[\d+\]\.spec\.`)

func isAcceptedOnPurpose(refusal *metav1.Status) bool {
	if refusal.Details == nil || len(refusal.Details.Causes) == 0 {
		return false
	}
	return !slices.ContainsFunc(refusal.Details.Causes, func(c metav1.StatusCause) bool { return !ignoredFields.MatchString(c.Field) })
}

// hopeless matches what the API server stores, although the pod could never work under keelet,
// which reports it at once, with its line.
var hopeless = regexp.MustCompile(`\.hostIP: .* must be an IP address` +
	`|\.fileKeyRef\.path: .* must be a relative path` +
	`|\.volumes\[\d+\]\..*(configMap\.name|secret\.name|secret\.secretName|claimName): .* is invalid` +
	`|\.volumeClaimTemplates\[\d+\]\.metadata\.name: .* is already used`)

func isRejectedOnPurpose(problems manifest.Problems) bool {
	return !slices.ContainsFunc(problems, func(p manifest.Problem) bool {
		return p.Severity == manifest.Error && !hopeless.MatchString(p.Detail())
	})
}

// ignoreUnusablePullPolicies clears the policy of an image whose name cannot be parsed.
// Such an image is never pulled, and to change its default would change the fingerprint
// of a static pod, which an upgrade would then replace.
func ignoreUnusablePullPolicies(spec *v1.PodSpec) {
	for _, c := range manifest.Containers(spec) {
		if _, err := reference.ParseNormalizedNamed(c.Image); err != nil {
			c.ImagePullPolicy = ""
		}
	}
	for _, v := range spec.Volumes {
		if v.Image == nil {
			continue
		}
		if _, err := reference.ParseNormalizedNamed(v.Image.Reference); err != nil {
			v.Image.PullPolicy = ""
		}
	}
}
