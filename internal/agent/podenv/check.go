package podenv

import (
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

// CheckImages returns what the spec alone shows would keep a pod's containers from
// being made from their images. Each cause is a line of the form "FIELD: CAUSE".
func CheckImages(pod *v1.Pod) error {
	var errs []error
	for field, c := range podspec.Fields(pod) {
		if _, err := parseImageName(c.Image); err != nil {
			errs = append(errs, fmt.Errorf("%s.image: %w", field, err))
		}
		if err := checkNonRoot(pod, c, backend.Image{}); err != nil {
			errs = append(errs, fmt.Errorf("%s.securityContext: %w", field, err))
		}
	}
	return errors.Join(errs...)
}
