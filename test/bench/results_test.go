package bench

import (
	"strings"
	"testing"
)

func TestTable(t *testing.T) {
	var r results
	for _, ms := range []float64{400, 100, 300, 200} {
		r.add("Start", floorName, ms)
		r.add("Start", kubeletName, 3*ms)
		r.add("Start", keeletName, 1.2*ms)
	}
	r.add("CPU", kubeletName, 90)
	r.add("CPU", keeletName, 2.25)

	var got strings.Builder
	if err := r.print(&got); err != nil {
		t.Fatal(err)
	}
	const want = `| Measure: median (p90) | Samples | floor     | kubelet    | keelet    | keelet / floor | keelet / kubelet |
| ---                   | ---     | ---       | ---        | ---       | ---            | ---              |
| Start                 | 4       | 250 (370) | 750 (1110) | 300 (444) | 1.2            | 0.4              |
| CPU                   | 1       |           | 90         | 2.3       |                | 0.025            |
`
	if got.String() != want {
		t.Errorf("got:\n%swant:\n%s", &got, want)
	}
}
