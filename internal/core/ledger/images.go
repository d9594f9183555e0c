package ledger

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// imagePeriod is how often images are listed, to learn which are in use.
const imagePeriod = 5 * time.Minute

// images is what is known of the default backend's images.
type images struct {
	// ages is nil until the first listing.
	ages map[string]imageAge
	next lifecycle.Instant
	busy bool
	// purge is how far the removal of all unused images has come.
	purge purge
}

type purge int

const (
	noPurge purge = iota
	purgeWanted
	purging
	purged
)

type imageAge struct {
	// came is zero for an image that was there at the first listing.
	came, used lifecycle.Instant
}

func (p ImagePolicy) byUsage() bool { return p.HighPercent > 0 && p.HighPercent < 100 }
func (p ImagePolicy) active() bool  { return p.byUsage() || p.MaxAge > 0 }

func (l *Ledger) tickImages(now lifecycle.Instant) {
	// Under a disk alarm MinAge counts too, so the images' ages must be known by then.
	wanted := l.config.Protection.Images.active() ||
		slices.ContainsFunc(l.pressure.alarms, func(a *alarm) bool { return a.Signal.scope() == scopeDisk })
	if wanted && l.config.Backends[""].CollectsImages && now >= l.images.next {
		l.listImages()
	}
}

func (l *Ledger) listImages() {
	if !l.images.busy {
		l.images.busy = true
		l.orders = append(l.orders, ListImages{Needed: l.neededImages()})
	}
}

func (l *Ledger) neededImages() (names []string) {
	for _, e := range l.entries {
		if e.claim > holding || e.wanted == nil {
			continue
		}
		for _, c := range podspec.Containers(e.wanted) {
			names = append(names, c.Image)
		}
		for _, v := range e.wanted.Spec.Volumes {
			if v.Image != nil {
				names = append(names, v.Image.Reference)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (l *Ledger) purgeImages() {
	l.images.purge = max(l.images.purge, purgeWanted)
	l.listImages()
}

// ImagesListed takes the answer to a [ListImages], and whether it failed.
func (l *Ledger) ImagesListed(now lifecycle.Instant, stored []backend.StoredImage, failed bool) []Order {
	im, policy := &l.images, l.config.Protection.Images
	if im.purge == purgeWanted {
		im.purge = purging
	}
	if failed {
		return l.ImagesRemoved()
	}
	first := im.ages == nil
	ages := make(map[string]imageAge, len(stored))
	var unused []backend.StoredImage
	for _, image := range stored {
		age, known := im.ages[image.ID]
		if !known && !first {
			age.came = now
		}
		if image.InUse || !known {
			age.used = now
		}
		ages[image.ID] = age
		if !image.InUse && (age.came == 0 || now.Sub(age.came) >= policy.MinAge) {
			unused = append(unused, image)
		}
	}
	im.ages, im.next = ages, now.Add(imagePeriod)
	if first && im.purge != purging {
		// Pods that are starting have images and no containers yet, so this one only
		// takes stock.
		im.next = now.Add(max(policy.MinAge, TickPeriod))
		return l.ImagesRemoved()
	}

	slices.SortFunc(unused, func(a, b backend.StoredImage) int {
		return cmp.Or(cmp.Compare(ages[a.ID].used, ages[b.ID].used), cmp.Compare(ages[a.ID].came, ages[b.ID].came), cmp.Compare(a.ID, b.ID))
	})
	excess := l.imageExcess()
	var removal RemoveImages
	for _, image := range unused {
		expired := policy.MaxAge > 0 && now.Sub(ages[image.ID].used) >= policy.MaxAge
		if expired {
			removal.Expired++
		}
		if expired || im.purge == purging || excess > 0 {
			removal.IDs, excess = append(removal.IDs, image.ID), max(excess-quantity.FromCounter(image.Size), 0)
		}
	}
	if excess > 0 {
		l.orders = append(l.orders, Warn{
			Reason:  "FreeDiskSpaceFailed",
			Message: fmt.Sprintf("The image filesystem stays %s above its low threshold: no other image is unused", formatBytes(excess)),
		})
	}
	if len(removal.IDs) == 0 {
		return l.ImagesRemoved()
	}
	l.orders = append(l.orders, removal)
	return l.flush()
}

// imageExcess returns how many bytes must go from the image filesystem.
func (l *Ledger) imageExcess() int64 {
	policy := l.config.Protection.Images
	left, capacity := ImageFSAvailable.read(&l.pressure.node)
	if !policy.byUsage() || capacity <= 0 {
		return 0
	}
	// As with the kubelet, the percentage in use is rounded up.
	left = min(left, capacity)
	if 100-scale(left, 100, capacity) < int64(policy.HighPercent) {
		return 0
	}
	return scale(capacity, int64(100-policy.LowPercent), 100) - left
}

// scale returns n*times/over, where only the product may overflow.
func scale(n, times, over int64) int64 {
	high, low := bits.Mul64(uint64(n), uint64(times))
	result, _ := bits.Div64(high, low, uint64(over))
	return int64(result)
}

// ImagesRemoved says that a [RemoveImages] has ended, however well.
func (l *Ledger) ImagesRemoved() []Order {
	im := &l.images
	im.busy = false
	switch im.purge {
	case noPurge, purged:
	case purgeWanted:
		l.listImages()
	case purging:
		im.purge = purged
		l.remeasure()
	}
	return l.flush()
}
