package podenv

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/keelet/keelet/backend"
)

const (
	tokenTimeout = 10 * time.Second
	// tokenRetry is the pause after a failed renewal, and the shortest use of a token.
	tokenRetry  = 10 * time.Second
	maxTokenAge = 24 * time.Hour
)

// tokenKey is what distinguishes the tokens of one pod.
type tokenKey struct {
	audience string
	seconds  int64
}

func tokenKeyOf(s *v1.ServiceAccountTokenProjection) tokenKey {
	return tokenKey{s.Audience, *cmp.Or(s.ExpirationSeconds, new(int64(3600)))}
}

type token struct {
	value          string
	renew, expires time.Time
}

// token returns a token of the pod. While a renewal fails the old one is used, so
// that the other files of its volume still follow their sources.
func (p *Pod) token(ctx context.Context, key tokenKey) (token, error) {
	p.mu.Lock()
	known := p.tokens[key]
	p.mu.Unlock()
	if known != nil && time.Now().Before(known.renew) {
		return *known, nil
	}
	t, err := p.requestToken(ctx, key)
	switch {
	case err == nil:
	case known != nil:
		p.env.cfg.Log.Debug("Cannot renew a token", "pod", backend.RefOf(p.spec.Load()), "err", err)
		t = token{known.value, time.Now().Add(tokenRetry), known.expires}
	default:
		return token{}, backend.Errorf(backend.ErrRetry, "failed to fetch token: %w", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tokens[key] = &t
	return t, nil
}

func (p *Pod) requestToken(ctx context.Context, key tokenKey) (token, error) {
	pod := p.spec.Load()
	spec := authenticationv1.TokenRequestSpec{
		ExpirationSeconds: &key.seconds,
		BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}
	if key.audience != "" {
		spec.Audiences = []string{key.audience}
	}
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	status, err := p.env.cfg.Identity.Token(ctx, pod.Namespace, pod.Spec.ServiceAccountName, spec)
	if err != nil {
		return token{}, err
	}
	// The server may grant less than was asked for. If it seems to grant more, one of the clocks is wrong.
	life := time.Duration(key.seconds) * time.Second
	if granted := time.Until(status.ExpirationTimestamp.Time); granted > 0 {
		life = min(life, granted)
	}
	// The jitter spreads the renewals of pods that started together.
	use := min(life/5*4, maxTokenAge) - rand.N(tokenRetry)
	return token{status.Token, time.Now().Add(max(use, tokenRetry)), status.ExpirationTimestamp.Time}, nil
}

// trustAnchors returns the certificates of the selected bundles, each once.
func (p *Pod) trustAnchors(ctx context.Context, s *v1.ClusterTrustBundleProjection) ([]byte, error) {
	selector, err := metav1.LabelSelectorAsSelector(s.LabelSelector)
	if err != nil {
		return nil, backend.Errorf(backend.ErrPermanent, "clusterTrustBundle.labelSelector: %w", err)
	}
	bundles, err := p.env.cfg.Identity.TrustBundles(ctx)
	if err != nil {
		return nil, backend.Errorf(backend.ErrRetry, "cannot list ClusterTrustBundles: %w", err)
	}
	anchors := map[string]bool{}
	for _, bundle := range bundles {
		byName := s.Name != nil && *s.Name == bundle.Name
		bySigner := s.SignerName != nil && *s.SignerName == bundle.Spec.SignerName && selector.Matches(labels.Set(bundle.Labels))
		if !byName && !bySigner {
			continue
		}
		for _, anchor := range certificatesIn(bundle.Spec.TrustBundle) {
			anchors[string(anchor)] = true
		}
	}
	if len(anchors) == 0 && !isSet(s.Optional) {
		return nil, missing("no ClusterTrustBundle matches %q", *cmp.Or(s.Name, s.SignerName, new("")))
	}
	return []byte(strings.Join(slices.Sorted(maps.Keys(anchors)), "")), nil
}

// workload shows a pod to image credential providers.
type workload struct{ pod *Pod }

func (w workload) ServiceAccount(ctx context.Context) (*v1.ServiceAccount, error) {
	pod, identity := w.pod.spec.Load(), w.pod.env.cfg.Identity
	if identity == nil || pod.Spec.ServiceAccountName == "" {
		return nil, nil
	}
	return identity.ServiceAccount(ctx, pod.Namespace, pod.Spec.ServiceAccountName)
}

func (w workload) Token(ctx context.Context, audience string) (string, error) {
	t, err := w.pod.token(ctx, tokenKey{audience, 3600})
	return t.value, err
}
