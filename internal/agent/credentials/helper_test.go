package credentials_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/credentials"
)

func TestCredentialHelpers(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	for name, script := range map[string]string{
		"store":   `echo "{\"Username\": \"$1 $(cat)\", \"Secret\": \"hunter2\"}"`,
		"token":   `echo '{"Username": "<token>", "Secret": "hunter2"}'`,
		"empty":   `echo credentials not found in native keychain; exit 1`,
		"failing": `echo hunter2; echo hunter2 >&2; exit 3`,
		"garbled": `echo hunter2`,
	} {
		write(t, dir, "docker-credential-"+name, "#!/bin/sh\n"+script)
	}
	write(t, dir, "config.json", `{"credsStore": "store",
		"auths": {"empty.test": {"username": "file"}, "failing.test": {"username": "file"}, "plain.test": {"username": "file"}},
		"credHelpers": {"token.test": "token", "https://empty.test": "empty", "failing.test": "failing", "garbled.test": "garbled",
			"absent.test": "absent", "path.test": "x/../store", "plain.test": ""}}`)
	keyring, err := credentials.NewKeyring(credentials.Options{ConfigDirs: []string{dir}, Helpers: func(*exec.Cmd) {}})
	if err != nil {
		t.Fatal(err)
	}
	for registry, want := range map[string]struct {
		login backend.Credential
		err   string
	}{
		"docker.io":       {login: backend.Credential{Username: "get https://index.docker.io/v1/", Password: "hunter2"}},
		"other.test:5000": {login: backend.Credential{Username: "get other.test:5000", Password: "hunter2"}},
		"token.test":      {login: backend.Credential{IdentityToken: "hunter2"}},
		"empty.test":      {login: backend.Credential{Username: "file"}},
		"plain.test":      {login: backend.Credential{Username: "file"}},
		"failing.test":    {login: backend.Credential{Username: "file"}, err: "docker-credential-failing failed (exit status 3)"},
		"garbled.test":    {err: "not a login in JSON"},
		"absent.test":     {err: "docker-credential-absent, which Docker's configuration names, is not on the PATH"},
		"path.test":       {err: "must have no slash"},
	} {
		logins, err := keyring.Search(t.Context(), registry+"/team/app", nil)
		var got backend.Credential
		if len(logins) > 0 {
			got = logins[0].Credential
		}
		if got != want.login || len(logins) > 1 {
			t.Errorf("%s: got the logins of %q", registry, users(logins))
		}
		if (err == nil) != (want.err == "") || err != nil && (!strings.Contains(err.Error(), want.err) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%s: got the error %v, want %q", registry, err, want.err)
		}
	}

	// A kubelet runs none.
	node, err := credentials.NewKeyring(credentials.Options{ConfigDirs: []string{dir}})
	if err != nil {
		t.Fatal(err)
	}
	if logins := node.Lookup(t.Context(), "docker.io/library/app", nil); len(logins) > 0 {
		t.Errorf("a node got the logins of %q", users(logins))
	}
}
