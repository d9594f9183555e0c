package volume

import (
	"fmt"
	"testing"
)

func TestSecretsNeverFallBackOnMemoryThatSwaps(t *testing.T) {
	for _, c := range []struct {
		knowsNoSwap, mustAvoidSwap bool
		want                       string
	}{
		{false, true, "[{tmpfs size=9,noswap} {ramfs }]"},
		{true, true, "[{tmpfs size=9,noswap} {ramfs }]"},
		{true, false, "[{tmpfs size=9,noswap} {tmpfs size=9}]"},
		{false, false, "[{tmpfs size=9}]"},
	} {
		equal(t, fmt.Sprintf("%+v", c), fmt.Sprint(memoryMounts(9, c.knowsNoSwap, c.mustAvoidSwap)), c.want)
	}
}
