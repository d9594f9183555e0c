package agent

import (
	"context"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/ledger"
)

// listImages executes a [ledger.ListImages].
func (a *Agent) listImages(ctx context.Context, order ledger.ListImages) {
	images, err := storedImages(ctx, a.config.Backends[""], order.Needed)
	a.updateLedger(func(l *ledger.Ledger) []ledger.Order {
		return l.ImagesListed(a.config.Clock.Now().Mono, images, err != nil)
	})
}

// storedImages lists the images, and marks those that have the needed names as in use.
func storedImages(ctx context.Context, b backend.Backend, needed []string) ([]backend.StoredImage, error) {
	collector, _ := backend.As[backend.ImageCollector](b)
	images, err := collector.ListImages(ctx)
	imager, ok := backend.As[backend.Imager](b)
	if err != nil || !ok {
		return images, err
	}
	ids := map[string]bool{}
	for _, name := range needed {
		image, err := imager.FindImage(ctx, backend.ImageSpec{Name: name})
		// A runtime may refuse one name, as CRI-O does an ambiguous one. That must not stop all collection.
		class := backend.ClassOf(err)
		answered := err == nil || class == backend.ErrAbsent || class == backend.ErrPermanent || backend.ReasonOf(err) == "ImageInspectError"
		if !answered {
			return nil, err
		}
		ids[image.ID] = true
	}
	for i := range images {
		images[i].InUse = images[i].InUse || ids[images[i].ID]
	}
	return images, nil
}

// removeImages executes a [ledger.RemoveImages].
func (a *Agent) removeImages(ctx context.Context, order ledger.RemoveImages) {
	collector, _ := backend.As[backend.ImageCollector](a.config.Backends[""])
	for i, id := range order.IDs {
		if err := collector.RemoveImage(ctx, id); err != nil {
			a.config.Log.Warn("An unused image could not be removed", "image", id, "error", err)
			continue
		}
		a.config.Log.Info("Removed an unused image", "image", id)
		a.config.Metrics.ImageCollected(collectionReason(order, i))
	}
	if a.config.ImagesRemoved != nil {
		a.config.ImagesRemoved()
	}
	a.updateLedger((*ledger.Ledger).ImagesRemoved)
}
