package record_test

import (
	"os"
	"path/filepath"
	"testing"
)

// The error becomes an event, and events with one text are counted, not repeated.
func TestOneCauseGivesOneError(t *testing.T) {
	path := t.TempDir()
	store := open(t, path)
	if err := os.MkdirAll(filepath.Join(path, "pod-uid.json", "in-the-way"), 0o700); err != nil {
		t.Fatal(err)
	}
	first, second := store.Save(sample("uid")), store.Save(sample("uid"))
	if first == nil || second == nil || first.Error() != second.Error() {
		t.Errorf("two writes failed with %v and %v, want one error twice", first, second)
	}
}
