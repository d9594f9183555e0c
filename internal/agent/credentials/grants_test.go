package credentials_test

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/credentials"
)

const image, imageID = "reg.test:5000/x:1", "sha256:1"

func secretLogin(secret, password string) credentials.Login {
	return credentials.Login{Credential: backend.Credential{Password: password}, Secret: credentials.Object{Name: secret}}
}

func openGrants(t *testing.T, dir, policy string, allowlist ...string) *credentials.Grants {
	t.Helper()
	grants, err := credentials.OpenGrants(dir, policy, allowlist)
	if err != nil {
		t.Fatal(err)
	}
	return grants
}

// idOf knows the image under each name that has its repository.
func idOf(name string) (string, error) {
	if strings.Contains(name, "/x") {
		return imageID, nil
	}
	return "", nil
}

func allows(g *credentials.Grants, name string, logins ...credentials.Login) bool {
	return g.Allows(name, imageID, func() []credentials.Login { return logins }, idOf)
}

func pull(t *testing.T, g *credentials.Grants, login credentials.Login) {
	t.Helper()
	if err := g.Track(image, login, func() (string, bool, error) { return imageID, false, nil }); err != nil {
		t.Fatal(err)
	}
}

func TestPreloadedImagesFollowThePolicy(t *testing.T) {
	for _, c := range []struct {
		policy, allowed string
		want            bool
	}{
		{"", "", true}, {"NeverVerify", "", true}, {"AlwaysVerify", "", false},
		{"NeverVerifyAllowlistedImages", "reg.test:5000/*", true},
		{"NeverVerifyAllowlistedImages", "reg.test:5000/x", true},
		{"NeverVerifyAllowlistedImages", "reg.test:5000/y", false},
	} {
		if got := allows(openGrants(t, t.TempDir(), c.policy, c.allowed), image); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
	if _, err := credentials.OpenGrants(t.TempDir(), "Sometimes", nil); err == nil {
		t.Error("an unknown policy is accepted")
	}
}

func TestPulledImageBelongsToItsLogins(t *testing.T) {
	dir, robot := t.TempDir(), credentials.Login{Account: credentials.Object{Name: "robot"}}
	pull(t, openGrants(t, dir, ""), secretLogin("s", "1"))
	pull(t, openGrants(t, dir, ""), robot)
	g := openGrants(t, dir, "")
	for login, want := range map[credentials.Login]bool{
		{}: false, robot: true, {Account: credentials.Object{Name: "other"}}: false,
		secretLogin("s", "rotated"): true, secretLogin("copy", "1"): true, secretLogin("other", "2"): false,
	} {
		if got := allows(g, "reg.test:5000/x:2", login); got != want {
			t.Errorf("%+v: got %v", login, got)
		}
	}
	pull(t, g, credentials.Login{})
	if !allows(g, image) || allows(g, "another.test/name") {
		t.Error("an anonymous pull must open the image to all, under that name alone")
	}
	records, _ := filepath.Glob(filepath.Join(dir, "image_manager/pulled/*"))
	write(t, "", records[0], "{")
	if allows(g, image) {
		t.Error("a damaged record opens the image")
	}
}

func TestUnfinishedPullDoesNotPassForPreloaded(t *testing.T) {
	for _, unsure := range []bool{false, true} {
		dir := t.TempDir()
		g := openGrants(t, dir, "")
		_ = g.Track(image, secretLogin("s", "1"), func() (string, bool, error) {
			if allows(openGrants(t, dir, ""), image) {
				t.Error("the image is open to all if the agent dies now")
			}
			return "", unsure, context.Canceled
		})
		// A later failure settles nothing.
		g = openGrants(t, dir, "")
		for _, login := range []credentials.Login{{}, secretLogin("other", "2")} {
			_ = g.Track(image, login, func() (string, bool, error) { return "", false, backend.ErrRetry })
		}
		if allows(g, image) == unsure {
			t.Errorf("unsure %v: allowed %v", unsure, unsure)
		}
	}
}

func TestRecordsGoWithTheirImages(t *testing.T) {
	owner := secretLogin("s", "1")
	for name, c := range map[string]struct {
		present     []string
		failure     error
		pulledAgain bool
		wantKept    bool
	}{
		"gone":                      {present: []string{"sha256:other"}},
		"present":                   {present: []string{imageID}, wantKept: true},
		"the listing fails":         {failure: backend.ErrRetry, wantKept: true},
		"pulled during the listing": {pulledAgain: true, wantKept: true},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			g := openGrants(t, dir, "")
			pull(t, g, owner)
			err := g.Prune(func() ([]string, error) {
				if c.pulledAgain {
					pull(t, g, owner)
				}
				return c.present, c.failure
			})
			if !errors.Is(err, c.failure) {
				t.Errorf("got %v, want %v", err, c.failure)
			}
			records, _ := filepath.Glob(filepath.Join(dir, "image_manager/pulled/*"))
			if kept := len(records) == 1; kept != c.wantKept || allows(g, image) == kept {
				t.Errorf("the records are %q; open to all: %v", records, allows(g, image))
			}
		})
	}
}

func TestAPullInProgressCoversEveryNameOfItsImage(t *testing.T) {
	g := openGrants(t, t.TempDir(), "")
	during := func(pulled string, check func()) {
		_ = g.Track(pulled, secretLogin("s", "p"), func() (string, bool, error) {
			check()
			return "", false, backend.ErrRetry
		})
	}
	during(image, func() {
		for _, name := range []string{image, "reg.test:5000/x@sha256:00", "mirror.test/x", imageID} {
			if allows(g, name) {
				t.Errorf("%s passes for a preloaded image", name)
			}
		}
	})
	during("reg.test:5000/other", func() {
		if !allows(g, image) {
			t.Error("the pull of another image holds back a preloaded one")
		}
	})
}
