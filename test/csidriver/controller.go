package csidriver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keelet/keelet/test/lab"
)

// serialKey is where the publish context names the disk, as a cloud's does.
const serialKey = "serial"

// Provision makes a blank disk, and returns its PersistentVolume for the caller to complete and create.
// Its name is also its handle.
func (d *Driver) Provision(name, size string) (*v1.PersistentVolume, error) {
	amount := resource.MustParse(size)
	return &v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1.PersistentVolumeSpec{
			Capacity: v1.ResourceList{v1.ResourceStorage: amount}, AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
			PersistentVolumeSource: v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: d.Name, VolumeHandle: name, FSType: "ext4"}},
		},
	}, errors.Join(os.WriteFile(d.file(name), nil, 0o600), os.Truncate(d.file(name), amount.Value()))
}

// Grow does what a resizer does for a claim, which leaves the rest to the node.
func (d *Driver) Grow(ctx context.Context, claim *v1.PersistentVolumeClaim, size string) error {
	core, plain, amount := d.client.CoreV1(), metav1.PatchOptions{}, resource.MustParse(size)
	if err := os.Truncate(d.file(claim.Spec.VolumeName), amount.Value()); err != nil {
		return err
	}
	if _, err := core.PersistentVolumes().Patch(ctx, claim.Spec.VolumeName, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"capacity":{"storage":%q}}}`, size), plain); err != nil {
		return err
	}
	status := fmt.Appendf(nil, `{"status":{"allocatedResources":{"storage":%q},"allocatedResourceStatuses":{"storage":"NodeResizePending"}}}`, size)
	_, err := core.PersistentVolumeClaims(claim.Namespace).Patch(ctx, claim.Name, types.MergePatchType, status, plain, "status")
	return err
}

func (d *Driver) needsAttacher() bool {
	return d.opts.Policy.AttachRequired == nil || *d.opts.Policy.AttachRequired
}

func (d *Driver) attach(volume string) (_ string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.attached[volume] == nil {
		device, err := lab.AttachLoop(d.file(volume))
		if err != nil {
			return "", err
		}
		d.attached[volume] = device
	}
	return d.attached[volume].Name(), nil
}

func (d *Driver) reattach(ctx context.Context) error {
	list, err := d.client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	for _, a := range list.Items {
		if err == nil && a.Spec.Attacher == d.Name && a.Status.Attached {
			_, err = d.attach(*a.Spec.Source.PersistentVolumeName)
		}
	}
	return err
}

func (d *Driver) detach(volume string) error {
	if err := d.checkUnused(volume, ""); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	device := d.attached[volume]
	if device == nil {
		return nil
	}
	delete(d.attached, volume)
	return device.Close()
}

func (d *Driver) startAttacher(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			// A watch without a version begins with all that exist. The API server may be restarting.
			if events, err := d.client.StorageV1().VolumeAttachments().Watch(ctx, metav1.ListOptions{}); err == nil {
				d.followAttachments(ctx, events)
			}
		}
	})
	return func() { cancel(); running.Wait() }
}

// followAttachments ends at a failure, so that the next watch brings that attachment again.
func (d *Driver) followAttachments(ctx context.Context, events watch.Interface) {
	defer events.Stop()
	for event := range events.ResultChan() {
		a, ok := event.Object.(*storagev1.VolumeAttachment)
		if ok && a.Spec.Attacher == d.Name && event.Type != watch.Deleted && d.settle(ctx, a) != nil {
			return
		}
	}
}

func (d *Driver) settle(ctx context.Context, a *storagev1.VolumeAttachment) error {
	patch := func(text string, subresource ...string) error {
		_, err := d.client.StorageV1().VolumeAttachments().Patch(ctx, a.Name, types.MergePatchType, []byte(text), metav1.PatchOptions{}, subresource...)
		return err
	}
	volume := *a.Spec.Source.PersistentVolumeName
	switch {
	case a.DeletionTimestamp != nil:
		if err := d.detach(volume); err != nil {
			return err
		}
		return patch(`{"metadata":{"finalizers":null}}`)
	case len(a.Finalizers) == 0:
		return patch(fmt.Sprintf(`{"metadata":{"finalizers":["%s/attacher"]}}`, d.Name))
	case !a.Status.Attached:
		if _, err := d.attach(volume); err != nil {
			return err
		}
		return patch(fmt.Sprintf(`{"status":{"attached":true,"attachmentMetadata":{%q:%q}}}`, serialKey, volume), "status")
	}
	return nil
}
