package layer

import (
	"errors"
	"fmt"
	"sync/atomic"
)

// ErrTooLarge means that an image exceeds its [Budget].
var ErrTooLarge = errors.New("the image is too large")

// Budget bounds what the layers of one image may unpack to. They may share it at once.
type Budget struct {
	MaxBytes, MaxEntries int64
	// MaxHeaders bounds the paths and attributes that are in memory during the unpacking.
	MaxHeaders int64

	bytes, entries, headers atomic.Int64
}

// Spend counts bytes and entries, and fails once either is over its limit.
func (b *Budget) Spend(bytes, entries int64) error {
	// The first comparison keeps a size from a header from overflowing the sum.
	if bytes > b.MaxBytes || b.bytes.Add(bytes) > b.MaxBytes {
		return fmt.Errorf("%w: it unpacks to more than %d bytes", ErrTooLarge, b.MaxBytes)
	}
	if b.entries.Add(entries) > b.MaxEntries {
		return fmt.Errorf("%w: it has more than %d files and directories", ErrTooLarge, b.MaxEntries)
	}
	return nil
}

func (b *Budget) spendMemory(bytes int64) error {
	if b.headers.Add(bytes) > b.MaxHeaders {
		return fmt.Errorf("%w: its paths and attributes have more than %d bytes", ErrTooLarge, b.MaxHeaders)
	}
	return nil
}
