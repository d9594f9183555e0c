package shim

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"
)

func answer(stream uint32, body string) []byte {
	header := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(len(body))), stream)
	return append(append(header, typeResponse, 0), body...)
}

func callWith(answer []byte) (message, error) {
	c := client{conn: struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(answer), io.Discard}}
	return c.call("Wait", nil)
}

func TestOnlyASoundAnswerIsAnExitCode(t *testing.T) {
	const exit3 = "\x0a\x00\x12\x02\x08\x03"
	if reply, err := callWith(answer(1, exit3)); err != nil || reply.number(fieldExitStatus) != 3 {
		t.Errorf("got %q, %v, want the code 3", reply, err)
	}
	for name, bad := range map[string][]byte{
		"none":               nil,
		"cut short":          answer(1, exit3)[:13],
		"of another stream":  answer(3, exit3),
		"a refusal":          answer(1, "\x0a\x02\x08\x05"),
		"a broken envelope":  answer(1, "\x12\x7f"),
		"a broken response":  answer(1, "\x12\x01\x08"),
		"too long to be one": {0xff, 0xff, 0xff, 0xff, 0, 0, 0, 1, typeResponse, 0},
	} {
		if reply, err := callWith(bad); err == nil {
			t.Errorf("%s: got the code %d, want an error", name, reply.number(fieldExitStatus))
		}
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add(answer(1, "\x0a\x00\x12\x02\x08\x03"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if reply, err := callWith(data); err == nil && !reply.isValid() {
			t.Errorf("the malformed %q was accepted", reply)
		}
	})
}
