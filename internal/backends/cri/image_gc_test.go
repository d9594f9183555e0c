//go:build linux

package cri

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

func TestOnlyUnusedImagesAreRemoved(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.fake.change(func() {
			r.fake.health.Info = map[string]string{"config": `{"sandboxImage":"pause"}`}
			r.fake.images = map[string]*runtimeapi.Image{
				"sha256:busybox": {Id: "sha256:busybox"}, "pause": {Id: "pause"}, "pinned": {Id: "pinned", Pinned: true},
				"volume": {Id: "volume", RepoTags: []string{"data:1"}}, "unused": {Id: "unused"},
			}
		})
		r.fake.on("ListImages", func(context.Context, any, grpc.UnaryHandler) (any, error) {
			return &runtimeapi.ListImagesResponse{Images: slices.Collect(maps.Values(r.fake.images))}, nil
		})
		var removed []string
		r.fake.on("RemoveImage", func(_ context.Context, request any, _ grpc.UnaryHandler) (any, error) {
			removed = append(removed, request.(*runtimeapi.RemoveImageRequest).Image.Image)
			return &runtimeapi.RemoveImageResponse{}, nil
		})
		standalone := r.open(Options{Standalone: true, Owner: "run"})
		_, err := createFirst(t, standalone, podOf(t, `{volumes: [{name: v, image: {reference: "data:1"}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`),
			backend.Image{ID: "sha256:busybox"})
		check(t, err)

		images, err := r.ListImages(t.Context())
		check(t, errors.Join(err, r.RemoveImage(t.Context(), "absent")))
		for _, image := range images {
			equal(t, image.ID+" is in use", image.InUse, image.ID != "unused")
			equal(t, image.ID+" is refused", r.RemoveImage(t.Context(), image.ID) != nil, image.InUse)
		}
		fails(t, standalone.RemoveImage(t.Context(), "unused"), backend.ErrPermanent)
		equal(t, "removed", removed, []string{"unused"})
	})
}

func TestNarrowStatsAskNoMoreThanTheyMust(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		wanted, other := podOf(t, ""), podOf(t, "")
		other.UID = "other"
		r.run(wanted)
		r.run(other)
		r.write("sys/fs/cgroup/kubepods/memory.stat", "inactive_file 1")
		r.write("sys/fs/cgroup/kubepods/memory.current", "5")
		r.write("sys/fs/cgroup/kubepods/memory.max", "max")
		r.fake.on("ImageFsInfo", func(context.Context, any, grpc.UnaryHandler) (any, error) {
			return &runtimeapi.ImageFsInfoResponse{ImageFilesystems: []*runtimeapi.FilesystemUsage{{FsId: &runtimeapi.FilesystemIdentifier{Mountpoint: r.dir}}}}, nil
		})
		stats, err := r.Stats(t.Context(), backend.StatsOptions{Pods: []types.UID{wanted.UID}})
		check(t, err)
		equal(t, "pods", len(stats.Pods), 1)

		r.fake.takeCalls()
		stats, err = r.Stats(t.Context(), backend.StatsOptions{OnlyNode: true})
		check(t, err)
		equal(t, "calls for the node alone", r.fake.takeCalls(), nil)
		equal(t, "all pods' working set", stats.Node.AllPods.Memory.WorkingSet, 4)
		equal(t, "both file systems", stats.Node.Filesystem.Capacity > 0 && stats.Node.ImageFilesystem.Capacity > 0, true)
	})
}
