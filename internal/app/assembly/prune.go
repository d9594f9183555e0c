package assembly

import (
	"context"
	"log/slog"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/credentials"
)

const (
	// pruneEvery is the period that catches images which something else removed.
	pruneEvery = time.Hour
	// pruneSoon is the wait after the start, when the runtime is busy, and after a failure.
	pruneSoon = time.Minute
)

// pruner removes the pull records of images that have gone.
type pruner struct {
	grants *credentials.Grants
	images backend.ImageCollector
	log    *slog.Logger
	due    chan struct{}
}

func newPruner(grants *credentials.Grants, images backend.ImageCollector, log *slog.Logger) *pruner {
	return &pruner{grants: grants, images: images, log: log, due: make(chan struct{}, 1)}
}

// wake does not block.
func (p *pruner) wake() {
	select {
	case p.due <- struct{}{}:
	default:
	}
}

func (p *pruner) run(ctx context.Context) {
	list := func() (ids []string, _ error) {
		images, err := p.images.ListImages(ctx)
		for _, image := range images {
			ids = append(ids, image.ID)
		}
		return ids, err
	}
	for delay := pruneSoon; ; {
		select {
		case <-ctx.Done():
			return
		case <-p.due:
		case <-time.After(delay):
		}
		delay = pruneEvery
		if err := p.grants.Prune(list); err != nil {
			p.log.Debug("cannot prune the records of pulls", "error", err)
			delay = pruneSoon
		}
	}
}
