package cgroup

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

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
	// Systemd, if not nil, makes every group a slice.
	Systemd Systemd
}

// Tree is the groups of all pods. Guaranteed pods are directly in the top group,
// and the other two classes each in a group within it.
type Tree struct {
	fs     *FS
	config Config
	top    []string

	mu sync.Mutex
	// burstable holds the shares of each pod of that class. It is nil until the
	// tree is prepared.
	burstable map[types.UID]int64
}

// NewTree returns a tree without touching it.
func NewTree(fs *FS, config Config) *Tree {
	root := strings.FieldsFunc(config.Root, func(r rune) bool { return r == '/' })
	if last := len(root) - 1; last >= 0 && config.Systemd != nil && strings.HasSuffix(root[last], ".slice") {
		root = strings.Split(strings.TrimSuffix(root[last], ".slice"), "-")
	}
	return &Tree{fs: fs, config: config, top: append(root, config.Name)}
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
	names = append(names, leaf...)
	if t.config.Systemd != nil {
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
		if t.config.Systemd != nil {
			uid = strings.ReplaceAll(strings.TrimSuffix(uid, ".slice"), "_", "-")
		}
		if ok && uid != "" {
			uids = append(uids, types.UID(uid))
		}
	}
	return uids, err
}

// Prepare makes the top group and those of the classes. After one success it
// does nothing.
func (t *Tree) Prepare(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.burstable != nil {
		return nil
	}
	if err := t.set(ctx, t.Top(), t.config.Limits); err != nil {
		return err
	}
	if err := t.set(ctx, t.group(v1.PodQOSBestEffort), Limits{Shares: minShares}); err != nil {
		return err
	}
	uids, err := t.podsOf(v1.PodQOSBurstable)
	if err != nil {
		return err
	}
	t.burstable = map[types.UID]int64{}
	for _, uid := range uids {
		t.burstable[uid] = t.fs.Limits(t.Pod(uid, v1.PodQOSBurstable)).Shares
	}
	if err := t.weighBurstableLocked(ctx); err != nil {
		t.burstable = nil
		return err
	}
	return nil
}

// SetPod creates or changes the group of a pod.
func (t *Tree) SetPod(ctx context.Context, uid types.UID, class v1.PodQOSClass, limits Limits) error {
	if err := t.Prepare(ctx); err != nil {
		return err
	}
	if err := t.set(ctx, t.Pod(uid, class), limits); err != nil || class != v1.PodQOSBurstable {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.burstable[uid] = limits.Shares
	return t.weighBurstableLocked(ctx)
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
	if _, ok := t.burstable[uid]; !ok {
		return nil
	}
	delete(t.burstable, uid)
	return t.weighBurstableLocked(ctx)
}

// RemoveIfEmpty removes the whole tree, unless a pod is in it. The tree must not
// be used meanwhile or afterwards.
func (t *Tree) RemoveIfEmpty(ctx context.Context) error {
	if uids, err := t.Pods(); err != nil || len(uids) > 0 || !t.fs.Exists(t.Top()) {
		return err
	}
	return t.remove(ctx, t.Top())
}

// weighBurstableLocked gives the class as much weight as its pods have together.
func (t *Tree) weighBurstableLocked(ctx context.Context) error {
	var sum int64
	for _, shares := range t.burstable {
		sum += shares
	}
	return t.set(ctx, t.group(v1.PodQOSBurstable), Limits{Shares: max(sum, minShares)})
}

// set tells systemd, which would otherwise undo the limits at its next reload,
// and then writes them too, because systemd does not know them all.
func (t *Tree) set(ctx context.Context, group string, limits Limits) error {
	if systemd := t.config.Systemd; systemd != nil {
		if err := systemd.SetSlice(ctx, path.Base(group), sliceProperties(limits, t.fs.unified)); err != nil {
			return fmt.Errorf("setting up %s: %w", path.Base(group), err)
		}
	}
	return t.fs.set(group, limits)
}

func (t *Tree) remove(ctx context.Context, group string) error {
	if systemd := t.config.Systemd; systemd != nil {
		if err := systemd.StopSlice(ctx, path.Base(group)); err != nil {
			return fmt.Errorf("stopping %s: %w", path.Base(group), err)
		}
	}
	return t.fs.remove(ctx, group)
}
