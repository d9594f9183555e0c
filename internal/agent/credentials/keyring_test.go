package credentials_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/agent/credentials"
)

func pullSecret(name, config string) *v1.Secret {
	return &v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Type: v1.SecretTypeDockerConfigJson,
		Data: map[string][]byte{v1.DockerConfigJsonKey: []byte(config)},
	}
}

func users(logins []credentials.Login) string {
	var names []string
	for _, l := range logins {
		names = append(names, l.Username)
	}
	return strings.Join(names, " ")
}

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestLoginsGoOnlyToTheirRegistry(t *testing.T) {
	secret := pullSecret("s", `{"auths": {
		"https://index.docker.io/v1/": {"auth": "aHViOmE6Yg=="}, "helped.test": {},
		"reg.test": {"username": "host"}, "http://reg.test/v2/team": {"username": "team"},
		"*.test": {"username": "glob"}, "reg.test:5000": {"username": "port"}}}`)
	for repository, want := range map[string]string{
		"docker.io/library/x": "hub", "reg.test/team/x": "team host glob", "reg.test/x": "host glob", "reg.test:5000/x": "port",
		"helped.test/x": "glob", "a.reg.test/x": "", "reg.test.example/x": "", "example/reg.test": "",
	} {
		logins, err := credentials.FromSecrets([]*v1.Secret{secret}, repository)
		if got := users(logins); got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", repository, got, err, want)
		}
		if want == "hub" && logins[0].Password != "a:b" {
			t.Errorf("the password is %q", logins[0].Password)
		}
	}
}

func TestMalformedSecretIsNamedButNotQuoted(t *testing.T) {
	good := &v1.Secret{Type: v1.SecretTypeDockercfg, Data: map[string][]byte{v1.DockerConfigKey: []byte(`{"reg.test": {"username": "old"}}`)}}
	for _, config := range []string{`hush`, `{"auths": {"reg.test": {"auth": "hush"}}}`, `{"auths": {"hush": 1}}`} {
		logins, err := credentials.FromSecrets([]*v1.Secret{pullSecret("bad", config), good}, "reg.test/x")
		if users(logins) != "old" || err == nil || !strings.Contains(err.Error(), `"bad"`) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %q, %v", config, users(logins), err)
		}
	}
}

func TestNodeConfigIsReadAtEachLookup(t *testing.T) {
	first, second := t.TempDir(), t.TempDir()
	keyring, err := credentials.NewKeyring(credentials.Options{ConfigDirs: []string{first, second}})
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct{ dir, file, text, want string }{
		{first, ".dockercfg", `{"reg.test": {"username": "a"}}`, "a"},
		{second, "config.json", `{"auths": {"reg.test": {"username": "b"}}}`, "b"},
		{first, "config.json", `{`, "b"},
		{first, "config.json", `{"auths": {"reg.test": {"username": "c"}}}`, "c"},
	} {
		write(t, step.dir, step.file, step.text)
		if got := users(keyring.Lookup(t.Context(), "reg.test/x", nil)); got != step.want {
			t.Errorf("after %s: got %q, want %q", step.text, got, step.want)
		}
	}
}

const providerConfig = `{kind: CredentialProviderConfig, apiVersion: kubelet.config.k8s.io/v1, providers: [{name: plugin,
  apiVersion: credentialprovider.kubelet.k8s.io/v1, matchImages: ["*.test"], defaultCacheDuration: 1h, args: [%q], env: [{name: WHO, value: robot}], %s}]}`

// answering is a plugin that keeps its requests in the file that its argument names.
func answering(caching string) string {
	return `cat >>"$1"; echo '{"kind": "CredentialProviderResponse", "apiVersion": "credentialprovider.kubelet.k8s.io/v1", ` +
		caching + `, "auth": {"*.test": {"username": "'$WHO'", "password": "hush"}}}'`
}

func withPlugin(t *testing.T, script, extra string) (keyring *credentials.Keyring, requests func() string, log *bytes.Buffer) {
	t.Helper()
	dir, log := t.TempDir(), new(bytes.Buffer)
	journal := filepath.Join(dir, "requests")
	write(t, dir, "plugin", "#!/bin/sh\n"+script)
	write(t, dir, "providers.yaml", fmt.Sprintf(providerConfig, journal, extra))
	keyring, err := credentials.NewKeyring(credentials.Options{ProviderConfig: dir, ProviderBinDir: dir, Log: slog.New(slog.NewTextHandler(log, nil))})
	if err != nil {
		t.Fatal(err)
	}
	return keyring, func() string {
		text, _ := os.ReadFile(journal)
		return string(text)
	}, log
}

