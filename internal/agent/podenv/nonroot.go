package podenv

import (
	"cmp"
	"math"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// checkNonRoot refuses a container with runAsNonRoot that could run as root. If
// neither the spec nor the image names a user, only the backend can tell.
func checkNonRoot(pod *v1.Pod, c *v1.Container, image backend.Image) error {
	own, inherited := cmp.Or(c.SecurityContext, &v1.SecurityContext{}), cmp.Or(pod.Spec.SecurityContext, &v1.PodSecurityContext{})
	if !isSet(cmp.Or(own.RunAsNonRoot, inherited.RunAsNonRoot)) {
		return nil
	}
	user := cmp.Or(own.RunAsUser, inherited.RunAsUser, image.UID)
	if user == nil && image.Username != "" {
		return backend.Errorf(backend.ErrPermanent,
			"container has runAsNonRoot and image has non-numeric user (%s): set runAsUser", image.Username)
	}
	if user == nil {
		return nil
	}
	switch {
	case *user == 0 && user == image.UID:
		return backend.Errorf(backend.ErrPermanent, "container has runAsNonRoot and image will run as root: set runAsUser")
	case *user == 0:
		return backend.Errorf(backend.ErrPermanent, "container has runAsNonRoot and runAsUser is 0")
	case *user < 0 || *user > math.MaxInt32: // Cut to 32 bits, it could be 0.
		return backend.Errorf(backend.ErrPermanent, "container has runAsNonRoot and an invalid user ID (%d)", *user)
	}
	return nil
}
