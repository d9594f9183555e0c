package rootless

import (
	"slices"
	"strings"
	"testing"
)

func TestMapHasEachUsableRangeOnce(t *testing.T) {
	const file = `# a comment
ann:200000:10
bob:300000:10
ann:200005:10
ann:990:20
ann:400000:0
ann:x:1
ann:99999999999:1
1000:100000:65536`
	ranges := disjoint(parseRanges(file, "ann", "1000"), idRange{1000, 1})
	if got, want := strings.Join(mapArguments(7, 1000, ranges), " "), "7 0 1000 1 1 200000 10 11 100000 65536"; got != want {
		t.Errorf("the arguments are %q, want %q", got, want)
	}
}

func TestRangesOfADirectoryService(t *testing.T) {
	got := parseGetsubids("0: ann 2147483648 65536\n1: ann 100000 10\nError fetching ranges\n")
	if want := []idRange{{2147483648, 65536}, {100000, 10}}; !slices.Equal(got, want) {
		t.Errorf("the ranges are %v, want %v", got, want)
	}
}

func TestOnlyAnOrdinaryUsersNamespaceCounts(t *testing.T) {
	for idMap, want := range map[string]int{
		"":                                   0,
		"         0          0 4294967295\n": 0,
		"0 100000 65536\n":                   0,
		"0 1500 1\n1 100000 65536\n":         1500,
	} {
		if got := rootOutside(idMap); got != want {
			t.Errorf("root of %q is %d, want %d", idMap, got, want)
		}
	}
}
