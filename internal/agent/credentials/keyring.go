package credentials

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os/exec"

	v1 "k8s.io/api/core/v1"
)

// Options configures a [Keyring]. Every field may be left out.
type Options struct {
	// ConfigDirs are searched for a Docker configuration at each lookup.
	ConfigDirs []string
	// Helpers turns on that configuration's credHelpers and credsStore, which a kubelet
	// ignores. It may adjust each helper's command.
	Helpers func(*exec.Cmd)
	// ProviderConfig is a CredentialProviderConfig file, or a directory of them.
	ProviderConfig string
	// ProviderBinDir holds the plugins that ProviderConfig names.
	ProviderBinDir string
	// NoTokens refuses the providers that ask for a pod's token.
	NoTokens bool
	Log      *slog.Logger
}

// Keyring holds a node's own credentials. A nil Keyring holds none.
type Keyring struct {
	dirs    []string
	plugins []*plugin
	log     *slog.Logger
	// prepareHelper is nil if no helper may run.
	prepareHelper func(*exec.Cmd)
}

// Workload is the pod for which an image is pulled, as plugins may see it.
type Workload interface {
	// ServiceAccount returns nil if the pod has none.
	ServiceAccount(ctx context.Context) (*v1.ServiceAccount, error)
	// Token returns a token of that account which is bound to the pod.
	Token(ctx context.Context, audience string) (string, error)
}

// NewKeyring reads and checks the plugins' configuration.
func NewKeyring(opts Options) (*Keyring, error) {
	k := &Keyring{dirs: opts.ConfigDirs, prepareHelper: opts.Helpers, log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler))}
	if opts.ProviderConfig == "" {
		return k, nil
	}
	var err error
	if k.plugins, err = loadPlugins(opts.ProviderConfig, opts.ProviderBinDir); err != nil {
		return nil, err
	}
	for _, p := range k.plugins {
		if opts.NoTokens && p.TokenAttributes != nil {
			return nil, fmt.Errorf("%s: provider %s: tokenAttributes needs the feature gate KubeletServiceAccountTokenForCredentialProviders, which is off",
				opts.ProviderConfig, p.Name)
		}
	}
	return k, nil
}

// Search is [Keyring.Lookup] with a credential helper's login first. The error is the
// helper's, and the other logins are returned with it.
func (k *Keyring) Search(ctx context.Context, repository string, pod Workload) (logins []Login, err error) {
	if k != nil && k.prepareHelper != nil {
		logins, err = k.askHelper(ctx, repository)
	}
	return append(logins, k.Lookup(ctx, repository, pod)...), err
}

// Lookup returns the logins for a repository, in the order in which to try
// them. A source that fails is logged and passed over.
func (k *Keyring) Lookup(ctx context.Context, repository string, pod Workload) []Login {
	if k == nil {
		return nil
	}
	entries, err := readConfig(k.dirs)
	if err != nil {
		k.log.Warn("Cannot use a Docker configuration", "err", err)
	}
	logins := matching(entries, repository)

	var provided []entry
	for _, p := range k.plugins {
		entries, err := p.provide(ctx, repository, pod)
		if err != nil && ctx.Err() == nil {
			k.log.Warn("Image credential provider failed", "provider", p.Name, "image", repository, "err", err)
		}
		provided = append(provided, entries...)
	}
	return append(logins, matching(provided, repository)...)
}
