package podenv

import (
	"encoding/json"
	"hash/maphash"
	"iter"
	"slices"
	"strconv"
	"strings"
)

const (
	// minSecret is the shortest value that is hidden. Shorter ones occur by chance,
	// and hiding them would show what they are.
	minSecret = 4
	// blockSize is the length of the blocks by which a longer line is known, so that it
	// is hidden even if only a part of it is printed.
	blockSize = 32
	// maxQuoted is the largest value that a variable can hold, and so a message can quote.
	maxQuoted = 128 << 10

	hidden = "[secret]"
)

var hashSeed = maphash.MakeSeed()

// Redactor hides secret values, and tokens, in text. It keeps only hashes of the
// values, so the cost of a text does not depend on their size. The zero value knows
// none. It is not safe for concurrent use.
type Redactor struct {
	// blocks holds, sorted, the hashes of short lines and of the blocks of long ones.
	blocks []uint64
	// lengths has bit n set if a block is n bytes long.
	lengths uint64
	// values holds the hashes of whole values, so that none is taken apart twice.
	values map[uint64]struct{}
}

// Add makes the values known.
func (r *Redactor) Add(values iter.Seq[[]byte]) {
	var added []uint64
	for value := range values {
		sum := maphash.Bytes(hashSeed, value)
		if _, known := r.values[sum]; known {
			continue
		}
		if r.values == nil {
			r.values = map[uint64]struct{}{}
		}
		r.values[sum] = struct{}{}
		// Line by line, because programs print parts of files, and change their line ends.
		for line := range strings.Lines(string(value)) {
			forms := []string{strings.TrimSpace(line)}
			if len(forms[0]) < minSecret {
				continue
			}
			if len(value) <= maxQuoted {
				forms = printedForms(forms[0])
			}
			for _, form := range forms {
				added = r.appendBlocks(added, form)
			}
		}
	}
	slices.Sort(added)
	r.blocks = merge(r.blocks, slices.Compact(added))
}

// printedForms returns a line as it is, quoted, and as it is once it has been made valid UTF-8.
func printedForms(line string) []string {
	forms := []string{line}
	if !strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`"\<>&`, r) }) {
		return forms
	}
	for _, text := range []string{line, string([]rune(line))} {
		quoted := strconv.Quote(text)
		encoded, _ := json.Marshal(text) // A string always encodes.
		forms = append(forms, text, quoted[1:len(quoted)-1], string(encoded[1:len(encoded)-1]))
	}
	forms = append(forms, strings.ToValidUTF8(line, "?"), strings.ToValidUTF8(line, "\uFFFD"))
	slices.Sort(forms)
	return slices.Compact(forms)
}

func (r *Redactor) appendBlocks(hashes []uint64, line string) []uint64 {
	size := min(len(line), blockSize)
	if size < minSecret {
		return hashes
	}
	r.lengths |= 1 << size
	for start := 0; start < len(line); start += size {
		// The last block overlaps the one before it.
		hashes = append(hashes, maphash.String(hashSeed, line[min(start, len(line)-size):][:size]))
	}
	return hashes
}

// merge returns the union of two sorted sets.
func merge(a, b []uint64) []uint64 {
	if len(b) == 0 {
		return a
	}
	all := make([]uint64, 0, len(a)+len(b))
	for len(a) > 0 && len(b) > 0 {
		if a[0] > b[0] {
			a, b = b, a
		}
		all, a = append(all, a[0]), a[1:]
	}
	return slices.Compact(append(append(all, a...), b...))
}

// size is how many hashes are kept.
func (r *Redactor) size() int { return len(r.blocks) + len(r.values) }

// Replace returns the text with one mark in place of each stretch that is secret.
func (r *Redactor) Replace(text string) string {
	var out strings.Builder
	// What is before end has been written or hidden.
	end := 0
	for i := range len(text) {
		length := r.matchAt(text[i:])
		if i >= end {
			length = max(length, tokenAt(text[i:], i == 0 || !isTokenByte(text[i-1])))
		}
		if length == 0 {
			continue
		}
		if i > end || end == 0 {
			out.WriteString(text[end:i])
			out.WriteString(hidden)
		}
		end = max(end, i+length)
	}
	if end == 0 {
		return text
	}
	return out.String() + text[end:]
}

// matchAt returns the length of the longest known block that a text begins with, or 0.
func (r *Redactor) matchAt(text string) int {
	for size := min(len(text), blockSize); size >= minSecret; size-- {
		if r.lengths&(1<<size) == 0 {
			continue
		}
		if _, found := slices.BinarySearch(r.blocks, maphash.String(hashSeed, text[:size])); found {
			return size
		}
	}
	return 0
}

// tokenAt returns the length of the JSON Web Token that a word begins with, or 0.
// Tokens are known by their form, since an old one stays valid after its renewal.
func tokenAt(text string, beginsWord bool) int {
	if !beginsWord || !strings.HasPrefix(text, "eyJ") {
		return 0
	}
	length := 0
	for length < len(text) && isTokenByte(text[length]) {
		length++
	}
	if !strings.Contains(text[:length], ".eyJ") {
		return 0
	}
	return length
}

func isTokenByte(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '.'
}
