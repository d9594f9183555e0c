package hostsetup

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"
)

func TestTheLockPassesToAContender(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	first, err := Lock(t.Context(), path, quiet)
	if err != nil {
		t.Fatal(err)
	}
	brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := Lock(brief, path, quiet); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a second lock gave %v", err)
	}

	if err := OnContention(t.Context(), path, func() { first.Close() }); err != nil {
		t.Fatal(err)
	}
	long, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	next, err := Lock(long, path, quiet)
	if err != nil {
		t.Fatal(err)
	}
	next.Close()
}
