package rootless

import (
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
)

const (
	subuidFile = "/etc/subuid"
	subgidFile = "/etc/subgid"
	// imageIDs is how many IDs images expect to have. The last but one is "nobody".
	imageIDs = 65536
)

// idRange is a range of the host's IDs.
type idRange struct{ first, count uint64 }

func (r idRange) end() uint64             { return r.first + r.count }
func (r idRange) overlaps(o idRange) bool { return r.first < o.end() && o.first < r.end() }

// account is the user outside the namespace.
type account struct {
	// name is the number if the user has no name.
	name     string
	uid, gid int
}

func currentAccount() account {
	var a account
	a.uid, a.gid = HostIDs()
	a.name = strconv.Itoa(a.uid)
	if found, err := user.LookupId(a.name); err == nil {
		a.name = found.Username
	} else if name := os.Getenv("USER"); name != "" {
		// Without cgo, Go does not see the users of a directory service.
		a.name = name
	}
	return a
}

// ranges returns the user's subordinate IDs of one kind.
func (a account) ranges(file string) []idRange {
	own, query := a.uid, []string{a.name}
	if file == subgidFile {
		own, query = a.gid, []string{"-g", a.name}
	}
	text, _ := os.ReadFile(file) // A missing file gives no range.
	found := parseRanges(string(text), a.name, strconv.Itoa(a.uid))
	if len(found) == 0 {
		// A directory service may hold them, which only this program can ask.
		text, _ = exec.Command("getsubids", query...).Output()
		found = parseGetsubids(string(text))
	}
	return disjoint(found, idRange{uint64(own), 1})
}

// parseRanges reads lines of the form OWNER:FIRST:COUNT. With no owners it returns everybody's.
func parseRanges(text string, owners ...string) []idRange {
	var found []idRange
	for line := range strings.Lines(text) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) == 3 && (len(owners) == 0 || slices.Contains(owners, fields[0])) {
			found = appendRange(found, fields[1], fields[2])
		}
	}
	return found
}

// parseGetsubids reads lines of the form "INDEX: OWNER FIRST COUNT".
func parseGetsubids(text string) []idRange {
	var found []idRange
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) == 4 {
			found = appendRange(found, fields[2], fields[3])
		}
	}
	return found
}

func appendRange(ranges []idRange, first, count string) []idRange {
	f, firstErr := strconv.ParseUint(first, 10, 32)
	c, countErr := strconv.ParseUint(count, 10, 32)
	if firstErr != nil || countErr != nil || c == 0 {
		return ranges
	}
	return append(ranges, idRange{f, c})
}

// disjoint drops each range that overlaps an earlier one or the user's own ID, since the kernel
// would refuse the whole map. The order stays, so that a range added later changes no file's owner.
func disjoint(ranges []idRange, own idRange) []idRange {
	var kept []idRange
	for _, r := range ranges {
		if !r.overlaps(own) && !slices.ContainsFunc(kept, r.overlaps) {
			kept = append(kept, r)
		}
	}
	return kept
}

// mapArguments returns the arguments of newuidmap or newgidmap that make the user's own ID 0,
// and number the ranges from 1.
func mapArguments(pid, own int, ranges []idRange) []string {
	args := []string{strconv.Itoa(pid), "0", strconv.Itoa(own), "1"}
	next := uint64(1)
	for _, r := range ranges {
		args = append(args, strconv.FormatUint(next, 10), strconv.FormatUint(r.first, 10), strconv.FormatUint(r.count, 10))
		next += r.count
	}
	return args
}
