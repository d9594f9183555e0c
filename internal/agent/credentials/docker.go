package credentials

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// FromSecrets returns the logins that pull secrets hold for a repository, such
// as "docker.io/library/nginx". The error names each Secret that is malformed;
// the logins of the others are returned with it.
func FromSecrets(secrets []*v1.Secret, repository string) ([]Login, error) {
	var all []entry
	var errs []error
	for _, secret := range secrets {
		var entries []entry
		var err error
		switch secret.Type {
		case v1.SecretTypeDockerConfigJson:
			entries, err = parseConfigJSON(secret.Data[v1.DockerConfigJsonKey])
		case v1.SecretTypeDockercfg:
			entries, err = parseDockercfg(secret.Data[v1.DockerConfigKey])
		default:
			err = fmt.Errorf("its type is not %s", v1.SecretTypeDockerConfigJson)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("pull secret %q: %w", secret.Name, err))
		}
		for _, e := range entries {
			e.login.Secret = objectOf(&secret.ObjectMeta)
			all = append(all, e)
		}
	}
	return matching(all, repository), errors.Join(errs...)
}

// NodeConfigDirs lists where the kubelet looks for a Docker configuration.
func NodeConfigDirs(rootDir string) []string {
	dirs := []string{rootDir, "."}
	if home, err := os.UserHomeDir(); err == nil {
		dirs = append(dirs, filepath.Join(home, ".docker"), home)
	}
	return append(dirs, "/.docker", "/")
}

// UserConfigDirs lists where `docker login` keeps its configuration.
func UserConfigDirs() []string {
	if dir := os.Getenv("DOCKER_CONFIG"); dir != "" {
		return []string{dir}
	}
	if home, err := os.UserHomeDir(); err == nil {
		return []string{filepath.Join(home, ".docker")}
	}
	return nil
}

// readConfig reads the first config.json that has logins, or else the first
// .dockercfg. The error names the files that were passed over as unreadable.
func readConfig(dirs []string) ([]entry, error) {
	var errs []error
	for _, format := range []struct {
		file  string
		parse func([]byte) ([]entry, error)
	}{{"config.json", parseConfigJSON}, {".dockercfg", parseDockercfg}} {
		for _, dir := range dirs {
			file := filepath.Join(dir, format.file)
			data, err := os.ReadFile(file)
			if err != nil {
				if !errors.Is(err, fs.ErrNotExist) {
					errs = append(errs, err)
				}
				continue
			}
			entries, err := format.parse(data)
			if err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", file, err))
			}
			if len(entries) > 0 {
				return entries, errors.Join(errs...)
			}
		}
	}
	return nil, errors.Join(errs...)
}

// dockerAuth is one registry's part of a Docker configuration.
type dockerAuth struct {
	Username      string `json:"username"`
	Password      string `json:"password"`
	Email         string `json:"email"`
	Auth          string `json:"auth"`
	IdentityToken string `json:"identitytoken"`
	RegistryToken string `json:"registrytoken"`
}

// errMalformed stands in for the decoder's errors, which quote their input.
var errMalformed = errors.New("not a Docker configuration in JSON")

func parseConfigJSON(data []byte) ([]entry, error) {
	var config struct {
		Auths map[string]dockerAuth `json:"auths"`
	}
	if json.Unmarshal(data, &config) != nil {
		return nil, errMalformed
	}
	return entriesOf(config.Auths)
}

func parseDockercfg(data []byte) ([]entry, error) {
	var auths map[string]dockerAuth
	if json.Unmarshal(data, &auths) != nil {
		return nil, errMalformed
	}
	return entriesOf(auths)
}

func entriesOf(auths map[string]dockerAuth) (entries []entry, err error) {
	for _, pattern := range slices.Sorted(maps.Keys(auths)) {
		auth := auths[pattern]
		if auth.Auth != "" {
			pair, decodeErr := base64.RawStdEncoding.DecodeString(strings.TrimRight(auth.Auth, "= \r\n"))
			var ok bool
			if auth.Username, auth.Password, ok = strings.Cut(string(pair), ":"); !ok || decodeErr != nil {
				err = errors.New(`an "auth" field is not user:password in base64`)
				continue
			}
		}
		credential := backend.Credential{
			Username: auth.Username, Password: auth.Password,
			IdentityToken: auth.IdentityToken, RegistryToken: auth.RegistryToken,
		}
		// Docker leaves an empty entry where a helper program holds the login.
		if credential != (backend.Credential{}) {
			entries = append(entries, entry{pattern, Login{Credential: credential, email: auth.Email}})
		}
	}
	return entries, err
}
