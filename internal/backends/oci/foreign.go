package oci

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelet/keelet/internal/sys/cgroup"
)

// ForeignPods counts a node's pods in which a process runs that is not of the backend in dir. It
// goes by their cgroups, since the runtime that started them may be down.
func ForeignPods(dir, cgroupRoot string) int {
	var own []string
	for _, kind := range []string{"sandboxes", "containers"} {
		entries, _ := os.ReadDir(filepath.Join(dir, kind)) // There is none if no backend was ever opened.
		for _, entry := range entries {
			own = append(own, entry.Name())
		}
	}
	fs, foreign := cgroup.OpenFS("/sys/fs/cgroup"), 0
	isForeign := func(leaf string) bool {
		isOwn := slices.ContainsFunc(own, func(id string) bool { return strings.Contains(path.Base(leaf), id) })
		return !isOwn && len(fs.Processes(leaf)) > 0
	}
	for _, systemd := range []bool{false, true} {
		tree := cgroup.NewTree(fs, cgroup.Config{Root: cgroupRoot, Name: "kubepods", Systemd: systemd})
		pods, _ := tree.Pods() // A tree that cannot be read holds up the node later, with its cause.
		for _, uid := range pods {
			group, _ := tree.Find(uid)
			if leaves, _ := fs.Children(group); slices.ContainsFunc(leaves, isForeign) {
				foreign++
			}
		}
	}
	return foreign
}
