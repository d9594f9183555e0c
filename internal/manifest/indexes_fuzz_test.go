package manifest_test

import (
	"testing"

	"github.com/keelet/keelet/internal/manifest"
)

// FuzzIndexes holds that accepted ranges rise, and that the first index they lack is in none of them.
func FuzzIndexes(f *testing.F) {
	for _, seed := range []string{"", "0,2-4,5", "3-1", "1,1", "0-2147483646", "+1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		indexes, ok := manifest.ParseIndexes(text)
		if !ok {
			return
		}
		count, last, absent := int64(0), int32(-1), indexes.NextAbsent(0)
		for _, r := range indexes {
			if r.First <= last || r.Last < r.First || absent < 0 || r.First <= absent && absent <= r.Last {
				t.Fatalf("%q gives %v, which lacks %d", text, indexes, absent)
			}
			count, last = count+int64(r.Last)-int64(r.First)+1, r.Last
		}
		if int64(indexes.Count()) != count || int64(indexes.CountIn(indexes)) != count {
			t.Errorf("%q has %d indexes, counted as %d and %d", text, count, indexes.Count(), indexes.CountIn(indexes))
		}
	})
}
