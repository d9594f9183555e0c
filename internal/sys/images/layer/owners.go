package layer

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// idRange is a run of user or group IDs.
type idRange struct{ first, count int64 }

// idSet is the IDs that files can have in this process's user namespace.
type idSet []idRange

func readIDs(file string) (idSet, error) {
	text, err := os.ReadFile(file)
	if os.IsNotExist(err) { // The kernel has no user namespaces.
		return idSet{{0, 1<<32 - 1}}, nil
	} else if err != nil {
		return nil, err
	}
	var set idSet
	for line := range strings.Lines(string(text)) {
		var r idRange
		var outside int64
		if _, err := fmt.Sscan(line, &r.first, &outside, &r.count); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		set = append(set, r)
	}
	return set, nil
}

func (s idSet) has(id int) bool {
	return slices.ContainsFunc(s, func(r idRange) bool { return int64(id) >= r.first && int64(id)-r.first < r.count })
}
