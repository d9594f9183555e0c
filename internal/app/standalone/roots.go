package standalone

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/agent/source/files"
)

// Root is a root directory under a user's state directory. Each project has its own, as
// STATE/roots/NAME-HASH. The state directory is one too, and holds what no project's root has.
type Root struct {
	Dir string `json:"-"`
	// Project is empty if it is not known.
	Project Project `json:"project"`
	// Manifests is the directory of the last run's first path, and Started that run's working directory.
	Manifests Project `json:"manifests"`
	Started   Project `json:"started"`
}

const (
	rootsDirName = "roots"
	rootFileName = "project.json"
)

var (
	unplainRun = regexp.MustCompile(`[^-\w]+`)
	rootName   = regexp.MustCompile(`-[0-9a-f]{12}$`)
)

// RootFor returns the root for a run, and creates nothing. The project is the named one, or else
// that of the first path.
func RootFor(stateDir string, named Project, manifests *files.Loader) Root {
	root := Root{Manifests: projectOfPath(manifests.Paths[0]), Started: WorkingProject()}
	root.Project = cmp.Or(named, root.Manifests)
	name := unplainRun.ReplaceAllString(filepath.Base(string(root.Project)), "_")
	sum := sha256.Sum256([]byte(root.Project))
	root.Dir = filepath.Join(stateDir, rootsDirName, fmt.Sprintf("%.20s-%x", name, sum[:6]))
	// Pods cannot move, so those in the state directory itself are adopted where they are.
	if !HasRun(root.Dir) && hasPodsOf(stateDir, manifests) {
		root.Dir = stateDir
	}
	return root
}

// WorkingProject is the working directory, spelt as a project.
func WorkingProject() Project { return directoryProject(".") }

// projectOfPath is projectOf for a path that need not exist yet.
func projectOfPath(path string) Project {
	if project := projectOf(path); project != "" {
		return project
	}
	if path = filepath.Clean(path); files.HasManifestExtension(path) {
		return projectOfPath(filepath.Dir(path))
	}
	if parent := filepath.Dir(path); parent != path {
		return Project(filepath.Join(string(projectOfPath(parent)), filepath.Base(path)))
	}
	return directoryProject(path)
}

// manifestsOfPods returns the file of each pod that has a record in a root.
func manifestsOfPods(rootDir string) (paths []string) {
	records, _ := record.Read(recordsDir(rootDir)) // A pod with a damaged record counts as one without any.
	for _, r := range records {
		if path := r.Pod.Annotations[files.FileAnnotation]; path != "" {
			paths = append(paths, path)
		}
	}
	return paths
}

// hasPodsOf reports whether a root has pods that may be the manifests'. Pods that name no
// directory may be anyone's.
func hasPodsOf(rootDir string, manifests *files.Loader) bool {
	paths := manifestsOfPods(rootDir)
	if len(paths) == 0 {
		return HasRun(rootDir)
	}
	return slices.ContainsFunc(paths, func(file string) bool {
		return slices.ContainsFunc(manifests.Paths, func(path string) bool {
			if isStream(file) || isStream(path) {
				return isStream(file) && isStream(path)
			}
			return manifests.PathOf(file) != "" || projectOfPath(filepath.Dir(file)) == projectOfPath(path)
		})
	})
}

// HasRun reports whether a run in a root has begun and not ended, whether or not its agent lives.
func HasRun(rootDir string) bool {
	dirs, _ := podDirs(rootDir) // A root that cannot be read is another user's.
	_, noRecord := os.Lstat(recordFile(rootDir))
	_, noClaims := os.Lstat(inUseFile(rootDir))
	return len(dirs) > 0 || noRecord == nil || noClaims == nil || len(manifestsOfPods(rootDir)) > 0
}

// Save notes whose the root is. The caller has its lock.
func (r Root) Save(stateDir string) error {
	if r.Dir == stateDir {
		return nil // Its pods say whose it is for now.
	}
	text, err := json.Marshal(r)
	if old, _ := os.ReadFile(filepath.Join(r.Dir, rootFileName)); err != nil || string(old) == string(text)+"\n" {
		return err
	}
	return replaceFile(filepath.Join(r.Dir, rootFileName), string(text)+"\n")
}

// rootDirs returns a state directory, and then the projects' roots.
func rootDirs(stateDir string) []string {
	dirs := []string{stateDir}
	entries, _ := os.ReadDir(filepath.Join(stateDir, rootsDirName)) // Only a state directory has it.
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			dirs = append(dirs, filepath.Join(stateDir, rootsDirName, entry.Name()))
		}
	}
	return dirs
}

// Roots describes a state directory, and then the projects' roots.
func Roots(stateDir string) (roots []Root) {
	for _, dir := range rootDirs(stateDir) {
		root := Root{Dir: dir}
		if text, err := os.ReadFile(filepath.Join(dir, rootFileName)); err != nil || json.Unmarshal(text, &root) != nil {
			if paths := manifestsOfPods(dir); len(paths) > 0 && !isStream(paths[0]) {
				root.Project = projectOfPath(filepath.Dir(paths[0]))
				root.Manifests = root.Project
			}
		}
		roots = append(roots, root)
	}
	return roots
}

// stateDirOf returns the state directory that has a project's root, or else the root itself.
func stateDirOf(rootDir string) string {
	if filepath.Base(filepath.Dir(rootDir)) == rootsDirName && rootName.MatchString(filepath.Base(rootDir)) {
		return filepath.Dir(filepath.Dir(rootDir))
	}
	return rootDir
}
