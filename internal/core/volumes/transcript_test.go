package volumes_test

import (
	"testing"

	"github.com/keelet/keelet/internal/testing/transcript"
)

func TestTranscripts(t *testing.T) {
	transcript.CompareFiles(t, func(t *testing.T, script string) string {
		w := newWorld()
		return w.Play(t, script, w.run)
	})
}
