package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Config describes a [Tree].
type Config struct {
	// Root is the group that holds the tree, in the plain form: /a/b.
	Root string
	// Name is that of the tree's top group, such as kubepods.
	Name string
	// Limits bounds all pods together.
	Limits Limits
	// Systemd makes every group a slice.
	Systemd bool
	// HugePageSizes lists the machine's. A pod gets none of a size that it does not name.
	HugePageSizes []int64
	// ProtectRequests gives the classes the memory protection that their pods need.
	ProtectRequests bool
	// ReservePercent of the memory that a class requests is kept from the classes
	// below it, which share what is left of ReserveFrom bytes. With no ReserveFrom
	// the classes have no limit.
	ReservePercent, ReserveFrom int64
	// Reserved holds limits for groups of the host's, which must exist, by name.
	Reserved map[string]Limits
	// Observe, if set, is told how long each "create", "update" and "destroy" took.
	Observe func(operation string, took time.Duration)
}

// Tree is the groups of all pods. Guaranteed pods are directly in the top group,
// and the other two classes each in a group within it.
type Tree struct {
	fs     *FS
	config Config
	top    []string

	mu sync.Mutex
	// pods is nil until the tree is prepared.
	pods map[types.UID]podRequests
	// applied holds the limits that each class's group is known to have.
	applied map[v1.PodQOSClass]Limits
}

// NewTree returns a tree without touching it.
func NewTree(fs *FS, config Config) *Tree {
	root := strings.FieldsFunc(config.Root, func(r rune) bool { return r == '/' })
	if last := len(root) - 1; last >= 0 && config.Systemd && strings.HasSuffix(root[last], ".slice") {
		root = strings.Split(strings.TrimSuffix(root[last], ".slice"), "-")
	}
	return &Tree{fs: fs, config: config, top: append(root, config.Name), applied: map[v1.PodQOSClass]Limits{}}
}

var classes = []v1.PodQOSClass{v1.PodQOSGuaranteed, v1.PodQOSBurstable, v1.PodQOSBestEffort}

// Top returns the group that holds all pods.
func (t *Tree) Top() string { return t.group(v1.PodQOSGuaranteed) }

// Pod returns the group that a pod has or will have.
func (t *Tree) Pod(uid types.UID, class v1.PodQOSClass) string {
	return t.group(class, "pod"+string(uid))
}

// Find returns the group of a pod, if it has one.
func (t *Tree) Find(uid types.UID) (group string, ok bool) {
	for _, class := range classes {
		if group := t.Pod(uid, class); t.fs.Exists(group) {
			return group, true
		}
	}
	return "", false
}

func (t *Tree) group(class v1.PodQOSClass, leaf ...string) string {
	names := slices.Clone(t.top)
	if class != v1.PodQOSGuaranteed {
		names = append(names, strings.ToLower(string(class)))
	}
	return t.join(append(names, leaf...))
}

// join returns the group that has the given ancestors and name. It overwrites them.
func (t *Tree) join(names []string) string {
	if t.config.Systemd {
		// A slice's name holds its ancestors', joined by dashes.
		prefix := ""
		for i, name := range names {
			prefix += strings.ReplaceAll(name, "-", "_")
			names[i] = prefix + ".slice"
			prefix += "-"
		}
	}
	return "/" + strings.Join(names, "/")
}

// Pods returns each pod that has a group.
func (t *Tree) Pods() ([]types.UID, error) {
	var all []types.UID
	for _, class := range classes {
		uids, err := t.podsOf(class)
		if err != nil {
			return nil, err
		}
		all = append(all, uids...)
	}
	return all, nil
}

func (t *Tree) podsOf(class v1.PodQOSClass) ([]types.UID, error) {
	children, err := t.fs.Children(t.group(class))
	prefix := strings.TrimSuffix(t.Pod("", class), ".slice")
	var uids []types.UID
	for _, child := range children {
		uid, ok := strings.CutPrefix(child, prefix)
		if t.config.Systemd {
			uid = strings.ReplaceAll(strings.TrimSuffix(uid, ".slice"), "_", "-")
		}
		if ok && uid != "" {
			uids = append(uids, types.UID(uid))
		}
	}
	return uids, err
}

// Prepare makes the top group and those of the classes, and limits the reserved
// groups. Later calls only finish what an earlier one could not.
func (t *Tree) Prepare(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pods == nil {
		if err := t.limitReserved(ctx); err != nil {
			return err
		}
		pods, err := t.estimateRequests()
		if err != nil {
			return err
		}
		t.pods = pods
	}
	return t.limitClassesLocked(ctx)
}

// SetPod creates or changes the group of a pod.
func (t *Tree) SetPod(ctx context.Context, uid types.UID, class v1.PodQOSClass, limits Limits) error {
	if err := t.Prepare(ctx); err != nil {
		return err
	}
	limits.HugePages = t.hugePages(limits.HugePages, 0)
	if err := t.set(ctx, t.Pod(uid, class), limits, resetOthers); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pods[uid] = podRequests{Requests: limits.Requests, class: class}
	return t.limitClassesLocked(ctx)
}

// RemovePod removes a pod's group, and kills what is left in it.
func (t *Tree) RemovePod(ctx context.Context, uid types.UID) error {
	for _, class := range classes {
		if group := t.Pod(uid, class); t.fs.Exists(group) {
			if err := t.remove(ctx, group); err != nil {
				return err
			}
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, ok := t.pods[uid]; !ok {
		return nil
	}
	delete(t.pods, uid)
	return t.limitClassesLocked(ctx)
}

// RemoveIfEmpty removes the whole tree, unless a pod is in it. The tree must not
// be used meanwhile or afterwards.
func (t *Tree) RemoveIfEmpty(ctx context.Context) error {
	if uids, err := t.Pods(); err != nil || len(uids) > 0 || !t.fs.Exists(t.Top()) {
		return err
	}
	return t.remove(ctx, t.Top())
}

// hugePages returns a limit for each of the machine's page sizes.
func (t *Tree) hugePages(named map[int64]int64, otherwise int64) map[int64]int64 {
	limits := map[int64]int64{}
	for _, size := range t.config.HugePageSizes {
		limits[size] = cmp.Or(named[size], otherwise)
	}
	return limits
}

// setMode says what becomes of the limits that a [Limits] leaves at zero.
type setMode int

const (
	resetOthers setMode = iota
	keepOthers
)

// set creates a group if need be, and gives it the limits.
func (t *Tree) set(ctx context.Context, group string, limits Limits, mode setMode) error {
	operation := "update"
	if !t.fs.Exists(group) {
		operation, mode = "create", keepOthers // A new group has nothing to reset.
	}
	defer t.observe(operation, time.Now())
	err := t.fs.exclusively(ctx, group, func() error { return t.fs.set(group, t.config.Systemd, limits, mode) })
	if err != nil {
		return fmt.Errorf("setting up cgroup %s: %w", group, err)
	}
	return nil
}

func (t *Tree) remove(ctx context.Context, group string) error {
	defer t.observe("destroy", time.Now())
	return t.fs.exclusively(ctx, group, func() error {
		var stopErr error
		if t.config.Systemd {
			// This also fails over processes that systemd does not know, which are killed next.
			stopErr = t.fs.stopSlice(group)
		}
		if err := t.fs.remove(ctx, group); err != nil {
			return errors.Join(stopErr, err)
		}
		return nil
	})
}

func (t *Tree) observe(operation string, began time.Time) {
	if t.config.Observe != nil {
		t.config.Observe(operation, time.Since(began))
	}
}
