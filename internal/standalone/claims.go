package standalone

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/record"
	"github.com/keelet/keelet/internal/volume"
)

// Claim is the directory behind a volume claim: ROOT/claims/NAMESPACE/NAME. It
// holds the pods' data and nothing else, and nothing is kept about it elsewhere.
// That is all of the format, which later releases must keep.
type Claim struct {
	Namespace, Name string
	Dir             string
}

func claimsDir(rootDir string) string { return filepath.Join(rootDir, "claims") }

// claimNamed returns a claim, which need not exist.
func claimNamed(rootDir, namespace, name string) (Claim, error) {
	if len(validation.IsDNS1123Label(namespace))+len(manifest.IsClaimName(name)) > 0 {
		return Claim{}, fmt.Errorf("%q is not a claim's name", namespace+"/"+name)
	}
	return Claim{namespace, name, filepath.Join(claimsDir(rootDir), namespace, name)}, nil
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

func (c Claim) usedBy(pod *v1.Pod) bool {
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == c.Name && pod.Namespace == c.Namespace {
			return true
		}
	}
	return false
}

// RemoveClaim deletes a claim's data, but nothing through a mount or a link. It
// refuses while a pod has the claim, even one that a dead agent left running.
func RemoveClaim(rootDir string, claim Claim) error {
	records, lost := record.Read(recordsDir(rootDir))
	if len(lost) > 0 {
		return fmt.Errorf("cannot tell whether claim %s is in use: %w", claim.Name, errors.Join(lost...))
	}
	for _, r := range records {
		if claim.usedBy(r.Pod) {
			return fmt.Errorf("claim %s is in use by pod %s: end that `keelet run` first (after a kill, run it again and interrupt it)", claim.Name, r.Pod.Name)
		}
	}
	return volume.RemoveAll(claim.Dir)
}
