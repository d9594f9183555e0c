// Package credentials finds the logins with which an image may be pulled: in a
// pod's pull secrets, in the node's Docker configuration and through credential
// provider plugins. It also remembers which logins have pulled which image.
//
// No error or log line of this package holds a password or a token.
package credentials

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/backend"
)

// Login is a credential and where it came from. The zero value is anonymous.
type Login struct {
	backend.Credential
	// Secret or Account is set if the login is a pod's own, and not the node's.
	Secret, Account Object

	email string
}

// Object identifies a Secret or a service account.
type Object struct {
	UID       string `json:"uid"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func objectOf(meta *metav1.ObjectMeta) Object {
	return Object{UID: string(meta.UID), Namespace: meta.Namespace, Name: meta.Name}
}

// private reports whether only some pods have the login.
func (l Login) private() bool { return l.Secret != Object{} || l.Account != Object{} }

// fingerprint is the value that the kubelet keeps in its pull records.
func (l Login) fingerprint() string {
	// A struct of strings always encodes.
	text, _ := json.Marshal(struct {
		Username      string `json:"username,omitempty"`
		Password      string `json:"password,omitempty"`
		Email         string `json:"email,omitempty"`
		IdentityToken string `json:"identitytoken,omitempty"`
		RegistryToken string `json:"registrytoken,omitempty"`
	}{l.Username, l.Password, l.email, l.IdentityToken, l.RegistryToken})
	return digest(text)
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// entry is a login for the images that a pattern matches.
type entry struct {
	pattern string
	login   Login
}

// matching returns the logins for a repository, those of the most specific
// pattern first.
func matching(entries []entry, repository string) []Login {
	var found []entry
	for _, e := range entries {
		if matches(e.pattern, repository) {
			found = append(found, entry{canonical(e.pattern), e.login})
		}
	}
	// In reverse order a longer path precedes its prefix, and a name its wildcard.
	slices.SortStableFunc(found, func(a, b entry) int { return cmp.Compare(b.pattern, a.pattern) })
	var logins []Login
	for _, e := range found {
		logins = append(logins, e.login)
	}
	return logins
}

// canonical turns the ways in which people write a registry into host[/path].
func canonical(pattern string) string {
	pattern = strings.TrimPrefix(strings.TrimPrefix(pattern, "https://"), "http://")
	host, rest, _ := strings.Cut(pattern, "/")
	if host == "index.docker.io" {
		host = "docker.io"
	}
	if version, after, ok := strings.Cut(rest, "/"); ok && (version == "v1" || version == "v2") {
		rest = after
	}
	if rest == "" {
		return host
	}
	return host + "/" + rest
}

// matches reports whether a pattern covers a repository. Each label of its host
// is a glob, the ports must be equal, and its path is a prefix.
func matches(pattern, repository string) bool {
	globs, wantPort, prefix := split(canonical(pattern))
	labels, port, rest := split(repository)
	return port == wantPort && strings.HasPrefix(rest, prefix) &&
		slices.EqualFunc(globs, labels, func(glob, label string) bool {
			ok, _ := path.Match(glob, label) // A malformed glob matches nothing.
			return ok
		})
}

func split(name string) (labels []string, port, rest string) {
	host, rest, _ := strings.Cut(name, "/")
	if h, p, err := net.SplitHostPort(host); err == nil {
		host, port = h, p
	}
	return strings.Split(host, "."), port, rest
}
