package handback

import (
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/lifecycle"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/source"
	"github.com/keelet/keelet/internal/source/files"
)

// UnknownToKubelet returns the records of the static pods that a kubelet would not
// know by their UIDs, and so would kill without their grace periods and hooks.
func UnknownToKubelet(records []*lifecycle.Record) []*lifecycle.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r *lifecycle.Record) bool {
		return !r.Origin.IsStatic() || !r.Gone && knownToKubelet(r.Pod, r.Origin)
	})
}

// knownToKubelet holds if a pod's manifest fixes its UID, or if the UID is a kubelet's
// and the file has not been touched since. A kubelet derives it from the file's path too.
func knownToKubelet(pod *v1.Pod, origin source.Kind) bool {
	derived := string(pod.UID) == pod.Annotations[files.ContentAnnotation]
	if origin == source.URL {
		return !derived
	}
	path := pod.Annotations[files.FileAnnotation]
	if !filepath.IsAbs(path) {
		return false
	}
	loader := files.Loader{Paths: []string{path}, Options: manifest.Options{Static: true}}
	// A kubelet reads one pod from each file.
	objects := loader.Load().Objects
	if len(objects) == 0 || objects[0].Namespace != pod.Namespace || objects[0].Name+"-"+strings.ToLower(pod.Spec.NodeName) != pod.Name {
		return false
	}
	if fixed := objects[0].Value.GetUID(); fixed != "" {
		return fixed == pod.UID
	}
	// The pod was created when keelet first read the file, and that time has whole seconds.
	var file unix.Stat_t
	return !derived && unix.Stat(path, &file) == nil && time.Unix(file.Ctim.Unix()).Before(pod.CreationTimestamp.Add(time.Second))
}
