package podenv

import (
	"context"
	_ "crypto/sha256" // Digests in image names are checked against the linked hashes.
	_ "crypto/sha512" // Likewise.
	"errors"
	"slices"
	"strings"

	"github.com/distribution/reference"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/credentials"
	"github.com/keelet/keelet/internal/base/podspec"
)

// imageRequest is an image that a pod wants from its backend.
type imageRequest struct {
	imager backend.Imager
	spec   backend.ImageSpec
	// ref is the full name, with a registry and a tag or digest.
	ref reference.Named
}

// requestImage returns nil if the backend has no images.
func (p *Pod) requestImage(ctx context.Context, name string) (*imageRequest, error) {
	imager, ok := backend.As[backend.Imager](p.backend)
	if !ok {
		return nil, nil
	}
	ref, err := parseImageName(name)
	if err != nil {
		return nil, err
	}
	sandbox, err := p.bareSandbox(ctx)
	return &imageRequest{imager, backend.ImageSpec{Name: name, Sandbox: sandbox}, reference.TagNameOnly(ref)}, err
}

func parseImageName(name string) (reference.Named, error) {
	ref, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return nil, backend.Errorf(backend.ErrPermanent, "cannot parse image name %q: %w", name, err).WithReason("InvalidImageName")
	}
	return ref, nil
}

// FindImage fails with [backend.ErrAbsent] if the pod must pull the image: it is
// not present, or the pod has yet to show that it may have it.
func (p *Pod) FindImage(ctx context.Context, name string) (backend.Image, error) {
	request, err := p.requestImage(ctx, name)
	if request == nil || err != nil {
		return backend.Image{}, err
	}
	image, err := request.imager.FindImage(ctx, request.spec)
	if err != nil {
		return backend.Image{}, err
	}
	logins := func() []credentials.Login {
		logins, _ := p.logins(ctx, request)
		return logins
	}
	idOf := func(name string) (string, error) {
		other, err := request.imager.FindImage(ctx, backend.ImageSpec{Name: name, Sandbox: request.spec.Sandbox})
		if errors.Is(err, backend.ErrAbsent) {
			return "", nil
		}
		return other.ID, err
	}
	if !p.env.cfg.Grants.Allows(name, image.ID, logins, idOf) {
		return backend.Image{}, backend.Errorf(backend.ErrAbsent, "image %q is present, but the pod has not shown that it may pull it", name)
	}
	return image, nil
}

// PullImage tries each of the pod's and the node's logins for the image in turn,
// or none if there is none.
func (p *Pod) PullImage(ctx context.Context, name string) (backend.Image, error) {
	request, err := p.requestImage(ctx, name)
	if request == nil || err != nil {
		return backend.Image{}, err
	}
	logins, unread := p.logins(ctx, request)
	before := p.changeCount()
	if logins == nil {
		logins = []credentials.Login{{}}
	}
	var failures []string
	for _, login := range logins {
		var image backend.Image
		image, err = p.pullAs(ctx, request, login)
		if err == nil || ctx.Err() != nil {
			return image, err
		}
		failures = union(failures, []string{err.Error()})
	}
	if unread != nil {
		p.warn("FailedToRetrieveImagePullSecret", "The pull was tried without some of its secrets: "+strings.Join(unread, "; "))
		if armed := p.armRetry(before); !armed {
			p.listener.Retry()
		}
	}
	return backend.Image{}, &backend.Error{Class: backend.ClassOf(err), Reason: backend.ReasonOf(err), Err: errors.New(strings.Join(failures, "; "))}
}

func (p *Pod) pullAs(ctx context.Context, request *imageRequest, login credentials.Login) (image backend.Image, err error) {
	spec := request.spec
	if login.Credential != (backend.Credential{}) {
		spec.Credential = &login.Credential
	}
	key := pullKey{runtimeClass(spec.Sandbox.Pod), request.ref.String(), login.Credential}
	err = p.env.cfg.Grants.Track(spec.Name, login, func() (string, bool, error) {
		image, err = p.env.pulls.share(ctx, key, wantsLatest(request), func(ctx context.Context) (backend.Image, error) {
			return request.imager.PullImage(ctx, spec)
		})
		return image.ID, ctx.Err() != nil || backend.ClassOf(err) == backend.ErrUnknown, err
	})
	return image, err
}

// wantsLatest reports whether the pod has the policy Always for an image that is named
// by a tag.
func wantsLatest(request *imageRequest) bool {
	if _, pinned := request.ref.(reference.Digested); pinned {
		return false
	}
	pod, name := request.spec.Sandbox.Pod, request.spec.Name
	return slices.ContainsFunc(podspec.Containers(pod), func(c *v1.Container) bool {
		return c.Image == name && c.ImagePullPolicy == v1.PullAlways
	}) || slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
		return v.Image != nil && v.Image.Reference == name && v.Image.PullPolicy == v1.PullAlways
	})
}

// logins returns the pod's logins for an image and then the node's. It also says
// what is wrong with each pull secret that cannot be used.
func (p *Pod) logins(ctx context.Context, request *imageRequest) (logins []credentials.Login, unread []string) {
	var refs []Ref
	for _, named := range request.spec.Sandbox.Pod.Spec.ImagePullSecrets {
		if named.Name != "" {
			refs = append(refs, p.ref(Secret, named.Name))
		}
	}
	if err := p.prefetch(refs...); err != nil {
		return nil, []string{err.Error()}
	}
	var secrets []*v1.Secret
	for _, ref := range refs {
		if secret, err := p.secret(ctx, ref.Name); err != nil {
			unread = append(unread, readError(ref, err, nil).Error())
		} else {
			secrets = append(secrets, secret)
		}
	}
	repository := request.ref.Name()
	logins, err := credentials.FromSecrets(secrets, repository)
	if err != nil {
		unread = append(unread, strings.Split(err.Error(), "\n")...)
	}
	ofNode, err := p.env.cfg.Keyring.Search(ctx, repository, workload{p})
	if err != nil {
		unread = append(unread, err.Error())
	}
	return append(logins, ofNode...), unread
}
