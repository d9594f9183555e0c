package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

// attacher answers one driver's VolumeAttachments. The mock driver has nothing to detach.
type attacher struct {
	name   string
	driver csi.ControllerClient
	api    kubernetes.Interface
}

func attach(ctx context.Context, socket string) error {
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	info, err := csi.NewIdentityClient(conn).GetPluginInfo(ctx, &csi.GetPluginInfoRequest{}, grpc.WaitForReady(true))
	if err != nil {
		return err
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	a := attacher{info.Name, csi.NewControllerClient(conn), kubernetes.NewForConfigOrDie(config)}
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		if err := a.settleAll(ctx); err != nil {
			klog.ErrorS(err, "Cannot attach")
		}
	}
	return nil
}

func (a attacher) settleAll(ctx context.Context) error {
	list, err := a.api.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	for i := 0; err == nil && i < len(list.Items); i++ {
		if attachment := &list.Items[i]; attachment.Spec.Attacher == a.name && !attachment.Status.Attached {
			err = a.settle(ctx, attachment)
		}
	}
	return err
}

func (a attacher) settle(ctx context.Context, attachment *storagev1.VolumeAttachment) error {
	pv, err := a.api.CoreV1().PersistentVolumes().Get(ctx, *attachment.Spec.Source.PersistentVolumeName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	// The mock driver's node ID is its name.
	answer, err := a.driver.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: pv.Spec.CSI.VolumeHandle, NodeId: a.name, VolumeCapability: &csi.VolumeCapability{},
	})
	result := storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: answer.GetPublishContext()}
	if code := status.Code(err); err != nil && code != codes.Unimplemented {
		result = storagev1.VolumeAttachmentStatus{AttachError: &storagev1.VolumeError{Time: metav1.Now(), Message: err.Error(), ErrorCode: new(int32(code))}}
	}
	text, err := json.Marshal(result)
	if err != nil {
		return err
	}
	// An attacher may patch the status, but not update it.
	patch := fmt.Appendf(nil, `[{"op":"add","path":"/status","value":%s}]`, text)
	_, err = a.api.StorageV1().VolumeAttachments().Patch(ctx, attachment.Name, types.JSONPatchType, patch, metav1.PatchOptions{}, "status")
	return err
}
