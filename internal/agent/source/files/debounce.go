package files

import (
	"cmp"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/manifest"
)

// removalScans is how many further scans, settleTime apart, must miss an object before it
// counts as removed. Scans are counted, and not time, because an editor cannot finish its
// save while the whole machine is stalled.
const removalScans = int(time.Second / settleTime)

// debouncer delays the changes that may be half of a save. Each object has its own count,
// so no stream of other changes can prolong its wait.
type debouncer struct {
	// removals and arrivals have the number of scans for which an object is still delayed.
	removals, arrivals map[manifest.Key]int
}

// apply takes the delayed changes out of a snapshot, given the objects of the last
// accepted one. It reports whether there are any.
func (d *debouncer) apply(s *Snapshot, accepted map[manifest.Key]*manifest.Object) (delaying bool) {
	kept, longest := d.delayRemovals(s, accepted)
	d.delayArrivals(s, accepted, longest)
	s.Objects = append(s.Objects, kept...)
	s.Missing = slices.DeleteFunc(s.Missing, func(path string) bool {
		return slices.ContainsFunc(kept, func(o *manifest.Object) bool { return within(o.File, path) })
	})
	return len(kept) > 0 || len(d.arrivals) > 0
}

// delayRemovals returns the missing objects that may yet return, and the longest wait
// among those that have pods.
func (d *debouncer) delayRemovals(s *Snapshot, accepted map[manifest.Key]*manifest.Object) (kept []*manifest.Object, longest int) {
	missing := maps.Clone(accepted)
	for _, object := range s.Objects {
		delete(missing, object.Key)
	}
	removals := map[manifest.Key]int{}
	for key, object := range missing {
		left := cmp.Or(d.removals[key], removalScans+1) - 1
		if left == 0 {
			continue
		}
		removals[key], kept = left, append(kept, object)
		if podSpecOf(object) != nil {
			longest = max(longest, left)
		}
	}
	d.removals = removals
	slices.SortFunc(kept, func(a, b *manifest.Object) int { return cmp.Compare(a.String(), b.String()) })
	return kept, longest
}

// delayArrivals makes a new pod wait for the removals that were pending when it came, or
// a renamed pod would run beside itself. An edited pod that has a host port waits
// too, because the removed pod may have that port.
func (d *debouncer) delayArrivals(s *Snapshot, accepted map[manifest.Key]*manifest.Object, longest int) {
	arrivals := map[manifest.Key]int{}
	for i, object := range s.Objects {
		earlier, spec := accepted[object.Key], podSpecOf(object)
		if spec == nil || earlier == object || earlier != nil && !hasHostPort(spec) {
			continue
		}
		if left := min(longest, cmp.Or(d.arrivals[object.Key], longest+1)-1); left > 0 {
			arrivals[object.Key], s.Objects[i] = left, earlier
		}
	}
	d.arrivals = arrivals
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
