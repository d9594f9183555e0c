package standalone

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/keelet/keelet/internal/agent/record"
)

// A claim's directory never moves. So a run may use a claim in another root: one that its project
// was given or made there, or a free one in the state directory itself.

func (c Claim) exists() bool {
	_, err := os.Lstat(c.Dir)
	return err == nil
}

// locate returns the claim of this name that has a project's data. Without one it is c.
func (c Claim) locate(project Project) Claim {
	if c.exists() {
		return c
	}
	stateDir, found := stateDirOf(c.rootDir), c
	for _, dir := range rootDirs(stateDir) {
		other, _ := claimNamed(dir, c.Namespace, c.Name) // The name is valid.
		switch owner, err := other.Project(); {
		case !other.exists():
		case owner == project:
			return other
		case dir == stateDir && (owner == "" || err != nil):
			// With a damaged note it may be the project's, and the run says so.
			found = other
		}
	}
	return found
}

// markIn returns the claim's line in a root's list of the claims in use.
func (c Claim) markIn(rootDir string) string {
	switch c.rootDir {
	case rootDir:
		return c.String()
	case stateDirOf(rootDir):
		return c.String() + "@."
	}
	return c.String() + "@" + filepath.Base(c.rootDir)
}

// checkUnusedOutside says whether a run in any root but one has the claim.
func (c Claim) checkUnusedOutside(rootDir string) error {
	for _, dir := range rootDirs(stateDirOf(c.rootDir)) {
		if dir == rootDir {
			continue
		}
		used, err := c.isMarkedInUse(dir)
		if err != nil {
			return fmt.Errorf("cannot tell whether claim %s is in use: %w", c.Name, err)
		}
		if dir == c.rootDir {
			records, _ := record.Read(recordsDir(dir)) // The mark stands in for a lost record.
			for _, r := range records {
				used = used || slices.Contains(claimsOf(dir, r.Pod), c)
			}
		}
		if used {
			return fmt.Errorf("claim %s is in use by another run, which `keelet down --root-dir %s` ends", c, Project(dir).Quoted())
		}
	}
	return nil
}

// hasDirectory reports whether any project of the run has data under a claim's name.
func (r *runClaims) hasDirectory(own Claim) bool {
	return own.exists() || slices.ContainsFunc(r.manifests.Paths, func(path string) bool { return own.locate(cmp.Or(r.named, projectOfPath(path))).exists() })
}
