package cli

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelet/keelet/internal/sys/images"
)

func TestARunShowsTheLayersOfASlowPullAndAnImagesNotes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pulls, said := newPullReports(), make(chan string, 10)
		go pulls.report(t.Context(), func(message string) { said <- message })
		layer := func(state images.LayerState, done int64) images.Progress {
			return images.Progress{Layers: []images.LayerProgress{{ID: "abc", State: state, Done: done, Total: 8e6}}}
		}
		pulls.note("quick", layer(images.LayerFetching, 1e6))
		pulls.note("slow", layer(images.LayerFetching, 2e6))
		pulls.note("quick", layer(images.LayerDone, 8e6))
		pulls.finish("quick", images.Image{Notes: []string{"it is for another platform"}})
		time.Sleep(3 * pullReportPeriod)

		var got []string
		for len(said) > 0 {
			got = append(got, strings.Split(<-said, "\n")...)
		}
		want := []string{"note: quick: it is for another platform", "pulling slow: 2.0 MB of 8.0 MB, 0 of 1 layers", "  abc  2.0 MB of 8.0 MB"}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
