package standalone

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/core/workloads"
)

// runClaims gives claims to the pods of one run, and refuses those of other projects.
type runClaims struct {
	rootDir string
	// named is the project that the user gave. Without one, each path is a project of the run.
	named     Project
	manifests *files.Loader

	mu sync.Mutex
	// wantedBy has the project of a pod that uses the claim.
	wantedBy map[Claim]Project
	// located has the claim that stands for each of this root's, and opened those that a pod has been given.
	located map[Claim]Claim
	opened  map[Claim]bool
	// bindings has the claims that are not directories. Those in unread had a volume, which may
	// now be in a broken manifest.
	bindings workloads.Bindings
	unread   map[types.NamespacedName]string
}

func newRunClaims(config Config) *runClaims {
	return &runClaims{
		rootDir: config.RootDir, named: config.Project, manifests: config.Manifests,
		wantedBy: map[Claim]Project{}, located: map[Claim]Claim{}, opened: map[Claim]bool{},
	}
}

// want notes the claims of the pods, and returns them in order.
func (r *runClaims) want(pods []*v1.Pod) []Claim {
	r.mu.Lock()
	defer r.mu.Unlock()
	var claims []Claim
	for _, pod := range pods {
		file := pod.Annotations[files.FileAnnotation]
		for _, own := range claimsOf(r.rootDir, pod) {
			project := r.projectOfFile(file)
			claim := r.locateLocked(own, project)
			r.wantedBy[claim] = project
			claims = append(claims, claim)
		}
	}
	slices.SortFunc(claims, func(a, b Claim) int { return cmp.Compare(a.Dir, b.Dir) })
	return slices.Compact(claims)
}

func (r *runClaims) projectOfFile(file string) Project {
	return cmp.Or(r.named, projectOf(cmp.Or(r.manifests.PathOf(file), file)), directoryProject(filepath.Dir(file)))
}

// locateLocked gives the same answer for as long as the run lasts.
func (r *runClaims) locateLocked(own Claim, project Project) Claim {
	if _, known := r.located[own]; !known {
		r.located[own] = own.locate(project)
	}
	return r.located[own]
}

// check says why wanted claims are not the run's to use.
func (r *runClaims) check(claims []Claim) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var errs []error
	for _, claim := range claims {
		_, err := r.ownerLocked(claim)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// ownerLocked returns one of the run's projects, or "" for a free claim.
func (r *runClaims) ownerLocked(claim Claim) (Project, error) {
	owner, err := claim.Project()
	wanting := r.wantedBy[claim]
	give := fmt.Sprintf("`keelet claims give %s --project %s`", claim, wanting.Quoted())
	if err != nil {
		return "", fmt.Errorf("cannot tell whose claim %s is: %w. To use its data here, run %s", claim, err, give)
	}
	if !r.opened[claim] {
		if err := claim.checkUnusedOutside(r.rootDir); err != nil {
			return "", err
		}
	}
	if owner == "" || owner == wanting {
		return owner, nil
	}
	if r.named != "" || !slices.ContainsFunc(r.manifests.Paths, func(path string) bool { return projectOf(path) == owner }) {
		return "", fmt.Errorf("claim %s belongs to the project %s. To take it over with its data, run %s. "+
			"To have a claim of your own, rename it, or use another --namespace or --root-dir", claim, owner.Quoted(), give)
	}
	return owner, nil
}

// open makes a wanted claim the run's if it is free, and creates its directory.
func (r *runClaims) open(claim Claim) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.wantedBy[claim] == "" {
		return fmt.Errorf("no pod of the manifests has claim %s", claim)
	}
	owner, err := r.ownerLocked(claim)
	if err == nil && owner == "" {
		err = claim.GiveTo(r.wantedBy[claim])
	}
	if err != nil {
		return err
	}
	r.opened[claim] = true
	return claim.create()
}

// inUseFile lists the claims of the pods that a run wants, until it has removed them. It
// lies outside WorkDir, so that it still protects them if that is lost.
func inUseFile(rootDir string) string { return filepath.Join(rootDir, "claims-in-use") }

func (r *runClaims) markInUse(claims []Claim) error {
	var text strings.Builder
	for _, claim := range claims {
		fmt.Fprintln(&text, claim.markIn(r.rootDir))
	}
	path := inUseFile(r.rootDir)
	switch old, _ := os.ReadFile(path); {
	case len(claims) == 0:
		return os.RemoveAll(path)
	case string(old) == text.String():
		return nil
	}
	return replaceFile(path, text.String())
}

func (c Claim) isMarkedInUse(rootDir string) (bool, error) {
	text, err := os.ReadFile(inUseFile(rootDir))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return slices.Contains(strings.Fields(string(text)), c.markIn(rootDir)), err
}
