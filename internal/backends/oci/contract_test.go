//go:build linux && e2e

package oci

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/backend/backendtest"
	"github.com/keelet/keelet/internal/backends/cri"
	"github.com/keelet/keelet/internal/sys/images"
	"github.com/keelet/keelet/internal/sys/rootless"
	"github.com/keelet/keelet/internal/sys/runnet"
)

// These tests run containers, as root or as an ordinary user; make e2e gives them a place for that.

func TestMain(m *testing.M) {
	Supervise()
	runnet.Main()
	if err := runnet.Enter(context.Background(), networkDir()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func networkDir() string { return filepath.Join(os.TempDir(), "network") }

func setting(t testing.TB, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("%s is not set; run this test through make e2e", name)
	}
	return value
}

func TestRuntimeContract(t *testing.T) {
	network, err := runnet.Open(t.Context(), runnet.Config{Dir: networkDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = network.Shutdown(context.Background()) })
	store, err := images.Open(images.Config{Dir: filepath.Join(t.TempDir(), "images")})
	if err != nil {
		t.Fatal(err)
	}
	backendtest.Run(t, backendtest.Config{
		Image:      setting(t, "KEELET_TEST_IMAGE"),
		SpareImage: setting(t, "KEELET_TEST_SPARE_IMAGE"),
		Setup: func(t *testing.T) func() backend.Backend {
			dir := t.TempDir()
			opts := Options{
				Pods: cri.Options{RootDir: filepath.Join(dir, "root"), LogDir: filepath.Join(dir, "logs"), LogLinkDir: filepath.Join(dir, "links")},
				Dir:  filepath.Join(dir, "oci"), Runtime: setting(t, "KEELET_TEST_RUNTIME"), Images: store, Network: network,
			}
			if !rootless.Active() {
				opts.Pods.CgroupRoot = setting(t, "KEELET_TEST_CGROUP_ROOT")
			}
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
