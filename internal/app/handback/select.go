package handback

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/manifest"
)

// Kubelet describes the kubelet that will take the node.
type Kubelet struct {
	NodeName, StaticPodPath string
	StaticPodURL            files.Endpoint
	// OtherRelease means that it derives other UIDs than keelet does.
	OtherRelease bool
}

// WouldKill returns the records of the static pods that the kubelet would not know by
// their UIDs, and so would kill without their grace periods and hooks.
func (k Kubelet) WouldKill(ctx context.Context, records []*lifecycle.Record) []*lifecycle.Record {
	static := slices.DeleteFunc(slices.Clone(records), func(r *lifecycle.Record) bool { return !r.Origin.IsStatic() })
	if len(static) == 0 {
		return nil
	}
	known := k.uids(ctx)
	return slices.DeleteFunc(static, func(r *lifecycle.Record) bool { return known[r.UID] && !r.Gone })
}

// uids returns the UIDs that the kubelet will give its static pods, as far as that is sure.
func (k Kubelet) uids(ctx context.Context) map[types.UID]bool {
	uids := map[types.UID]bool{}
	add := func(object *manifest.Object, derived types.UID) {
		if k.OtherRelease {
			derived = ""
		}
		uids[cmp.Or(object.Value.GetUID(), derived)] = true
	}
	if k.StaticPodPath != "" {
		loader := files.Loader{Paths: []string{k.StaticPodPath}, Options: manifest.Options{Static: true}}
		objects := loader.Load().Objects
		// A kubelet reads one pod from each file.
		slices.SortStableFunc(objects, func(a, b *manifest.Object) int { return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line) })
		for _, object := range slices.CompactFunc(objects, func(a, b *manifest.Object) bool { return a.File == b.File }) {
			add(object, files.FileUID(object, k.StaticPodPath, k.NodeName))
		}
	}
	if k.StaticPodURL.URL != "" {
		if snapshot, err := k.StaticPodURL.Load(ctx); err == nil {
			for _, object := range snapshot.Objects {
				add(object, k.StaticPodURL.UID(object))
			}
		}
	}
	return uids
}
