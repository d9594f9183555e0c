package events

import (
	"hash/maphash"
	"maps"
)

// generation is the number of other keys that an unused key outlives at least.
const generation = 512

var hashSeed = maphash.MakeSeed()

// recent is a map that forgets the keys that are not in use. Its zero value is
// empty. It holds only a hash of each key, since the keys are larger than the values.
type recent[K comparable, V any] struct {
	young, old map[uint64]V
}

func (r *recent[K, V]) get(key K, create func() V) V {
	hash := maphash.Comparable(hashSeed, key)
	if value, ok := r.young[hash]; ok {
		return value
	}
	value, ok := r.old[hash]
	if !ok {
		value = create()
	}
	if r.young == nil || len(r.young) >= generation {
		r.young, r.old = map[uint64]V{}, r.young
	}
	r.young[hash] = value
	return value
}

func (r *recent[K, V]) forget(unwanted func(V) bool) {
	for _, entries := range []map[uint64]V{r.young, r.old} {
		maps.DeleteFunc(entries, func(_ uint64, value V) bool { return unwanted(value) })
	}
}
