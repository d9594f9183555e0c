package worker

import "testing"

// The worker itself is tested with the whole shell, in package agent.

func TestClockCarriesOverToTheNextProcess(t *testing.T) {
	first, err := SystemClock()
	if err != nil {
		t.Fatal(err)
	}
	second, err := SystemClock()
	if err != nil {
		t.Fatal(err)
	}
	if first.Boot == "" || first.Boot != second.Boot || first.Uptime <= 0 || second.Uptime < first.Uptime {
		t.Errorf("two readings: %+v and %+v", first, second)
	}
}
