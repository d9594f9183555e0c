package backendtest

import (
	"slices"
	"testing"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
)

// Each optional interface has a case, which fails here if it cannot find the interface.
func TestAWrappedBackendKeepsEachOptionalInterface(t *testing.T) {
	for _, c := range (Config{}).cases() {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			cfg := onHollow(func(b *hollow.Backend) backend.Backend { return broken{newSimulated(b, t.TempDir()), ""} })
			if slices.ContainsFunc(shellCases(), func(other testCase) bool { return other.name == c.name }) {
				cfg = onHost("")
			}
			setUp := cfg.Setup
			cfg.Setup = func(t *testing.T) func() backend.Backend {
				open := setUp(t)
				return func() backend.Backend { return backend.Wrapper{Backend: open()} }
			}
			if err := cfg.run(t, c); err != nil {
				t.Error(err)
			}
		})
	}
}
