package release

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const user = `package user

import (
	"github.com/keelet/keelet"
	"github.com/keelet/keelet/provider"
)

var Node = provider.New(provider.Config{Name: "cloud", Server: &keelet.Server{}})
`

// publish commits the checkout's files to a new repository, and returns the settings with
// which git takes that for keelet's.
func publish(t *testing.T) (env []string) {
	t.Helper()
	repository := t.TempDir()
	env = []string{
		"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
	tree, err := filepath.Abs(checkout)
	must(t, err)
	run(t, repository, env, "git", "init", "--initial-branch=main")
	run(t, repository, env, "git", "--work-tree="+tree, "add", "--all")
	run(t, repository, env, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message=all")
	return env
}

func TestProviderCanBeFetched(t *testing.T) {
	// The made-up versions must stay out of the usual module cache, which serves all other modules.
	run(t, filepath.Join(checkout, "provider"), nil, "go", "list", "-deps")
	proxies := "file://" + run(t, ".", nil, "go", "env", "GOMODCACHE") + "/cache/download," + run(t, ".", nil, "go", "env", "GOPROXY")
	env := append(publish(t), "GOMODCACHE="+t.TempDir(), "GOFLAGS=-modcacherw", "GOPROXY="+proxies, "GONOPROXY=github.com/keelet", "GOSUMDB=off")

	dir := t.TempDir()
	run(t, dir, env, "go", "mod", "init", "example.com/user")
	run(t, dir, env, "go", "get", module+"/provider")
	must(t, os.WriteFile(filepath.Join(dir, "user.go"), []byte(user), 0o644))
	run(t, dir, env, "go", "list", "-deps")

	versions := strings.Fields(run(t, dir, env, "go", "list", "-m", "-f", "{{.Version}}", module, module+"/provider"))
	if len(versions) != 2 || versions[0] != versions[1] {
		t.Errorf("got the versions %q, want the same one of both modules", versions)
	}

	// In the other module cache every dependency would be compiled again, which takes minutes.
	// So the fetched files are compiled with the usual one.
	for _, name := range []string{module, module + "/provider"} {
		fetched := run(t, dir, env, "go", "list", "-m", "-f", "{{.Dir}}", name)
		run(t, dir, nil, "go", "mod", "edit", "-replace="+name+"="+fetched)
	}
	run(t, dir, nil, "go", "build")
}
