package podenv

import (
	"context"
	"errors"
	"iter"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

const (
	// maxHashes bounds what a pod remembers, at 4 MiB. That is 16 MiB of Secrets.
	maxHashes = 1 << 19
	// recallTimeout bounds the wait for the runtime, and again for the API server.
	recallTimeout = time.Second
	// longOutput is less than any length at which output is cut.
	longOutput = 4 << 10

	// Withheld stands for a whole text.
	Withheld = "[withheld: it may hold a Secret that the agent cannot check for]"
)

// secrets is what a pod knows of the secret values that its containers may hold, old
// ones too: a container keeps its environment, and what it has read, when a Secret changes.
type secrets struct {
	mu       sync.Mutex
	redactor Redactor
	// overflowed is set once values have been forgotten for want of room.
	overflowed bool
	// firstDescribed holds the first attempt of each container that this agent process
	// gave its values to, and recalled the earlier runs whose values it has learnt since.
	firstDescribed map[string]uint32
	recalled       []backend.ContainerKey
}

func (s *secrets) remember(values iter.Seq[[]byte]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.redactor.size() > maxHashes {
		s.redactor, s.overflowed = Redactor{}, true
	}
	s.redactor.Add(values)
}

func (s *secrets) noteDescribed(container string, attempt uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.firstDescribed == nil {
		s.firstDescribed = map[string]uint32{}
	}
	if _, ok := s.firstDescribed[container]; !ok {
		s.firstDescribed[container] = attempt
	}
}

func (s *secrets) knows(key backend.ContainerKey) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, described := s.firstDescribed[key.Name]
	return described && key.Attempt >= first || slices.Contains(s.recalled, key)
}

// Redact hides, in the agent's or the runtime's words, the values of the Secrets that
// this agent process has read for the pod.
func (p *Pod) Redact(text string) string {
	p.secrets.mu.Lock()
	defer p.secrets.mu.Unlock()
	return p.secrets.redactor.Replace(text)
}

// RedactOutput is [Pod.Redact] for what a container printed, which may be any value that
// it was ever given. If those cannot all be known, nothing of the text is shown. It waits
// only for a container that an earlier agent process made.
func (p *Pod) RedactOutput(ctx context.Context, key backend.ContainerKey, text string) string {
	return p.RedactOutputs(ctx, []backend.ContainerKey{key}, text)
}

// RedactOutputs is [Pod.RedactOutput] for a text that may come from any of several containers.
func (p *Pod) RedactOutputs(ctx context.Context, keys []backend.ContainerKey, text string) string {
	if text == "" {
		return ""
	}
	for _, key := range keys {
		if p.secrets.knows(key) {
			continue
		}
		if err := p.recall(ctx, key); err != nil {
			return Withheld
		}
	}
	p.secrets.mu.Lock()
	defer p.secrets.mu.Unlock()
	if p.secrets.overflowed {
		return Withheld
	}
	redacted := p.secrets.redactor.Replace(text)
	if len(text) < longOutput {
		return redacted
	}
	// Long output may have been cut inside a value, leaving too little to recognise, so its end is dropped.
	keep := len(redacted) - blockSize
	if last := strings.LastIndex(redacted, hidden); last >= 0 {
		keep = max(keep, last+len(hidden))
	}
	return strings.ToValidUTF8(redacted[:keep], "")
}

// recall learns the secret values of a container that an earlier agent process made.
func (p *Pod) recall(ctx context.Context, key backend.ContainerKey) error {
	pod := p.spec.Load()
	refs := p.secretRefs(pod)
	if len(refs) == 0 {
		return nil
	}
	recallErr := p.recallGiven(ctx, pod, key)
	if class := backend.ClassOf(recallErr); recallErr != nil && class != backend.ErrUnsupported && class != backend.ErrAbsent {
		return recallErr
	}
	// The current values count too: another container may have handed them on.
	ctx, cancel := context.WithTimeout(ctx, recallTimeout)
	defer cancel()
	for _, ref := range refs {
		_, err := p.secret(ctx, ref.Name)
		// A Secret that cannot be read matters only if the backend could not give the container's values.
		if err != nil && recallErr != nil && !errors.Is(err, backend.ErrAbsent) {
			return err
		}
	}
	p.secrets.mu.Lock()
	defer p.secrets.mu.Unlock()
	p.secrets.recalled = append(p.secrets.recalled, key)
	return nil
}

