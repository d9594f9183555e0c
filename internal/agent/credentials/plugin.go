package credentials

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/wait"
)

const pluginTimeout = time.Minute

// plugin runs one credential provider and caches its answers.
type plugin struct {
	providerConfig
	program string

	running wait.Locks[cacheKey]

	mu    sync.Mutex
	cache map[cacheKey]answer
}

// cacheKey says to which caller, and to which images, an answer applies.
type cacheKey struct {
	// caller is empty for the node itself.
	caller string
	// scope is a repository, a registry, or empty for all.
	scope string
}

type answer struct {
	entries []entry
	expires time.Time
}

type request struct {
	metav1.TypeMeta
	Image       string            `json:"image"`
	Token       string            `json:"serviceAccountToken,omitempty"`
	Annotations map[string]string `json:"serviceAccountAnnotations,omitempty"`

	account Object
}

type response struct {
	metav1.TypeMeta
	CacheKeyType  string                `json:"cacheKeyType"`
	CacheDuration *metav1.Duration      `json:"cacheDuration"`
	Auth          map[string]dockerAuth `json:"auth"`
}

func (p *plugin) provide(ctx context.Context, repository string, pod Workload) ([]entry, error) {
	if !slices.ContainsFunc(p.MatchImages, func(pattern string) bool { return matches(pattern, repository) }) {
		return nil, nil
	}
	req := &request{TypeMeta: metav1.TypeMeta{APIVersion: p.APIVersion, Kind: "CredentialProviderRequest"}, Image: repository}
	if p.TokenAttributes != nil {
		if applies, err := p.addAccount(ctx, req, pod); !applies {
			return nil, err
		}
	}
	caller := p.callerOf(req)
	registry, _, _ := strings.Cut(repository, "/")
	keys := map[string]cacheKey{"Image": {caller, repository}, "Registry": {caller, registry}, "Global": {caller, ""}}

	// Pods that start together wait for one run, and then find its answer cached.
	release, err := p.running.Lock(ctx, keys["Image"])
	if err != nil {
		return nil, err
	}
	defer release()
	if entries, ok := p.cached(keys["Image"], keys["Registry"], keys["Global"]); ok {
		return entries, nil
	}
	resp, err := p.run(ctx, req)
	if err != nil {
		return nil, err
	}
	key, ok := keys[resp.CacheKeyType]
	if !ok {
		return nil, errors.New("its cacheKeyType is not Image, Registry or Global")
	}
	entries, err := entriesOf(resp.Auth)
	for i := range entries {
		if req.Token != "" && entries[i].login.Password == req.Token && p.TokenAttributes.CacheType != "Token" {
			return nil, errors.New("it returned the pod's token as a password, which needs cacheType Token")
		}
		entries[i].login.Account = req.account
	}
	lifetime := p.DefaultCacheDuration.Duration
	if resp.CacheDuration != nil {
		lifetime = resp.CacheDuration.Duration
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cache[key] = answer{entries, time.Now().Add(lifetime)}
	return entries, err
}

// addAccount puts the pod's service account into a request. It reports whether
// the plugin serves this pod.
func (p *plugin) addAccount(ctx context.Context, req *request, pod Workload) (bool, error) {
	attributes := p.TokenAttributes
	account, err := pod.ServiceAccount(ctx)
	if err != nil {
		return false, err
	}
	if account == nil {
		return !*attributes.RequireServiceAccount, nil
	}
	req.account, req.Annotations = objectOf(&account.ObjectMeta), map[string]string{}
	for _, key := range slices.Concat(attributes.RequiredAnnotations, attributes.OptionalAnnotations) {
		if value, ok := account.Annotations[key]; ok {
			req.Annotations[key] = value
		} else if slices.Contains(attributes.RequiredAnnotations, key) {
			return false, nil
		}
	}
	req.Token, err = pod.Token(ctx, attributes.Audience)
	return err == nil, err
}

func (p *plugin) callerOf(req *request) string {
	switch {
	case req.Token == "":
		return ""
	case p.TokenAttributes.CacheType == "Token":
		return digest([]byte(req.Token))
	}
	return fmt.Sprintf("%q %q", req.account, req.Annotations)
}

func (p *plugin) cached(keys ...cacheKey) ([]entry, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(p.cache, func(_ cacheKey, a answer) bool { return !a.expires.After(now) })
	for _, key := range keys {
		if a, ok := p.cache[key]; ok {
			return a.entries, true
		}
	}
	return nil, false
}

func (p *plugin) run(ctx context.Context, req *request) (*response, error) {
	input, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, pluginTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, p.program, p.Args...)
	cmd.Stdin = bytes.NewReader(append(input, '\n'))
	cmd.WaitDelay = time.Second // A child may keep the pipes open.
	cmd.Env = os.Environ()
	for _, v := range p.Env {
		cmd.Env = append(cmd.Env, v.Name+"="+v.Value)
	}
	output, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		stderr := strings.TrimSpace(string(exit.Stderr))
		if req.Token != "" {
			stderr = strings.ReplaceAll(stderr, req.Token, "<token>")
		}
		return nil, fmt.Errorf("%w: %.1000s", errors.Join(ctx.Err(), err), stderr)
	} else if err != nil {
		return nil, err
	}
	resp := new(response)
	if json.Unmarshal(output, resp) != nil || resp.Kind != "CredentialProviderResponse" || resp.APIVersion != p.APIVersion {
		return nil, fmt.Errorf("its output is not a CredentialProviderResponse of %s", p.APIVersion)
	}
	return resp, nil
}