func TestPluginAnswersAreCached(t *testing.T) {
	for caching, runs := range map[string]int{
		`"cacheKeyType": "Global"`: 1, `"cacheKeyType": "Registry"`: 2, `"cacheKeyType": "Image"`: 3, `"cacheKeyType": "Global", "cacheDuration": "0s"`: 6,
	} {
		keyring, requests, _ := withPlugin(t, answering(caching), "")
		for repository, want := range map[string]string{"a.test/x": "robot", "a.test/y": "robot", "b.test/x": "robot", "a.example/x": ""} {
			var both sync.WaitGroup
			for range 2 {
				both.Go(func() {
					if got := users(keyring.Lookup(t.Context(), repository, nil)); got != want {
						t.Errorf("%s: got %q, want %q", repository, got, want)
					}
				})
			}
			both.Wait()
		}
		if got := strings.Count(requests(), "CredentialProviderRequest"); got != runs {
			t.Errorf("%s: the plugin ran %d times, want %d", caching, got, runs)
		}
	}
}

// account is a pod with the service account of that name.
type account string

func (a account) ServiceAccount(context.Context) (*v1.ServiceAccount, error) {
	meta := metav1.ObjectMeta{Name: string(a), Annotations: map[string]string{"role": "r", "other": "o"}}
	switch a {
	case "":
		return nil, nil
	case "bare":
		meta.Annotations = nil
	}
	return &v1.ServiceAccount{ObjectMeta: meta}, nil
}

func (a account) Token(_ context.Context, audience string) (string, error) {
	return "hush-" + string(a) + "-" + audience, nil
}

const asAccount = `tokenAttributes: {serviceAccountTokenAudience: reg, cacheType: ServiceAccount, requireServiceAccount: true, requiredServiceAccountAnnotationKeys: [role]}`

func TestPluginActsForEachAccountApart(t *testing.T) {
	keyring, requests, _ := withPlugin(t, answering(`"cacheKeyType": "Global"`), asAccount)
	for _, pod := range []account{"a", "b", "a", "", "bare"} {
		logins := keyring.Lookup(t.Context(), "reg.test/x", pod)
		if served := pod == "a" || pod == "b"; served != (len(logins) == 1) || served && logins[0].Account.Name != string(pod) {
			t.Errorf("account %q got %v", pod, logins)
		}
	}
	if got := requests(); strings.Count(got, "\n") != 2 || !strings.Contains(got, `"hush-b-reg","serviceAccountAnnotations":{"role":"r"}`) {
		t.Errorf("the requests were:\n%s", got)
	}
}

func TestPluginFailureIsLoggedWithoutSecrets(t *testing.T) {
	for script, want := range map[string]string{
		"cat >&2; exit 3": "exit status 3", "echo hush": "not a CredentialProviderResponse", answering(`"cacheKeyType": "hush"`): "cacheKeyType",
	} {
		keyring, _, log := withPlugin(t, script, asAccount)
		logins := keyring.Lookup(t.Context(), "reg.test/x", account("a"))
		if logins != nil || !strings.Contains(log.String(), want) || strings.Contains(log.String(), "hush") {
			t.Errorf("%s: got %v and the log %s", script, logins, log)
		}
	}
}

func TestBadProviderConfigNamesTheField(t *testing.T) {
	good := fmt.Sprintf(providerConfig, "", "")
	for _, c := range []struct{ old, new, want string }{
		{"name: plugin", "name: ../plugin", "providers[0].name"},
		{"name: plugin", "name: absent", "no such file"},
		{`["*.test"]`, "[]", "providers[0].matchImages"},
		{"defaultCacheDuration: 1h,", "", "providers[0].defaultCacheDuration"},
		{"args:", "argz:", "argz"},
		{"args:", "tokenAttributes: {}, args:", "serviceAccountTokenAudience"},
		{"args:", asAccount + ", args:", "KubeletServiceAccountTokenForCredentialProviders"},
		{"kind: Cred", "kind: Other", "kind"},
	} {
		dir := t.TempDir()
		write(t, dir, "plugin", "")
		file := write(t, dir, "config", strings.Replace(good, c.old, c.new, 1))
		_, err := credentials.NewKeyring(credentials.Options{ProviderConfig: file, ProviderBinDir: dir, NoTokens: true})
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), file) {
			t.Errorf("%s: got %v, want %q", c.new, err, c.want)
		}
	}
}