// secretRefs lists the Secrets that the pod's containers use.
func (p *Pod) secretRefs(pod *v1.Pod) (refs []Ref) {
	for _, c := range podspec.Containers(pod) {
		refs = append(refs, p.envRefs(c)...)
		for _, m := range c.VolumeMounts {
			if v := p.volumes[m.Name]; v != nil {
				refs = append(refs, v.refs...)
			}
		}
	}
	refs = slices.DeleteFunc(refs, func(ref Ref) bool { return ref.Kind != Secret })
	slices.SortFunc(refs, func(a, b Ref) int { return strings.Compare(a.Name, b.Name) })
	return slices.Compact(refs)
}

// recallGiven asks the backend what a container holds, and remembers what came from Secrets.
func (p *Pod) recallGiven(ctx context.Context, pod *v1.Pod, key backend.ContainerKey) error {
	recaller, ok := backend.As[backend.Recaller](p.backend)
	if !ok {
		return backend.ErrUnsupported
	}
	c, err := findContainer(pod, key.Name)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, recallTimeout)
	defer cancel()
	given, err := recaller.Recall(ctx, pod, key)
	if err != nil {
		return err
	}
	values := p.secretVariables(ctx, c, given.Env)
	for i, m := range c.VolumeMounts {
		for _, file := range given.Files[i] {
			if v := p.volumes[m.Name]; v != nil && v.mayShowSecret(path.Join(m.SubPath, file.Path), m.SubPathExpr == "") {
				values = append(values, file.Data)
			}
		}
	}
	p.secrets.remember(slices.Values(values))
	return nil
}

// secretVariables returns the values that may have come from a Secret. The keys that
// envFrom once took are not known, so any variable counts that nothing else explains.
func (p *Pod) secretVariables(ctx context.Context, c *v1.Container, env []backend.EnvVar) (values [][]byte) {
	isSecret := map[string]bool{}
	for _, variable := range c.Env {
		isSecret[variable.Name] = variable.ValueFrom != nil && variable.ValueFrom.SecretKeyRef != nil
	}
	// If Services or a ConfigMap cannot be read, their variables count as secret, which is the safe side.
	public, _ := p.serviceVariables(ctx)
	var secretPrefixes []string
	for _, from := range c.EnvFrom {
		switch ref, optional, _ := p.wholeRef(from); ref.Kind {
		case Secret:
			secretPrefixes = append(secretPrefixes, from.Prefix)
		case ConfigMap:
			data, _ := p.data(ctx, ref, optional, false)
			for _, variable := range env {
				if key, ok := strings.CutPrefix(variable.Name, from.Prefix); ok && data.texts[key] == variable.Value {
					public[variable.Name] = variable.Value
				}
			}
		case TrustBundles, CertificateRequests: // envFrom cannot name one.
		}
	}
	for _, variable := range env {
		secret, named := isSecret[variable.Name]
		if !named && public[variable.Name] != variable.Value {
			secret = slices.ContainsFunc(secretPrefixes, func(prefix string) bool { return strings.HasPrefix(variable.Name, prefix) })
		}
		if secret {
			values = append(values, []byte(variable.Value))
		}
	}
	return values
}

// mayShowSecret reports whether a file of the volume may have come from a Secret.
func (v *volume) mayShowSecret(name string, nameIsKnown bool) bool {
	if v.content == nil {
		return false
	}
	isAt := func(item v1.KeyToPath) bool { return path.Clean(item.Path) == name }
	var unnamed, public bool
	for _, s := range v.content.Sources {
		switch {
		case s.Secret != nil && (!nameIsKnown || slices.ContainsFunc(s.Secret.Items, isAt)):
			return true
		case s.Secret != nil:
			unnamed = unnamed || len(s.Secret.Items) == 0
		case s.ConfigMap != nil:
			public = public || slices.ContainsFunc(s.ConfigMap.Items, isAt)
		case s.DownwardAPI != nil:
			public = public || slices.ContainsFunc(s.DownwardAPI.Items, func(item v1.DownwardAPIVolumeFile) bool { return path.Clean(item.Path) == name })
		}
	}
	return unnamed && !public
}
