package bench

import (
	"fmt"
	"testing"
	"time"
)

func TestTimelineHasWhatMostPodsDid(t *testing.T) {
	at := func(ms int) time.Time { return time.UnixMilli(int64(ms)) }
	s := series{measure: "Start", contestant: keeletName}
	calls := []call{{"heartbeat", at(5), at(9)}, {"between pods", at(500), at(501)}, {"between pods", at(1500), at(1501)}}
	for i := range 3 {
		began := 1000 * i
		s.spans = append(s.spans, span{at(began), at(began + 200)})
		calls = append(calls,
			call{"save", at(began + 10), at(began + 11)},
			call{"save", at(began + 150), at(began + 152)},
			call{"run sandbox", at(began + 20 + i), at(began + 120 + 11*i)},
		)
	}
	const want = "[[Start: keelet Begins Takes] [save 10 1] [run sandbox 21 110] [save, 2 150 2]]"
	if got := fmt.Sprint(s.timeline(calls)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
