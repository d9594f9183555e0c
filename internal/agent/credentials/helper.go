package credentials

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelet/keelet/backend"
)

// helperTimeout leaves time to type a keyring's password.
const helperTimeout = time.Minute

// helperFor returns the name of the credential helper that Docker would ask about a registry, or "".
func helperFor(dirs []string, registry string) string {
	for _, dir := range dirs {
		var config struct {
			Helpers map[string]string `json:"credHelpers"`
			Store   string            `json:"credsStore"`
		}
		// The search for logins reports a file that cannot be read.
		data, err := os.ReadFile(filepath.Join(dir, "config.json"))
		if err != nil || json.Unmarshal(data, &config) != nil {
			continue
		}
		for _, pattern := range slices.Sorted(maps.Keys(config.Helpers)) {
			if canonical(pattern) == registry {
				return config.Helpers[pattern]
			}
		}
		return config.Store
	}
	return ""
}

// askHelper returns the login that Docker's credential helper has for a repository, if any.
func (k *Keyring) askHelper(ctx context.Context, repository string) ([]Login, error) {
	registry, _, _ := strings.Cut(repository, "/")
	name := helperFor(k.dirs, registry)
	if name == "" {
		return nil, nil
	}
	if strings.ContainsRune(name, '/') {
		return nil, fmt.Errorf("the credential helper %q in Docker's configuration must have no slash", name)
	}
	program := "docker-credential-" + name
	if registry == "docker.io" {
		registry = "https://index.docker.io/v1/"
	}
	ctx, cancel := context.WithTimeout(ctx, helperTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "get")
	cmd.Stdin, cmd.WaitDelay = strings.NewReader(registry), time.Second
	k.prepareHelper(cmd)
	output, err := cmd.Output()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return nil, fmt.Errorf("%s, which Docker's configuration names, is not on the PATH", program)
	case err != nil && strings.Contains(string(output), "credentials not found"):
		return nil, nil
	case err != nil && !errors.Is(err, exec.ErrWaitDelay): // An agent that the helper starts may keep its pipes.
		// Its output may hold the secret, so the user is shown how to see that.
		return nil, fmt.Errorf("%s failed (%w); `echo %s | %s get` shows why", program, cmp.Or(ctx.Err(), err), registry, program)
	}
	var answer struct{ Username, Secret string }
	if json.Unmarshal(output, &answer) != nil {
		return nil, fmt.Errorf("the answer of %s is not a login in JSON", program)
	}
	switch {
	case answer.Secret == "":
		return nil, nil
	case answer.Username == "<token>":
		return []Login{{Credential: backend.Credential{IdentityToken: answer.Secret}}}, nil
	}
	return []Login{{Credential: backend.Credential{Username: answer.Username, Password: answer.Secret}}}, nil
}
