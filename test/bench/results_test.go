package bench

import (
	"encoding/xml"
	"fmt"
	"strings"
	"testing"
)

func example() *results {
	r := new(results)
	for _, ms := range []float64{400, 100, 300, 200} {
		r.add("Start", floorName, ms)
		r.add("Start", kubeletName, 3*ms)
		r.add("Start", keeletName, 1.2*ms)
	}
	r.add("CPU", kubeletName, 90)
	r.add("CPU", keeletName, 2.25)
	return r
}

func TestChartScalesEachMeasureToItsLargestMedian(t *testing.T) {
	var svg struct {
		Bars []struct {
			Width int `xml:"width,attr"`
		} `xml:"g>rect"`
	}
	if err := xml.Unmarshal(example().chart(), &svg); err != nil {
		t.Fatal(err)
	}
	if got, want := fmt.Sprint(svg.Bars), "[{250} {100} {83} {250} {6}]"; got != want {
		t.Errorf("the bars are %s long, want %s", got, want)
	}
}

func TestTable(t *testing.T) {
	var got strings.Builder
	if err := example().print(&got); err != nil {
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

func TestNoRatioIsGivenOverZero(t *testing.T) {
	calls := measure{samples: map[string][]float64{kubeletName: {0}, keeletName: {0}}}
	if got := calls.ratio(kubeletName); got != "" {
		t.Errorf("the ratio of 0 to 0 is %q, want none", got)
	}
}
