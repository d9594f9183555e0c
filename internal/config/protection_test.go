package config

import (
	"encoding/json"
	"math"
	"testing"
)

func TestVastAmountsDoNotWrapAround(t *testing.T) {
	for _, text := range []string{`"10E"`, `"20E"`, `"1e64"`} {
		var a Amount
		if err := json.Unmarshal([]byte(text), &a); err != nil || a.Quantity != math.MaxInt64 {
			t.Errorf("%s: got %d, %v", text, a.Quantity, err)
		}
	}
}
