package differ

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/csidriver"
)

// driverPercent is how many nodes have a CSI driver.
const driverPercent = 25

func driverTraits() []trait[*nodeDraft] {
	return []trait[*nodeDraft]{{"CSI driver", 100, func(n *nodeDraft, d dice) {
		n.Driver = &csidriver.Options{SetsGroup: d.chance(25), Policy: storagev1.CSIDriverSpec{
			AttachRequired: optional(d, true, false), PodInfoOnMount: optional(d, true, false), RequiresRepublish: optional(d, true, false),
			FSGroupPolicy:        optional(d, storagev1.FileFSGroupPolicy, storagev1.NoneFSGroupPolicy),
			VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent, storagev1.VolumeLifecycleEphemeral},
		}}
		// Without the controller, neither agent attaches anything.
		if settings := strings.ToLower(fmt.Sprint(n.Main, n.DropIns, n.Flags)); strings.Contains(settings, "detach") {
			n.Driver.Policy.AttachRequired = new(false)
		}
		if d.chance(50) {
			n.Driver.Policy.TokenRequests = some(d, storagev1.TokenRequest{}, storagev1.TokenRequest{Audience: "vault", ExpirationSeconds: new(int64(900))})
			n.Driver.Policy.ServiceAccountTokenInSecrets = optional(d, true, false)
		}
	}}}
}

// csiTraits are for the pods of a node that has a driver.
func csiTraits() []trait[*podDraft] {
	return []trait[*podDraft]{
		{"CSI claim", 40, csiClaim},
		{"inline CSI", 25, func(p *podDraft, d dice) {
			source := &v1.CSIVolumeSource{
				Driver: csidriver.Name(p.node), ReadOnly: optional(d, true, false), FSType: optional(d, "ext4"),
				VolumeAttributes: map[string]string{csidriver.InlineFile: "hello "},
			}
			if ref := p.driverSecret(d, "inline"); ref != nil {
				source.NodePublishSecretRef = &v1.LocalObjectReference{Name: ref.Name}
			}
			p.mount(d, "inline", v1.VolumeSource{CSI: source}, csidriver.InlineFile)
		}},
	}
}

func csiClaim(p *podDraft, d dice) {
	name, size := p.id+"-disk", v1.ResourceList{v1.ResourceStorage: resource.MustParse("8Mi")}
	access := []v1.PersistentVolumeAccessMode{pick(d, v1.ReadWriteOnce, v1.ReadWriteOnce, v1.ReadWriteMany, v1.ReadOnlyMany, v1.ReadWriteOncePod)}
	volume := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: p.namespace + "-" + name}, Spec: v1.PersistentVolumeSpec{
		Capacity: size, AccessModes: access, ClaimRef: &v1.ObjectReference{Namespace: p.namespace, Name: name},
		MountOptions: pick(d, nil, []string{"noatime", "nodev"}),
	}}
	volume.Spec.CSI = &v1.CSIPersistentVolumeSource{
		Driver: csidriver.Name(p.node), VolumeHandle: volume.Name, FSType: pick(d, "", "ext4"), ReadOnly: d.chance(15),
		VolumeAttributes: pick(d, nil, map[string]string{"tier": "é 1"}), NodeStageSecretRef: p.driverSecret(d, "stage"), NodePublishSecretRef: p.driverSecret(d, "publish"),
	}
	p.volumes = append(p.volumes, volume)
	p.claims = append(p.claims, &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.PersistentVolumeClaimSpec{VolumeName: volume.Name, AccessModes: access, Resources: v1.VolumeResourceRequirements{Requests: size}},
	})
	source := &v1.PersistentVolumeClaimVolumeSource{ClaimName: name, ReadOnly: d.chance(20)}
	p.mount(d, "disk", v1.VolumeSource{PersistentVolumeClaim: source}, "sub", "made/here")
}

// driverSecret at times adds a Secret for one kind of call.
func (p *podDraft) driverSecret(d dice, call string) *v1.SecretReference {
	if d.chance(60) {
		return nil
	}
	name := p.id + "-" + call
	p.secrets = append(p.secrets, &v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{csidriver.InlineFile: call, "empty": ""}})
	return &v1.SecretReference{Namespace: p.namespace, Name: name}
}

func (s *side) startDriver(ctx context.Context, opts *csidriver.Options) (err error) {
	if opts != nil {
		s.driver, err = csidriver.Start(ctx, s.lab.Client, s.Node, *opts)
	}
	return err
}

// addDriverCalls adds the kinds of call about each of a pod's volumes, in their order, and the last request of each kind.
// How often a call is repeated depends on timing.
func (s *side) addDriverCalls(f facts, p *podDraft) error {
	if s.driver == nil {
		return nil
	}
	kinds := map[string][]string{}
	for _, call := range s.driver.Calls() {
		text, err := protojson.Marshal(call.Request)
		if err != nil {
			return err
		}
		volume := "inline"
		if strings.Contains(string(text), s.namespace+"-"+p.id+"-disk") {
			volume = "disk"
		} else if !strings.Contains(string(text), "/"+p.uid+"/") {
			continue
		}
		if !slices.Contains(kinds[volume], call.Method) {
			kinds[volume] = append(kinds[volume], call.Method)
		}
		f["csi["+volume+"].calls"] = fmt.Sprint(kinds[volume])
		if err := f.addJSON("csi["+volume+"]."+call.Method, []byte(token.ReplaceAllStringFunc(string(text), describeToken))); err != nil {
			return err
		}
	}
	return nil
}
