// Package quantity turns resource quantities into integers without overflow. The API
// accepts quantities such as 20E, for which [resource.Quantity.Value] wraps around.
package quantity

import (
	"math"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Value returns q rounded away from zero, or the nearest integer that fits.
func Value(q *resource.Quantity) int64 { return scaled(q, 0) }

// Milli is [Value] in thousandths.
func Milli(q *resource.Quantity) int64 { return scaled(q, resource.Milli) }

func scaled(q *resource.Quantity, scale resource.Scale) int64 {
	if q.IsZero() {
		return 0
	}
	// An exact comparison takes time in proportion to the exponent, so it only settles
	// what the estimate leaves open.
	estimate := math.Abs(q.AsApproximateFloat64()) / math.Pow10(int(scale))
	if estimate < 9e18 {
		return q.ScaledValue(scale)
	}
	sign := int64(q.Sign())
	if estimate > 1e19 || int64(resource.NewScaledQuantity(sign*math.MaxInt64, scale).Cmp(q.DeepCopy())) != sign {
		return sign * math.MaxInt64
	}
	return q.ScaledValue(scale)
}

// Add returns the sum of two amounts that are not negative, or the largest integer.
func Add(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }

// FromCounter returns a measured count, or the largest integer. Some file systems
// report the largest unsigned number for a capacity that has no bound.
func FromCounter(n uint64) int64 { return int64(min(n, math.MaxInt64)) }
