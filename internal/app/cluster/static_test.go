package cluster

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/keelet/keelet/backend"
)

// lateRuntime refuses its first call.
type lateRuntime struct {
	backend.Backend
	calls [][]string
}

func (r *lateRuntime) SetPodCIDRs(_ context.Context, cidrs []string) error {
	if r.calls = append(r.calls, cidrs); len(r.calls) == 1 {
		return errors.New("not up yet")
	}
	return nil
}

func TestPodCIDRReachesARuntimeThatStartsLate(t *testing.T) {
	n, err := openNode(t, t.TempDir(), "--pod-cidr=10.1.0.0/24,fd00::/64")
	if err != nil {
		t.Fatal(err)
	}
	var runtime lateRuntime
	synctest.Test(t, func(t *testing.T) { n.givePodCIDRs(t.Context(), &runtime) })
	if len(runtime.calls) != 2 || !slices.Equal(runtime.calls[1], []string{"10.1.0.0/24", "fd00::/64"}) {
		t.Errorf("the runtime was given %q", runtime.calls)
	}
}
