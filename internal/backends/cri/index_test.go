package cri

import "testing"

func TestAListingNeverOverrulesLaterKnowledge(t *testing.T) {
	var x index
	replaced, fresh, gone, elsewhere := key{"a", "app", 0}, key{"a", "app", 1}, key{"a", "init", 0}, key{"b", "app", 0}
	x.put(object{key: gone, id: "gone"})
	x.put(object{key: elsewhere, id: "elsewhere"})
	began := x.now()
	x.put(object{key: replaced, id: "new"})
	x.put(object{key: fresh, id: "fresh"})
	x.merge(began, "a", []object{{key: replaced, id: "old"}})

	for k, want := range map[key]string{replaced: "new", fresh: "fresh", gone: "", elsewhere: "elsewhere"} {
		if got, _ := x.get(k); got.id != want {
			t.Errorf("%v has ID %q, want %q", k, got.id, want)
		}
	}
	if x.merge(x.now(), "", nil); len(x.byKey)+len(x.byID) > 0 {
		t.Errorf("an empty listing leaves %v and %v", x.byKey, x.byID)
	}
}
