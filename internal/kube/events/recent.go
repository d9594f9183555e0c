package events

import "maps"

// generation is the number of other keys that an unused key outlives at least.
const generation = 512

// recent is a map that forgets the keys that are not in use. Its zero value is
// empty.
type recent[K comparable, V any] struct {
	young, old map[K]V
}

func (r *recent[K, V]) get(key K, create func() V) V {
	if value, ok := r.young[key]; ok {
		return value
	}
	value, ok := r.old[key]
	if !ok {
		value = create()
	}
	if r.young == nil || len(r.young) >= generation {
		r.young, r.old = map[K]V{}, r.young
	}
	r.young[key] = value
	return value
}

func (r *recent[K, V]) forget(unwanted func(K) bool) {
	for _, entries := range []map[K]V{r.young, r.old} {
		maps.DeleteFunc(entries, func(key K, _ V) bool { return unwanted(key) })
	}
}
