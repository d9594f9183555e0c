package files

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/manifest"
)

// absence is how many further looks, each after settle, must miss an object before
// it counts as removed. A clock would also count a stall of the whole machine,
// in which an editor cannot finish its save.
const absence = int(time.Second / settle)

// holds delays the changes that may be half of a save. Each object has its own count,
// so no stream of other changes can prolong its wait.
type holds struct {
	// removals and arrivals have the number of looks for which an object is still held.
	removals, arrivals map[manifest.Key]int
}

// apply takes the held changes out of a snapshot, given the objects of the last
// accepted one. It reports whether there are any.
func (h *holds) apply(s *Snapshot, accepted map[manifest.Key]*manifest.Object) (holding bool) {
	kept, longest := h.holdRemovals(s, accepted)
	h.holdArrivals(s, accepted, longest)
	s.Objects = append(s.Objects, kept...)
	s.Missing = slices.DeleteFunc(s.Missing, func(path string) bool {
		path = filepath.Clean(path)
		return slices.ContainsFunc(kept, func(o *manifest.Object) bool { return filepath.Clean(o.File) == path || filepath.Dir(o.File) == path })
	})
	return len(kept) > 0 || len(h.arrivals) > 0
}

// holdRemovals returns the missing objects that may yet return, and the longest wait
// among those that have pods.
func (h *holds) holdRemovals(s *Snapshot, accepted map[manifest.Key]*manifest.Object) (kept []*manifest.Object, longest int) {
	missing := maps.Clone(accepted)
	for _, object := range s.Objects {
		delete(missing, object.Key)
	}
	removals := map[manifest.Key]int{}
	for key, object := range missing {
		left := cmp.Or(h.removals[key], absence+1) - 1
		if left == 0 {
			continue
		}
		removals[key], kept = left, append(kept, object)
		if podSpecOf(object) != nil {
			longest = max(longest, left)
		}
	}
	h.removals = removals
	slices.SortFunc(kept, func(a, b *manifest.Object) int { return cmp.Compare(a.String(), b.String()) })
	return kept, longest
}

// holdArrivals makes a new pod wait for the removals that were pending when it came, or
// a renamed pod would run beside itself. So it is with an edited pod that has a host
// port, which the removed one may hold.
func (h *holds) holdArrivals(s *Snapshot, accepted map[manifest.Key]*manifest.Object, longest int) {
	arrivals := map[manifest.Key]int{}
	for i, object := range s.Objects {
		earlier, spec := accepted[object.Key], podSpecOf(object)
		if spec == nil || earlier == object || earlier != nil && !hasHostPort(spec) {
			continue
		}
		if left := min(longest, cmp.Or(h.arrivals[object.Key], longest+1)-1); left > 0 {
			arrivals[object.Key], s.Objects[i] = left, earlier
		}
	}
	h.arrivals = arrivals
	s.Objects = slices.DeleteFunc(s.Objects, func(object *manifest.Object) bool { return object == nil })
}

func podSpecOf(object *manifest.Object) *v1.PodSpec {
	if pod, ok := object.Value.(*v1.Pod); ok {
		return &pod.Spec
	}
	if template := manifest.Template(object.Value); template != nil {
		return &template.Spec
	}
	return nil
}

func hasHostPort(spec *v1.PodSpec) bool {
	for _, c := range manifest.Containers(spec) {
		if slices.ContainsFunc(c.Ports, func(p v1.ContainerPort) bool { return p.HostPort != 0 || spec.HostNetwork }) {
			return true
		}
	}
	return false
}
