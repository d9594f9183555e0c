package claims_test

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/claims"
)

// usable reports whether the drivers have all of a pod's devices prepared, for its claims.
func (w *world) usable(p *pod) bool {
	for _, c := range p.claims {
		for _, d := range devicesOf(c) {
			if !slices.Contains(w.prepared[part{c.UID, d.Driver}], d) {
				return false
			}
		}
	}
	return true
}

// check holds what must be true at every moment.
func (w *world) check() {
	for _, uid := range w.sortedPods() {
		p := w.pods[uid]
		w.Require(!p.running || w.usable(p), "kept-during-use", "%s has lost a device under its processes", uid)
	}
	owners := map[claims.Allocated]types.UID{}
	for _, at := range sortedParts(w.prepared) {
		for _, d := range w.prepared[at] {
			w.Require(owners[d] == "", "one-owner", "%s is prepared for %s and for %s", d.Device, owners[d], at.claim)
			owners[d] = at.claim
		}
	}
	for _, at := range sortedParts(w.owed) {
		stored := slices.ContainsFunc(w.checkpoint, func(s claims.Stored) bool {
			_, hasDriver := s.Drivers[at.driver]
			return s.UID == at.claim && hasDriver
		})
		w.Require(stored, "undone-in-order", "the checkpoint does not say that %s may be prepared", at)
	}
}

// checkReleased runs when a pod may have its terminal phase, which frees the claims that no other pod has.
func (w *world) checkReleased(uid types.UID, p *pod) {
	if p.recorded == nil {
		return
	}
	for _, c := range *p.recorded {
		held := slices.ContainsFunc(w.checkpoint, func(s claims.Stored) bool {
			return s.UID == c.UID && slices.ContainsFunc(s.Pods, func(other types.UID) bool { return other != uid })
		})
		for _, other := range w.pods {
			held = held || slices.ContainsFunc(other.claims, func(o *claims.Object) bool { return o.UID == c.UID })
		}
		for _, driver := range c.Drivers {
			w.Require(held || !w.owed[part{c.UID, driver}], "undone-in-order", "%s is released, and %s has not unprepared %s", uid, driver, c.UID)
		}
	}
}
