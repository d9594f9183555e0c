package standalone

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/sys/volume"
)

// Claim is the directory behind a volume claim: ROOT/claims/NAMESPACE/NAME. It
// holds the pods' data and nothing else. Later releases must keep that format, and
// must open a claim of which nothing is kept elsewhere.
type Claim struct {
	Namespace, Name string
	Dir             string
	rootDir         string
}

// String returns NAMESPACE/NAME.
func (c Claim) String() string { return c.Namespace + "/" + c.Name }

// RootDir returns the root directory that has the claim.
func (c Claim) RootDir() string { return c.rootDir }

func claimsDir(rootDir string) string { return filepath.Join(rootDir, "claims") }

// claimNamed returns a claim, which need not exist.
func claimNamed(rootDir, namespace, name string) (Claim, error) {
	if len(validation.IsDNS1123Label(namespace))+len(manifest.IsClaimName(name)) > 0 {
		return Claim{}, fmt.Errorf("%q is not a claim's name", namespace+"/"+name)
	}
	return Claim{namespace, name, filepath.Join(claimsDir(rootDir), namespace, name), rootDir}, nil
}

// Claims lists the claims under a root directory.
func Claims(rootDir string) ([]Claim, error) {
	namespaces, err := os.ReadDir(claimsDir(rootDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var claims []Claim
	for _, namespace := range namespaces {
		if namespace.Type().IsRegular() {
			continue
		}
		entries, err := os.ReadDir(filepath.Join(claimsDir(rootDir), namespace.Name()))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if claim, err := claimNamed(rootDir, namespace.Name(), entry.Name()); err == nil {
				claims = append(claims, claim)
			}
		}
	}
	return claims, nil
}

// create makes the directory writable by a container of any user. Its parents
// keep the machine's other users out. One that exists keeps its mode, which a
// database may have narrowed.
func (c Claim) create() error {
	if err := os.MkdirAll(filepath.Dir(c.Dir), 0o700); err != nil {
		return err
	}
	if err := os.Mkdir(c.Dir, 0o700); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.Chmod(c.Dir, 0o777)
}

func claimsOf(rootDir string, pod *v1.Pod) []Claim {
	var claims []Claim
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim == nil {
			continue
		}
		if claim, err := claimNamed(rootDir, pod.Namespace, v.PersistentVolumeClaim.ClaimName); err == nil {
			claims = append(claims, claim)
		}
	}
	return claims
}

// Remove deletes a claim's data, but nothing through a mount or a link. It refuses
// while a pod may have the claim, even one that a dead agent left running.
func (c Claim) Remove() error {
	if err := c.checkUnused(); err != nil {
		return fmt.Errorf("%w: end that `keelet run` first, with `keelet down`", err)
	}
	if err := c.checkUnusedOutside(c.rootDir); err != nil {
		return err
	}
	if err := volume.RemoveAll(c.Dir); err != nil {
		return err
	}
	return os.RemoveAll(c.projectFile())
}

func (c Claim) checkUnused() error {
	// A pod's directory goes before its record, so the directories are read first.
	unrecorded, noDirs := podDirs(c.rootDir)
	records, lost := record.Read(recordsDir(c.rootDir))
	marked, noMarks := c.isMarkedInUse(c.rootDir)
	if err := errors.Join(append(lost, noDirs, noMarks)...); err != nil {
		return fmt.Errorf("cannot tell whether claim %s is in use: %w", c.Name, err)
	}
	for _, r := range records {
		if slices.Contains(claimsOf(c.rootDir, r.Pod), c) {
			return fmt.Errorf("claim %s is in use by pod %s", c.Name, r.Pod.Name)
		}
		// The record of an orphan has no spec, and so names no claim.
		if len(r.Pod.Spec.Containers) > 0 {
			delete(unrecorded, r.UID)
		}
	}
	switch {
	case marked:
		return fmt.Errorf("claim %s is in use by a run that has not ended", c.Name)
	case len(unrecorded) > 0:
		return fmt.Errorf("cannot tell whether claim %s is in use, because a pod has no record", c.Name)
	}
	return nil
}
