package bench

import (
	"fmt"
	"testing"
)

func TestHollowMemoryIsCheckedForBudgetAndGrowth(t *testing.T) {
	for _, c := range []struct {
		nodes, tenthMiB, fullMiB int
		want                     string
	}{
		{1000, 120, 1000, "<nil>"},
		{1000, 120, 1025, "1025 MiB is over the budget of 1023"},
		{1000, 50, 501, "memory grows faster than the load"},
		{300, 120, 1000, "<nil>"},
		{2000, 220, 2000, "<nil>"},
	} {
		if got := fmt.Sprint(checkHollow(c.nodes, c.tenthMiB<<20, c.fullMiB<<20)); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
