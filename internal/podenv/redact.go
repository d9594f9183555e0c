package podenv

import (
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
)

const (
	// minSecret is the shortest value that is hidden. Shorter ones occur by chance,
	// and hiding them would show what they are.
	minSecret = 4
	// maxRemembered bounds the versions of Secrets that a pod remembers.
	maxRemembered = 64
)

// Redactor returns a replacer that hides the values of Secrets.
func Redactor(secrets []*v1.Secret) *strings.Replacer {
	var values []string
	for _, secret := range secrets {
		for _, value := range secret.Data {
			// Line by line, because messages are often cut short.
			for line := range strings.Lines(string(value)) {
				if line = strings.TrimSpace(line); len(line) >= minSecret {
					quoted := strconv.Quote(line)
					values = append(values, line, quoted[1:len(quoted)-1])
				}
			}
		}
	}
	slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, value := range slices.Compact(values) {
		pairs = append(pairs, value, "[secret]")
	}
	return strings.NewReplacer(pairs...)
}

// Redact hides the values of the Secrets that the pod was given, old ones too: a
// container keeps its environment when a Secret changes.
func (p *Pod) Redact(text string) string {
	p.mu.Lock()
	given := slices.Clone(p.given)
	p.mu.Unlock()
	if text == "" || len(given) == 0 {
		return text
	}
	return Redactor(given).Replace(text)
}

// remember keeps the oldest versions, which are in environments, and the newest.
func (p *Pod) remember(secret *v1.Secret) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if slices.Contains(p.given, secret) {
		return
	}
	if len(p.given) == maxRemembered {
		p.given = slices.Delete(p.given, maxRemembered/2, maxRemembered/2+1)
	}
	p.given = append(p.given, secret)
}
