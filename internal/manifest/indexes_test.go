package manifest_test

import (
	"math/rand/v2"
	"testing"

	"github.com/keelet/keelet/internal/manifest"
)

func TestIndexesAgreeWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	listed, _ := manifest.ParseIndexes("0,3-7,8,15-19")
	for range 200 {
		var set manifest.Indexes
		model, inListed := map[int32]bool{}, int32(0)
		for range 30 {
			index := random.Int32N(20)
			if !model[index] && listed.NextAbsent(index) != index {
				inListed++
			}
			set, model[index] = set.With(index), true
			from := random.Int32N(20)
			absent := from
			for model[absent] {
				absent++
			}
			if int(set.Count()) != len(model) || set.NextAbsent(from) != absent || listed.CountIn(set) != inListed {
				t.Fatalf("%v differs from %v", set, model)
			}
		}
	}
}

func TestWhichIndexListsAreValid(t *testing.T) {
	for text, want := range map[string]bool{"": true, "0": true, "0,2-4,5": true, "2,1": false, "1-1": false, "1-3,3": false, "1,": false, "-1": false, "1-2-3": false} {
		if _, ok := manifest.ParseIndexes(text); ok != want {
			t.Errorf("%q: got %v", text, ok)
		}
	}
}
