package differ

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/test/lab"
)

// isRefusal reports whether the API server found a generated object unacceptable.
func isRefusal(err error) bool { return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) }

// acceptable returns the choices without those for which the API server would refuse the pod.
// The traits do not know of each other, and some exclude others.
func (s *side) acceptable(ctx context.Context, index int, choices []choice) ([]choice, error) {
	refused := func(choices []choice) (bool, error) {
		_, err := s.lab.Client.CoreV1().Pods(s.namespace).Create(ctx, draftPod(s.place, index, choices).pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if isRefusal(err) {
			return true, nil
		}
		return false, err
	}
	if no, err := refused(choices); !no {
		return choices, err
	}
	var kept []choice
	for _, c := range choices {
		no, err := refused(append(kept, c))
		if err != nil {
			return nil, err
		}
		if !no {
			kept = append(kept, c)
		}
	}
	return kept, nil
}

// createObjects makes all that the pods refer to, and waits until their claims are bound.
func (s *side) createObjects(ctx context.Context, pods []*podDraft) error {
	core, plain := s.lab.Client.CoreV1(), metav1.CreateOptions{}
	var errs []error
	keep := func(_ metav1.Object, err error) { errs = append(errs, err) }
	for _, p := range pods {
		errs = append(errs, p.makeHostFiles())
		if p.configMap != nil {
			keep(core.ConfigMaps(s.namespace).Create(ctx, p.configMap, plain))
		}
		for _, secret := range p.secrets {
			keep(core.Secrets(s.namespace).Create(ctx, secret, plain))
		}
		for _, volume := range p.volumes {
			if volume.Spec.CSI != nil && s.driver != nil {
				_, err := s.driver.Provision(volume.Name, volume.Spec.Capacity.Storage().String())
				errs = append(errs, err)
			}
			keep(core.PersistentVolumes().Create(ctx, volume, plain))
		}
		for _, claim := range p.claims {
			keep(core.PersistentVolumeClaims(s.namespace).Create(ctx, claim, plain))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return lab.Poll(ctx, time.Minute, func(ctx context.Context) error {
		claims, err := core.PersistentVolumeClaims(s.namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, claim := range claims.Items {
			if claim.Status.Phase != v1.ClaimBound {
				return fmt.Errorf("the claim %s is %s", claim.Name, claim.Status.Phase)
			}
		}
		return nil
	})
}

func (s *side) manifest(p *podDraft) string { return filepath.Join(s.Manifests, p.id+".yaml") }

func (s *side) createPod(ctx context.Context, p *podDraft) error {
	if !p.static {
		_, err := s.lab.Client.CoreV1().Pods(s.namespace).Create(ctx, p.pod, metav1.CreateOptions{})
		return err
	}
	// No agent may read half of the file.
	hidden := filepath.Join(s.Dir, "manifest")
	text, err := yaml.Marshal(p.pod)
	return errors.Join(err, writeFile(hidden, text), os.Rename(hidden, s.manifest(p)))
}

// changePod applies a pod's change. One that the API server refuses leaves both sides as they are.
func (s *side) changePod(ctx context.Context, p *podDraft) error {
	var subresource []string
	if p.change.Subresource != "" {
		subresource = []string{p.change.Subresource}
	}
	_, err := s.lab.Client.CoreV1().Pods(s.namespace).Patch(ctx, p.name(), types.StrategicMergePatchType, []byte(p.change.Patch), metav1.PatchOptions{}, subresource...)
	if isRefusal(err) {
		return nil
	}
	return err
}

func (s *side) deletePod(ctx context.Context, p *podDraft) error {
	if p.static {
		return os.Remove(s.manifest(p))
	}
	return s.lab.Client.CoreV1().Pods(s.namespace).Delete(ctx, p.name(), *p.deletion)
}
