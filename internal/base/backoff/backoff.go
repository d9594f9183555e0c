// Package backoff computes the delays of an exponential back-off. It reads no clock and
// adds no jitter, so the pure core can use it. Package wait has the loop that sleeps.
package backoff

import "time"

// Next returns the delay that follows previous, which is zero before the first failure.
// The delays begin at first and double up to limit.
func Next(previous, first, limit time.Duration) time.Duration {
	if previous > limit/2 {
		return limit // Doubling could overflow.
	}
	return min(max(2*previous, first), limit)
}

// Sequence gives the delays of one series of failures, which begin at First and double
// up to Max.
type Sequence struct {
	First, Max time.Duration

	previous time.Duration
}

// Next counts a failure, and returns the delay that follows it.
func (s *Sequence) Next() time.Duration {
	s.previous = Next(s.previous, s.First, s.Max)
	return s.previous
}

// Reset makes the next delay First again.
func (s *Sequence) Reset() { s.previous = 0 }
