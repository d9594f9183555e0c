package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestHollowMemoryIsCheckedAgainstItsBudget(t *testing.T) {
	for _, c := range []struct {
		nodes, peakMiB int
		want           string
	}{
		{1000, 399, "<nil>"},
		{1000, 401, "401 MiB is over the budget of 400"},
		{300, 399, "<nil>"},
		{2000, 799, "<nil>"},
	} {
		if got := fmt.Sprint(checkHollow(c.nodes, c.peakMiB<<20)); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestHollowCellsAreMediansOverKwoks(t *testing.T) {
	costs := map[string][]hollowCost{
		kwokName:   {{cpu: 4 * time.Second}, {cpu: 9 * time.Second}, {cpu: 3 * time.Second}},
		keeletName: {{cpu: 5 * time.Second}},
	}
	got := hollowCells([]simulator{{name: kwokName}, {name: keeletName}}, costs, func(c hollowCost) float64 { return c.cpu.Seconds() })
	if want := []string{"4", "5 (1.25)"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
