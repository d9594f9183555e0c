package sim

import "time"

// dice is a small random generator (SplitMix64). Each call, event and request gets
// its own, keyed by what it is, so that taking one thing out of a schedule leaves
// the random choices of the others as they were. That is what lets a failure shrink.
type dice uint64

func newDice(keys ...uint64) dice {
	var d dice
	for _, key := range keys {
		d = dice(d.next() ^ key)
	}
	return d
}

func (d *dice) next() uint64 {
	*d += 0x9e3779b97f4a7c15
	z := uint64(*d)
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

func (d *dice) below(n int) int  { return int(d.next() % uint64(n)) }
func (d *dice) oneIn(n int) bool { return d.below(n) == 0 }

// span returns a time between two bounds, with each doubling equally likely.
func (d *dice) span(least, most time.Duration) time.Duration {
	doublings := 1
	for least<<doublings < most {
		doublings++
	}
	from := least << d.below(doublings)
	return min(from+time.Duration(d.below(int(from))), most).Truncate(time.Millisecond)
}

// latency is the time that a message takes when nothing is wrong.
func (d *dice) latency() time.Duration { return time.Duration(1+d.below(20)) * time.Millisecond }

func pick[T any](d *dice, from ...T) T { return from[d.below(len(from))] }
