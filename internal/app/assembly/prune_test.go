package assembly

import (
	"context"
	"log/slog"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/credentials"
)

// shelf answers each listing with the next that it is sent. Nil is a failure.
type shelf struct {
	backend.ImageCollector
	listings chan []backend.StoredImage
}

func (s shelf) ListImages(context.Context) ([]backend.StoredImage, error) {
	if images := <-s.listings; images != nil {
		return images, nil
	}
	return nil, backend.ErrRetry
}

func TestPullRecordsArePrunedAfterARemovalAndFromTimeToTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := t.TempDir()
		grants, err := credentials.OpenGrants(root, "", nil)
		if err != nil {
			t.Fatal(err)
		}
		for _, id := range []string{"a", "b", "c"} {
			if err := grants.Track(id, credentials.Login{}, func() (string, bool, error) { return id, false, nil }); err != nil {
				t.Fatal(err)
			}
		}
		images := shelf{listings: make(chan []backend.StoredImage)}
		p := newPruner(grants, images, slog.New(slog.DiscardHandler))
		go p.run(t.Context())
		answer := func(wantWait time.Duration, wantRecords int, listing ...backend.StoredImage) {
			t.Helper()
			began := time.Now()
			images.listings <- listing
			synctest.Wait()
			records, _ := filepath.Glob(filepath.Join(root, "image_manager/pulled/*"))
			if waited := time.Since(began); waited != wantWait || len(records) != wantRecords {
				t.Errorf("%d records after %v, want %d after %v", len(records), waited, wantRecords, wantWait)
			}
		}
		p.wake()
		answer(0, 2, backend.StoredImage{ID: "a"}, backend.StoredImage{ID: "b"})
		answer(time.Hour, 2)
		answer(time.Minute, 1, backend.StoredImage{ID: "a"})
	})
}
