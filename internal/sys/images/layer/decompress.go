package layer

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip" // It takes a third less time than the standard library's.
	"github.com/klauspost/compress/zstd"
)

// maxWindow is the most memory that a zstd stream may ask for. It is that of `zstd --long`.
const maxWindow = 128 << 20

// Decompress undoes gzip, zstd or bzip2, and passes anything else on. It goes by the
// first bytes, because media types are often wrong. Closing leaves r open.
func Decompress(r io.Reader) (io.ReadCloser, error) {
	in := bufio.NewReaderSize(r, 64<<10)
	head, err := in.Peek(10)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	switch compression(head) {
	case "gzip":
		return gzip.NewReader(in)
	case "zstd":
		decoder, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case "bzip2":
		return io.NopCloser(bzip2.NewReader(in)), nil
	case "xz":
		return nil, errors.New("it is compressed with xz, and only gzip, zstd and bzip2 are read: pass it through `xz -dc`")
	}
	return io.NopCloser(in), nil
}

// IsCompressed reports whether a stream whose first ten bytes are head is compressed.
func IsCompressed(head []byte) bool { return compression(head) != "" }

func compression(head []byte) string {
	has := func(at int, magic string) bool { return len(head) >= at && bytes.HasPrefix(head[at:], []byte(magic)) }
	switch {
	case has(0, "\x1f\x8b\x08"):
		return "gzip"
	case has(0, "\x28\xb5\x2f\xfd"), has(1, "\x2a\x4d\x18") && head[0]&0xf0 == 0x50: // The second is a skippable frame.
		return "zstd"
	case has(0, "BZh") && has(4, "1AY&SY"):
		return "bzip2"
	case has(0, "\xfd7zXZ\x00"):
		return "xz"
	}
	return ""
}
