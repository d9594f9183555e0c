package eviction

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// imagePeriod is how often images are listed, to learn which are in use.
const imagePeriod = 5 * time.Minute

// images is the state of image garbage collection.
type images struct {
	// ages is by image ID, and is nil until the first listing.
	ages     map[string]imageAge
	nextList lifecycle.Instant
	// busy is set from a [ListImages] until the end of the removal that follows it.
	busy  bool
	purge purge
}

// purge is the progress of the removal of all unused images, which comes before an eviction for the disk.
type purge int

const (
	noPurge purge = iota
	purgeWanted
	purging
	purged
)

type imageAge struct {
	// firstSeen is zero for an image that was there at the first listing.
	firstSeen, lastUsed lifecycle.Instant
}

func (m *Manager) imageListDue(now lifecycle.Instant) bool {
	// MinAge also applies to a purge, so the images' ages must be known before the disk fills.
	mayPurge := slices.ContainsFunc(m.thresholds, func(t *thresholdState) bool { return t.Signal.scope() == scopeDisk })
	wanted := m.policy.Images.enabled() || mayPurge
	return wanted && m.canCollectImages && now >= m.images.nextList
}

func (m *Manager) listImages() {
	if !m.images.busy {
		m.images.busy = true
		m.emit(ListImages{})
	}
}

func (m *Manager) purgeImages() {
	m.images.purge = max(m.images.purge, purgeWanted)
	m.listImages()
}

// ImagesListed takes the answer to a [ListImages], and whether it failed.
func (m *Manager) ImagesListed(now lifecycle.Instant, stored []backend.StoredImage, failed bool) []Action {
	im := &m.images
	if im.purge == purgeWanted {
		im.purge = purging
	}
	if failed {
		return m.ImagesRemoved()
	}
	first := im.ages == nil
	im.updateAges(now, stored)
	im.nextList = now.Add(imagePeriod)
	if first && im.purge != purging {
		// Pods that are starting have images and no containers yet, so nothing is removed
		// after the first listing.
		im.nextList = now.Add(max(m.policy.Images.MinAge, TickPeriod))
		return m.ImagesRemoved()
	}

	removal, excess := m.chooseImages(now, stored)
	if excess > 0 {
		m.emit(Warn{
			Reason:  "FreeDiskSpaceFailed",
			Message: fmt.Sprintf("The image filesystem stays %s above its low threshold: no other image is unused", formatBytes(excess)),
		})
	}
	if len(removal.IDs) == 0 {
		return m.ImagesRemoved()
	}
	m.emit(removal)
	return m.flush()
}

func (im *images) updateAges(now lifecycle.Instant, stored []backend.StoredImage) {
	first := im.ages == nil
	ages := make(map[string]imageAge, len(stored))
	for _, image := range stored {
		age, known := im.ages[image.ID]
		if !known && !first {
			age.firstSeen = now
		}
		if image.InUse || !known {
			age.lastUsed = now
		}
		ages[image.ID] = age
	}
	im.ages = ages
}

// chooseImages returns the images to remove, least recently used first, and by how many
// bytes the image filesystem will still be over its low threshold.
func (m *Manager) chooseImages(now lifecycle.Instant, stored []backend.StoredImage) (removal RemoveImages, excess int64) {
	policy, ages := m.policy.Images, m.images.ages
	unused := slices.DeleteFunc(slices.Clone(stored), func(image backend.StoredImage) bool {
		firstSeen := ages[image.ID].firstSeen
		tooNew := firstSeen != 0 && now.Sub(firstSeen) < policy.MinAge
		return image.InUse || tooNew
	})
	slices.SortFunc(unused, func(a, b backend.StoredImage) int {
		x, y := ages[a.ID], ages[b.ID]
		return cmp.Or(cmp.Compare(x.lastUsed, y.lastUsed), cmp.Compare(x.firstSeen, y.firstSeen), cmp.Compare(a.ID, b.ID))
	})
	excess = m.imageExcess()
	for _, image := range unused {
		expired := policy.MaxAge > 0 && now.Sub(ages[image.ID].lastUsed) >= policy.MaxAge
		if expired {
			removal.Expired++
		}
		if expired || m.images.purge == purging || excess > 0 {
			removal.IDs = append(removal.IDs, image.ID)
			excess = max(excess-quantity.FromCounter(image.Size), 0)
		}
	}
	return removal, excess
}

// imageExcess returns how many bytes must be freed on the image filesystem.
func (m *Manager) imageExcess() int64 {
	policy := m.policy.Images
	available, capacity := ImageFSAvailable.read(&m.node)
	if !policy.byUsage() || capacity <= 0 {
		return 0
	}
	// As with the kubelet, the percentage in use is rounded up.
	available = min(available, capacity)
	if 100-scale(available, 100, capacity) < int64(policy.HighPercent) {
		return 0
	}
	return scale(capacity, int64(100-policy.LowPercent), 100) - available
}

// scale returns n*times/over, where only the product may overflow.
func scale(n, times, over int64) int64 {
	high, low := bits.Mul64(uint64(n), uint64(times))
	result, _ := bits.Div64(high, low, uint64(over))
	return int64(result)
}

// ImagesRemoved says that a [RemoveImages] has ended, whether or not it succeeded.
func (m *Manager) ImagesRemoved() []Action {
	im := &m.images
	im.busy = false
	if im.purge == purgeWanted {
		// The purge was asked for while this round was in flight.
		m.listImages()
	}
	if im.purge == purging {
		im.purge = purged
		m.remeasureNode()
	}
	return m.flush()
}
