package credentials

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/yaml"
)

// providerConfig is one provider of a CredentialProviderConfig.
type providerConfig struct {
	Name                 string           `json:"name"`
	MatchImages          []string         `json:"matchImages"`
	DefaultCacheDuration *metav1.Duration `json:"defaultCacheDuration"`
	APIVersion           string           `json:"apiVersion"`
	Args                 []string         `json:"args"`
	Env                  []struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	} `json:"env"`
	TokenAttributes *tokenAttributes `json:"tokenAttributes"`
}

// tokenAttributes makes a provider act for the pod's service account.
type tokenAttributes struct {
	Audience              string   `json:"serviceAccountTokenAudience"`
	CacheType             string   `json:"cacheType"`
	RequireServiceAccount *bool    `json:"requireServiceAccount"`
	RequiredAnnotations   []string `json:"requiredServiceAccountAnnotationKeys"`
	OptionalAnnotations   []string `json:"optionalServiceAccountAnnotationKeys"`
}

func (t *tokenAttributes) validate() error {
	switch {
	case t.Audience == "":
		return errors.New("tokenAttributes.serviceAccountTokenAudience: required")
	case t.RequireServiceAccount == nil:
		return errors.New("tokenAttributes.requireServiceAccount: required")
	case t.CacheType != "Token" && t.CacheType != "ServiceAccount":
		return errors.New("tokenAttributes.cacheType: must be Token or ServiceAccount")
	}
	return nil
}

func loadPlugins(config, binDir string) ([]*plugin, error) {
	files, err := configFiles(config)
	if err != nil {
		return nil, fmt.Errorf("image credential provider config: %w", err)
	}
	var plugins []*plugin
	for _, file := range files {
		providers, err := readProviders(file)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		for i, provider := range providers {
			p, err := newPlugin(provider, binDir)
			if err == nil && slices.ContainsFunc(plugins, func(other *plugin) bool { return other.Name == p.Name }) {
				err = fmt.Errorf("name: %q is used twice", p.Name)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: providers[%d].%w", file, i, err)
			}
			plugins = append(plugins, p)
		}
	}
	if len(plugins) == 0 {
		return nil, fmt.Errorf("%s: no image credential provider is configured", config)
	}
	return plugins, nil
}

func configFiles(config string) ([]string, error) {
	info, err := os.Stat(config)
	if err != nil || !info.IsDir() {
		return []string{config}, err
	}
	entries, err := os.ReadDir(config)
	var files []string
	for _, e := range entries {
		if !e.IsDir() && slices.Contains([]string{".json", ".yaml", ".yml"}, filepath.Ext(e.Name())) {
			files = append(files, filepath.Join(config, e.Name()))
		}
	}
	return files, err
}

func readProviders(file string) ([]providerConfig, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var config struct {
		metav1.TypeMeta
		Providers []providerConfig `json:"providers"`
	}
	if err := yaml.Unmarshal(data, &config); err != nil {
		return nil, err
	}
	if config.Kind != "CredentialProviderConfig" || !knownVersion(config.APIVersion, "kubelet.config.k8s.io") {
		return nil, errors.New("kind and apiVersion must be CredentialProviderConfig and kubelet.config.k8s.io/v1")
	}
	return config.Providers, nil
}

func knownVersion(apiVersion, group string) bool {
	version, ok := strings.CutPrefix(apiVersion, group+"/")
	return ok && slices.Contains([]string{"v1", "v1beta1", "v1alpha1"}, version)
}

// newPlugin checks a provider. Its errors begin with the field.
func newPlugin(c providerConfig, binDir string) (*plugin, error) {
	switch {
	case !filepath.IsLocal(c.Name) || c.Name != filepath.Base(c.Name):
		return nil, fmt.Errorf("name: %q is not the name of a file", c.Name)
	case len(c.MatchImages) == 0:
		return nil, errors.New("matchImages: at least one pattern is required")
	case c.DefaultCacheDuration == nil || c.DefaultCacheDuration.Duration < 0:
		return nil, errors.New("defaultCacheDuration: a duration of 0s or more is required")
	case !knownVersion(c.APIVersion, "credentialprovider.kubelet.k8s.io"):
		return nil, errors.New("apiVersion: must be credentialprovider.kubelet.k8s.io/v1")
	}
	if c.TokenAttributes != nil {
		if err := c.TokenAttributes.validate(); err != nil {
			return nil, err
		}
	}
	// An absolute path is never looked up in PATH.
	program, err := filepath.Abs(filepath.Join(binDir, c.Name))
	if err == nil {
		_, err = exec.LookPath(program)
	}
	if err != nil {
		return nil, fmt.Errorf("name: %w", err)
	}
	return &plugin{providerConfig: c, program: program, cache: map[cacheKey]answer{}}, nil
}
