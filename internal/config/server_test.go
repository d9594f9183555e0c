package config

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func TestBadServerSettingsAreNamed(t *testing.T) {
	t.Chdir(t.TempDir())
	for input, want := range map[string]string{
		"readOnlyPort: 65536":                                       "readOnlyPort",
		"tlsCurvePreferences: [23, 7]":                              "7 is not the number of a supported key exchange",
		"enableSystemLogQuery: true\nenableSystemLogHandler: false": "needs enableSystemLogHandler",
	} {
		if _, _, err := load(t, header+input); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", input, err, want)
		}
	}
}

// kubeadm writes 0s for every duration that it leaves alone.
func TestACacheTTLOfZeroIsTheDefaultInAFileAndNoneAsAFlag(t *testing.T) {
	t.Chdir(t.TempDir())
	const file = header + "authentication: {webhook: {cacheTTL: 0s}}\nauthorization: {webhook: {cacheAuthorizedTTL: 0s, cacheUnauthorizedTTL: 0s}}"
	for want, flags := range map[[3]time.Duration][]string{
		{2 * time.Minute, 5 * time.Minute, 30 * time.Second}: nil,
		{}: {"--authentication-token-webhook-cache-ttl=0s", "--authorization-webhook-cache-authorized-ttl=0s", "--authorization-webhook-cache-unauthorized-ttl=0"},
	} {
		c, _ := mustLoad(t, file, flags...)
		authz := &c.Authorization.Webhook
		if got := [3]time.Duration{c.Authentication.Webhook.CacheTTL.Duration, authz.AllowedTTL.Duration, authz.DeniedTTL.Duration}; got != want {
			t.Errorf("%v: got %v, want %v", flags, got, want)
		}
	}
}

func TestGivenFlagsAreShownWithoutLogins(t *testing.T) {
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags := AddFlags(set)
	if err := set.Parse([]string{"--node-labels=a=1", "--node-labels=b=2",
		"--manifest-url=http://me:secret@host", "--manifest-url-header=Token:secret", "--storage-driver-password=secret"}); err != nil {
		t.Fatal(err)
	}
	want := map[string]string{"node-labels": "a=1,b=2", "manifest-url": "(hidden)", "manifest-url-header": "(hidden)", "storage-driver-password": "(hidden)"}
	if got := flags.Given(); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
