package lab

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Claim creates a PersistentVolume and a claim of it, and waits until they are bound.
func (l *Lab) Claim(ctx context.Context, namespace, name string, pv *v1.PersistentVolume) (claim *v1.PersistentVolumeClaim, _ error) {
	core := l.Client.CoreV1()
	pv.Spec.ClaimRef = &v1.ObjectReference{Namespace: namespace, Name: name}
	if _, err := core.PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	if _, err := core.PersistentVolumeClaims(namespace).Create(ctx, &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1.PersistentVolumeClaimSpec{
			VolumeName: pv.Name, VolumeMode: pv.Spec.VolumeMode, AccessModes: pv.Spec.AccessModes, Resources: v1.VolumeResourceRequirements{Requests: pv.Spec.Capacity},
		},
	}, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	err := Poll(ctx, 2*time.Minute, func(ctx context.Context) (err error) {
		if claim, err = core.PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{}); err == nil && claim.Status.Phase != v1.ClaimBound {
			return fmt.Errorf("the claim %s is %s", name, claim.Status.Phase)
		}
		return err
	})
	return claim, err
}
