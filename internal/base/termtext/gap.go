package termtext

import "fmt"

// Gap describes a gap of some lines in a container's log. Zero lines means that their
// number is not known.
func Gap(lines int64) string {
	const why = "the log was rotated or removed before it was read, or could not be written"
	if lines == 0 {
		return "output may be missing here: " + why
	}
	return fmt.Sprintf("%d lines are missing here: %s", lines, why)
}
