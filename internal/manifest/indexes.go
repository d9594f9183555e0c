package manifest

import (
	"math"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// Indexes is a set of a Job's completion indexes, as rising ranges that do not overlap.
type Indexes []IndexRange

// IndexRange includes both of its ends.
type IndexRange struct {
	First int32 `json:"first"`
	Last  int32 `json:"last"`
}

// ParseIndexes reads the API's form, such as "0,2-4". No Job has an index as high as the largest
// number of completions, and a count that included it would overflow.
func ParseIndexes(text string) (indexes Indexes, ok bool) {
	if text == "" {
		return nil, true
	}
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, badFirst := strconv.ParseUint(from, 10, 31)
		last, badLast := strconv.ParseUint(to, 10, 31)
		rises := len(indexes) == 0 || indexes[len(indexes)-1].Last < int32(first)
		if badFirst != nil || badLast != nil || last == math.MaxInt32 || isRange && last <= first || !rises {
			return nil, false
		}
		indexes = append(indexes, IndexRange{int32(first), int32(last)})
	}
	return indexes, true
}

// Count returns the number of indexes.
func (s Indexes) Count() (count int32) {
	for _, r := range s {
		count += r.Last - r.First + 1
	}
	return count
}

// search returns the position of the first range that ends at the index or later.
func (s Indexes) search(index int32) int {
	return sort.Search(len(s), func(i int) bool { return s[i].Last >= index })
}

// CountIn returns how many of the indexes another set has too.
func (s Indexes) CountIn(other Indexes) (count int32) {
	for _, r := range s {
		for _, o := range other[other.search(r.First):] {
			if o.First > r.Last {
				break
			}
			count += min(r.Last, o.Last) - max(r.First, o.First) + 1
		}
	}
	return count
}

// NextAbsent returns the lowest index, from a given one on, that the set lacks.
func (s Indexes) NextAbsent(index int32) int32 {
	for _, r := range s[s.search(index):] {
		if r.First > index {
			break
		}
		index = r.Last + 1
	}
	return index
}

// With returns the set with one more index. It may reuse the memory of s.
func (s Indexes) With(index int32) Indexes {
	i := s.search(index)
	if i < len(s) && s[i].First <= index {
		return s
	}
	from, to, joined := i, i, IndexRange{index, index}
	if i > 0 && s[i-1].Last == index-1 {
		from, joined.First = i-1, s[i-1].First
	}
	if i < len(s) && s[i].First == index+1 {
		to, joined.Last = i+1, s[i].Last
	}
	return slices.Replace(s, from, to, joined)
}
