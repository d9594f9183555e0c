//go:build linux && e2e

package cri

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/backend/backendtest"
)

// These tests need root and a runtime of their own; make e2e gives them one.

func setting(t testing.TB, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("%s is not set; run this test through make e2e", name)
	}
	return value
}

func runtimeOptions(t testing.TB) Options {
	t.Helper()
	dir := t.TempDir()
	return Options{
		Endpoint:   setting(t, "KEELET_TEST_ENDPOINT"),
		CgroupRoot: setting(t, "KEELET_TEST_CGROUP_ROOT"),
		RootDir:    filepath.Join(dir, "root"),
		LogDir:     filepath.Join(dir, "logs"),
		LogLinkDir: filepath.Join(dir, "links"),
	}
}

func TestRuntimeContract(t *testing.T) {
	backendtest.Run(t, backendtest.Config{
		Image:      setting(t, "KEELET_TEST_IMAGE"),
		SpareImage: setting(t, "KEELET_TEST_SPARE_IMAGE"),
		PodCIDRs:   []string{setting(t, "KEELET_TEST_POD_CIDR")},
		Setup: func(t *testing.T) func() backend.Backend {
			opts := runtimeOptions(t)
			return func() backend.Backend {
				b, err := New(opts)
				if err != nil {
					t.Fatal(err)
				}
				return b
			}
		},
	})
}
