package kube

import (
	"context"
	"maps"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/fields"
)

const storageGroup = "/apis/storage.k8s.io/v1"

// CSINodes returns the nodes' lists of CSI drivers.
func (c *Client) CSINodes() Resource[*storagev1.CSINode] {
	return Resource[*storagev1.CSINode]{c, storageGroup, "csinodes", ""}
}

// FollowCSIDrivers calls changed with the specs of all CSIDrivers, by name, at first and after
// each change, until the context ends. Nobody may modify them.
func (c *Client) FollowCSIDrivers(ctx context.Context, changed func(map[string]*storagev1.CSIDriverSpec)) {
	var specs map[string]*storagev1.CSIDriverSpec
	errorLog := ErrorLog{Log: c.log, Task: "watch CSIDrivers"}
	Resource[*storagev1.CSIDriver]{c, storageGroup, "csidrivers", ""}.Follow(ctx, Follower[*storagev1.CSIDriver]{
		Selector: fields.Everything(),
		MaxRetry: maxObjectRetry,
		Replace: func(all []*storagev1.CSIDriver) {
			specs = map[string]*storagev1.CSIDriverSpec{}
			for _, driver := range all {
				specs[driver.Name] = &driver.Spec
			}
			changed(maps.Clone(specs))
		},
		Put: func(driver *storagev1.CSIDriver) {
			specs[driver.Name] = &driver.Spec
			changed(maps.Clone(specs))
		},
		Delete: func(driver *storagev1.CSIDriver) {
			delete(specs, driver.Name)
			changed(maps.Clone(specs))
		},
		Listed: errorLog.Note,
	})
}

// Storage is what the node's volumes need of the API server. Nothing is cached, because a node
// may not watch most of it.
type Storage struct{ Client *Client }

// Node reads a Node.
func (s Storage) Node(ctx context.Context, name string) (*v1.Node, error) {
	return get(ctx, s.Client.Nodes(), name)
}

// Secret reads a Secret.
func (s Storage) Secret(ctx context.Context, namespace, name string) (*v1.Secret, error) {
	return get(ctx, Resource[*v1.Secret]{s.Client, core, "secrets", namespace}, name)
}

// Attachment reads a VolumeAttachment.
func (s Storage) Attachment(ctx context.Context, name string) (*storagev1.VolumeAttachment, error) {
	return get(ctx, Resource[*storagev1.VolumeAttachment]{s.Client, storageGroup, "volumeattachments", ""}, name)
}

// PersistentVolume reads a PersistentVolume.
func (s Storage) PersistentVolume(ctx context.Context, name string) (*v1.PersistentVolume, error) {
	return get(ctx, Resource[*v1.PersistentVolume]{s.Client, core, "persistentvolumes", ""}, name)
}

// Claim reads a PersistentVolumeClaim.
func (s Storage) Claim(ctx context.Context, namespace, name string) (*v1.PersistentVolumeClaim, error) {
	return get(ctx, s.claims(namespace), name)
}

// ChangeClaimStatus is [Resource.Change] for a claim's status.
func (s Storage) ChangeClaimStatus(ctx context.Context, old, changed *v1.PersistentVolumeClaim) (*v1.PersistentVolumeClaim, error) {
	return s.claims(old.Namespace).Change(ctx, old, changed, "status")
}

func (s Storage) claims(namespace string) Resource[*v1.PersistentVolumeClaim] {
	return Resource[*v1.PersistentVolumeClaim]{s.Client, core, "persistentvolumeclaims", namespace}
}
