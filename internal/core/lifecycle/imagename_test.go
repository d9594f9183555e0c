package lifecycle

import "testing"

func TestShownImage(t *testing.T) {
	for _, c := range []struct {
		asked, reported string
		kept            bool
	}{
		{"app", "docker.io/library/app:latest", true},
		{"docker.io/app:1", "docker.io/library/app:1", true},
		{"app:1", "quay.io/app:1", true},
		{"registry.test:5000/app", "registry.test:5000/app:latest", true},
		{"app@sha256:ab", "docker.io/library/app:1", true},
		{"app:1@sha256:ab", "docker.io/library/app@sha256:ab", true},
		{"app@sha256:ab", "sha256:cd", true},
		{"app:1", "", true},
		{"app:2", "docker.io/library/app:1", false},
		{"app", "docker.io/library/app:1", false},
		{"app:1", "docker.io/library/webapp:1", false},
		{"mirror.test/app:1", "docker.io/library/app:1", false},
		{"app@sha256:ab", "private.test/other:1", false},
	} {
		if got, want := statusImage(c.reported, c.asked), map[bool]string{true: c.reported, false: c.asked}[c.kept]; got != want {
			t.Errorf("%s, reported as %q, is shown as %q", c.asked, c.reported, got)
		}
	}
}
