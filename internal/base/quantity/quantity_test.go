package quantity

import (
	"math"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
)

func TestConversionsSaturate(t *testing.T) {
	const most = math.MaxInt64
	for text, want := range map[string][2]int64{
		"0":                     {0, 0},
		"0e999":                 {0, 0},
		"1n":                    {1, 1},
		"1500m":                 {2, 1500},
		"5Mi":                   {5 << 20, 5000 << 20},
		"9P":                    {9e15, 9e18},
		"9223372036854775806m":  {9223372036854776, most - 1},
		"9223372036854775808m":  {9223372036854776, most},
		"10P":                   {1e16, most},
		"9223372036854775806":   {most - 1, most},
		"9223372036854775806.5": {most, most},
		"9223372036854775808":   {most, most},
		"8Ei":                   {most, most},
		"10E":                   {most, most},
		"20E":                   {most, most},
		"-20E":                  {-most, -most},
		"1e999999999":           {most, most},
	} {
		q := resource.MustParse(text)
		if got := [2]int64{Value(&q), Milli(&q)}; got != want {
			t.Errorf("%s: got %d, want %d", text, got, want)
		}
	}
	if sum := Add(most-1, 2); sum != most || Add(1, 2) != 3 {
		t.Errorf("Add gives %d", sum)
	}
	if n := FromCounter(math.MaxUint64); n != most {
		t.Errorf("FromCounter gives %d", n)
	}
}
