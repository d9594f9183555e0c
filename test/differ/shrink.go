package differ

import "slices"

// shrink drops choices until no single one can go. The function fails is given
// several candidates at once, so that it can try them side by side, and says of
// each whether it still shows the difference.
func shrink(choices []choice, fails func(candidates [][]choice) []bool) []choice {
	if len(choices) == 0 || fails([][]choice{nil})[0] {
		return nil
	}
	for len(choices) > 1 {
		candidates := make([][]choice, len(choices))
		for i := range choices {
			candidates[i] = slices.Delete(slices.Clone(choices), i, i+1)
		}
		stillFails := fails(candidates)
		first := slices.Index(stillFails, true)
		if first < 0 {
			break
		}
		var needed []choice
		for i, c := range choices {
			if !stillFails[i] {
				needed = append(needed, c)
			}
		}
		// Choices that can each go cannot always go together.
		if len(needed) > 0 && len(needed) < len(candidates[first]) && fails([][]choice{needed})[0] {
			choices = needed
		} else {
			choices = candidates[first]
		}
	}
	return choices
}
