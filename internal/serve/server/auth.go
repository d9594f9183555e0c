package server

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/util/cert"
)

// Auth says who may call the API. The zero value admits nobody.
type Auth struct {
	// ClientCAFile holds the authorities of client certificates. It is read
	// again when it changes, unless NoReload is set.
	ClientCAFile string
	NoReload     bool
	// Tokens accepts the bearer tokens that pass a TokenReview.
	Tokens bool
	// Anonymous takes a request without credentials for system:anonymous.
	Anonymous bool
	// AlwaysAllow skips the SubjectAccessReview.
	AlwaysAllow bool
	// Reviewer is nil without an API server. Every review then fails.
	Reviewer Reviewer
	// The TTLs say how long the answers of reviews are kept. Zero keeps none.
	TokenTTL, AllowTTL, DenyTTL time.Duration
}

// Reviewer asks the API server.
type Reviewer interface {
	ReviewToken(ctx context.Context, spec authnv1.TokenReviewSpec) (authnv1.TokenReviewStatus, error)
	ReviewAccess(ctx context.Context, spec authzv1.SubjectAccessReviewSpec) (authzv1.SubjectAccessReviewStatus, error)
}

const (
	reviewTimeout = 10 * time.Second
	// cacheSize bounds the memory that unauthenticated callers' tokens can take.
	cacheSize          = 1024
	groupAuthenticated = "system:authenticated"
)

var errNoReviewer = errors.New("there is no API server to ask")

type guard struct {
	Auth
	node      string
	log       *slog.Logger
	clientCAs *reloading[*x509.CertPool]
	// Both are keyed by a hash, so that no token is kept.
	tokens, decisions *cache.LRUExpireCache
}

func newGuard(config Config) (*guard, error) {
	g := &guard{
		Auth: config.Auth, node: config.NodeName, log: config.Log,
		tokens: cache.NewLRUExpireCache(cacheSize), decisions: cache.NewLRUExpireCache(cacheSize),
	}
	if g.ClientCAFile != "" {
		var err error
		g.clientCAs, err = newReloading(g.log, func() (*x509.CertPool, error) { return cert.NewPool(g.ClientCAFile) }, g.ClientCAFile)
		if err != nil {
			return nil, fmt.Errorf("authentication.x509.clientCAFile: %w", err)
		}
		if g.NoReload {
			g.clientCAs.freeze()
		}
	}
	return g, nil
}

type userKey struct{}

// authenticated passes on the requests of known users.
func (g *guard) authenticated(next http.Handler) handlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		user, err := g.identify(r)
		if err != nil {
			g.log.Debug("a request is not authenticated", "from", r.RemoteAddr, "error", err)
			return failure(http.StatusUnauthorized, "Unauthorized")
		}
		r.Header.Del("Authorization")
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, user)))
		return nil
	}
}

// identify returns the caller. Wrong credentials are an error, and never count as anonymous.
func (g *guard) identify(r *http.Request) (authnv1.UserInfo, error) {
	var failures []error
	if g.clientCAs != nil && len(r.TLS.PeerCertificates) > 0 {
		user, err := g.certificateUser(r.TLS.PeerCertificates)
		if err == nil {
			return user, nil
		}
		failures = append(failures, err)
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); g.Tokens && strings.EqualFold(scheme, "Bearer") && token != "" {
		user, err := g.tokenUser(r.Context(), token)
		if err == nil {
			return user, nil
		}
		failures = append(failures, err)
	}
	switch {
	case len(failures) > 0:
		return authnv1.UserInfo{}, errors.Join(failures...)
	case !g.Anonymous:
		return authnv1.UserInfo{}, errors.New("no credentials")
	}
	return authnv1.UserInfo{Username: "system:anonymous", Groups: []string{"system:unauthenticated"}}, nil
}

