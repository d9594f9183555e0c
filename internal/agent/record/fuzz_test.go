package record_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/testing/jsonedit"
)

// FuzzRecord holds that a change of a record is seen. If the checksum is made to fit, a record that is
// accepted is the same once it has been saved again, and its pod can be restored and deleted.
func FuzzRecord(f *testing.F) {
	paths, err := filepath.Glob("testdata/v1/*.json")
	if err != nil || len(paths) == 0 {
		f.Fatalf("no samples: %v", err)
	}
	for _, path := range paths {
		var file struct{ Record json.RawMessage }
		if text, err := os.ReadFile(path); err != nil || json.Unmarshal(text, &file) != nil {
			f.Fatalf("%s cannot be read: %v", path, err)
		}
		f.Add([]byte(file.Record), []byte{0, 9, 0, 0})
		running := bytes.ReplaceAll(bytes.ReplaceAll(file.Record, []byte(`"ended"`), []byte(`"-"`)), []byte(`"ending"`), []byte(`"-"`))
		f.Add(bytes.ReplaceAll(running, []byte(`"gone"`), []byte(`"-"`)), []byte{})
	}
	seal := func(body, summed []byte) []byte {
		return fmt.Appendf(nil, `{"version":1,"crc32":%d,"record":%s}`, crc32.ChecksumIEEE(summed), body)
	}
	f.Fuzz(func(t *testing.T, original, edits []byte) {
		body := jsonedit.Apply(original, edits)
		if _, err := record.Decode(seal(body, original)); err == nil && crc32.ChecksumIEEE(body) != crc32.ChecksumIEEE(original) {
			t.Fatalf("a changed record is accepted: %s", body)
		}
		r, err := record.Decode(seal(body, body))
		if err != nil {
			return
		}
		saved, err := record.Encode(r)
		if err != nil {
			return // Go reads some times that it will not write.
		}
		again, err := record.Decode(saved)
		if err != nil {
			t.Fatalf("saved again it cannot be read: %v\n%s", err, saved)
		}
		if twice, err := record.Encode(again); err != nil || !bytes.Equal(saved, twice) {
			t.Fatalf("saved twice it differs: %v\n%s\n%s", err, saved, twice)
		}
		ledger.New(ledger.Config{Backends: map[string]ledger.Backend{r.Backend: {}}}, []*lifecycle.Record{r})
		if state := restoreAndDelete(r); state != lifecycle.StateForgotten {
			t.Errorf("the deleted pod stays %v: %s", state, body)
		}
	})
}

// restoreAndDelete runs a record's pod after a reboot. Every call succeeds, and the runtime has nothing.
func restoreAndDelete(r *lifecycle.Record) lifecycle.State {
	now := lifecycle.Time{Wall: time.Date(2031, 1, 1, 0, 0, 0, 0, time.UTC), Mono: lifecycle.Instant(time.Hour)}
	pod := lifecycle.Restore(lifecycle.Config{Boot: r.Boot + " next"}, now, r)
	inputs := []lifecycle.Input{lifecycle.Tick{}}
	for step := 0; step < 1000 && pod.State() != lifecycle.StateForgotten; step++ {
		if step == 10 {
			inputs = append(inputs, lifecycle.Gone{})
		}
		if len(inputs) == 0 {
			now, inputs = lifecycle.Time{Wall: now.Wall.Add(time.Minute), Mono: now.Mono.Add(time.Minute)}, []lifecycle.Input{lifecycle.Tick{}}
		}
		for _, effect := range pod.Step(now, inputs[0]) {
			if call, ok := effect.(lifecycle.Call); ok {
				inputs = append(inputs, lifecycle.Result{ID: call.ID})
			}
		}
		inputs = inputs[1:]
		pod.Why()
	}
	return pod.State()
}
