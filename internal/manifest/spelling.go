package manifest

import "strings"

// Nearest returns the candidate that a word is most likely a slip for, or "".
func Nearest(word string, candidates []string) string {
	// Each comparison costs the product of two lengths, and a hint is not worth much.
	if len(word) > 256 || len(word)*len(candidates) > 8192 {
		return ""
	}
	word = strings.ToLower(word)
	best, least := "", max(1, min(3, (len(word)+1)/4))+1
	for _, candidate := range candidates {
		if gap := len(word) - len(candidate); max(gap, -gap) >= least {
			continue
		}
		if d := distance(word, strings.ToLower(candidate)); d < least {
			best, least = candidate, d
		}
	}
	return best
}

// distance counts the insertions, deletions, replacements and swaps of
// neighbours that turn a into b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], 1+d[i-2][j-2])
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