// certificateUser verifies at each request, since a connection can outlast a
// certificate or its authority.
func (g *guard) certificateUser(chain []*x509.Certificate) (authnv1.UserInfo, error) {
	opts := x509.VerifyOptions{Roots: g.clientCAs.get(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range chain[1:] {
		opts.Intermediates.AddCert(intermediate)
	}
	if _, err := chain[0].Verify(opts); err != nil {
		return authnv1.UserInfo{}, err
	}
	subject := chain[0].Subject
	return known(authnv1.UserInfo{Username: subject.CommonName, Groups: subject.Organization})
}

func (g *guard) tokenUser(ctx context.Context, token string) (authnv1.UserInfo, error) {
	status, err := reviewed(ctx, g, g.tokens, token, func(ctx context.Context) (authnv1.TokenReviewStatus, time.Duration, error) {
		status, err := g.Reviewer.ReviewToken(ctx, authnv1.TokenReviewSpec{Token: token})
		if !status.Authenticated {
			// A new pod's token can arrive before the API server's cache has that pod, so a refusal is kept only briefly.
			return status, min(g.TokenTTL, g.DenyTTL), err
		}
		return status, g.TokenTTL, err
	})
	if err != nil {
		return authnv1.UserInfo{}, err
	}
	if !status.Authenticated {
		return authnv1.UserInfo{}, errors.New("the API server does not accept the token")
	}
	return known(status.User)
}

func known(user authnv1.UserInfo) (authnv1.UserInfo, error) {
	if user.Username == "" {
		return user, errors.New("the credentials name no user")
	}
	if !slices.Contains(user.Groups, groupAuthenticated) {
		user.Groups = append(slices.Clone(user.Groups), groupAuthenticated)
	}
	return user, nil
}

// authorized passes on a request whose user may use one of the Node's subresources.
func (g *guard) authorized(subresources []string, next handlerFunc) handlerFunc {
	if g.AlwaysAllow {
		return next
	}
	return func(w http.ResponseWriter, r *http.Request) error {
		user, verb := r.Context().Value(userKey{}).(authnv1.UserInfo), verbOf(r.Method)
		asked := fmt.Sprintf("(user=%s, verb=%s, resource=nodes, subresource(s)=%v)", user.Username, verb, subresources)
		denial := failure(http.StatusForbidden, "Forbidden %s", asked)
		for _, subresource := range subresources {
			if allowed, err := g.allows(r.Context(), user, verb, subresource); err != nil {
				g.log.Warn("cannot review a request, so it is denied", "user", user.Username, "error", err)
				denial = failure(http.StatusInternalServerError, "Authorization error %s", asked)
			} else if allowed {
				return next(w, r)
			}
		}
		return denial
	}
}

func verbOf(method string) string {
	switch method {
	case http.MethodGet, http.MethodHead:
		return "get"
	case http.MethodPost:
		return "create"
	case http.MethodPut:
		return "update"
	}
	return strings.ToLower(method)
}

func (g *guard) allows(ctx context.Context, user authnv1.UserInfo, verb, subresource string) (bool, error) {
	spec := authzv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authzv1.ExtraValue{},
		ResourceAttributes: &authzv1.ResourceAttributes{Verb: verb, Version: "v1", Resource: "nodes", Subresource: subresource, Name: g.node},
	}
	for key, values := range user.Extra {
		spec.Extra[key] = authzv1.ExtraValue(values)
	}
	question, err := spec.Marshal()
	if err != nil {
		return false, err
	}
	return reviewed(ctx, g, g.decisions, string(question), func(ctx context.Context) (bool, time.Duration, error) {
		status, err := g.Reviewer.ReviewAccess(ctx, spec)
		if status.Allowed && !status.Denied {
			return true, g.AllowTTL, err
		}
		return false, g.DenyTTL, err
	})
}

// reviewed returns the cached answer to a question, or asks for it. A review
// that fails has no answer, and is not cached.
func reviewed[T any](ctx context.Context, g *guard, answers *cache.LRUExpireCache, question string,
	ask func(context.Context) (answer T, ttl time.Duration, err error),
) (T, error) {
	var none T
	key := sha256.Sum256([]byte(question))
	if answer, ok := answers.Get(key); ok {
		return answer.(T), nil
	}
	if g.Reviewer == nil {
		return none, errNoReviewer
	}
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	answer, ttl, err := ask(ctx)
	if err != nil {
		return none, err
	}
	if ttl > 0 {
		answers.Add(key, answer, ttl)
	}
	return answer, nil
}
