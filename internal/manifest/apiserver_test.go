//go:build e2e

package manifest_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelet/keelet/internal/manifest"
)

var (
	seed      = flag.Uint64("seed", 1, "the seed of the generated manifests")
	manifests = flag.Int("manifests", 3000, "how many manifests to generate")
)

// TestAPIServerAgrees gives generated manifests to the reader and to a real API server.
// They must accept the same ones, and give them the same defaults. test/e2e runs it.
func TestAPIServerAgrees(t *testing.T) {
	namespace := os.Getenv("KEELET_TEST_NAMESPACE")
	if namespace == "" {
		t.Skip("this needs the lab: run make e2e RUN=Manifests")
	}
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		t.Fatal(err)
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	compareGenerated(t, apiServer{client, config.Host, namespace})
}

// outcome is how the comparison of one manifest ended.
type outcome string

const (
	bothAccept outcome = "accepted by both"
	bothReject outcome = "rejected by both"
	// notAdmitted is for a pod that an admission plugin refused before it was validated.
	notAdmitted outcome = "not admitted"
	intended    outcome = "different on purpose"
	different   outcome = "different"
)

func compareGenerated(t *testing.T, server apiServer) {
	const workers = 4
	g := newGenerator(t)
	outcomes := make([]outcome, *manifests)
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			for i := worker; i < *manifests; i += workers {
				input := g.generate(*seed, i)
				var err error
				if outcomes[i], err = compare(t.Context(), server, input.object); err != nil {
					t.Errorf("manifest %d of seed %d, edited at %q: %v\n%s", i, *seed, input.edits, err, encode(input.object))
				}
			}
		})
	}
	running.Wait()
	counts := map[outcome]int{}
	for _, o := range outcomes {
		counts[o]++
	}
	t.Log(counts)
	if min(counts[bothAccept], counts[bothReject]) < *manifests/4 || counts[notAdmitted]+counts[intended] > *manifests/20 {
		t.Error("want at least a quarter accepted and a quarter rejected by both, and at most 5% not compared")
	}
}

func compare(ctx context.Context, server apiServer, input object) (outcome, error) {
	theirs, refusal, err := server.podOf(ctx, input)
	if err != nil {
		return different, err
	}
	objects, problems := manifest.Read("generated", []byte(encode(input)), manifest.Options{Namespace: server.namespace})
	accepted := problems.Count(manifest.Error) == 0
	switch {
	case refusal != nil && !accepted:
		return bothReject, nil
	case refusal != nil && refusal.Code == http.StatusForbidden:
		return notAdmitted, nil
	case refusal != nil && isAcceptedOnPurpose(refusal):
		return intended, nil
	case refusal != nil:
		return different, fmt.Errorf("only the API server rejects it: %s", refusal.Message)
	case !accepted && isRejectedOnPurpose(problems):
		return intended, nil
	case !accepted:
		return different, fmt.Errorf("only keelet rejects it: %v", problems)
	}
	ours := specOf(objects[0].Value)
	removeAdmissionsChanges(&theirs.Spec, ours)
	ignoreUnusablePullPolicies(&theirs.Spec)
	ignoreUnusablePullPolicies(ours)
	if diff := cmp.Diff(&theirs.Spec, ours, cmpopts.EquateEmpty()); diff != "" {
		return different, fmt.Errorf("the defaults differ (-API server +keelet):\n%s", diff)
	}
	return bothAccept, nil
}

func specOf(value metav1.Object) *v1.PodSpec {
	if pod, ok := value.(*v1.Pod); ok {
		return &pod.Spec
	}
	return &manifest.Template(value).Spec
}

// removeAdmissionsChanges takes out of a pod what the admission plugins, and the
// StatefulSet controller as podOf imitates it, have added. None of that is a default.
func removeAdmissionsChanges(spec, ours *v1.PodSpec) {
	spec.Priority, spec.PreemptionPolicy, spec.Tolerations = nil, nil, nil
	if ours.ServiceAccountName == "" {
		spec.ServiceAccountName, spec.DeprecatedServiceAccount = "", ""
	}
	const tokenVolume = "kube-api-access-"
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v v1.Volume) bool {
		return strings.HasPrefix(v.Name, tokenVolume) || v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == templateClaim
	})
	for _, c := range manifest.Containers(spec) {
		c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return strings.HasPrefix(m.Name, tokenVolume) })
	}
}

type apiServer struct {
	client          *http.Client
	host, namespace string
}

const templateClaim = "from-a-template"

// podOf returns the pod that the API server would store for a manifest, or its refusal.
// A template gets only some of a pod's defaults and checks, so a workload counts as
// accepted only if the pod that its controller would make is accepted too.
func (s apiServer) podOf(ctx context.Context, input object) (*v1.Pod, *metav1.Status, error) {
	if input["kind"] != "Pod" {
		if refusal, err := s.dryRun(ctx, input, &object{}); refusal != nil || err != nil {
			return nil, refusal, err
		}
		input = podOfTemplate(input)
	}
	var pod v1.Pod
	refusal, err := s.dryRun(ctx, input, &pod)
	return &pod, refusal, err
}

func podOfTemplate(workload object) object {
	pod := object{"apiVersion": "v1", "kind": "Pod", "metadata": object{"name": "made"}}
	merge(pod, clone(lookup(workload, "spec", "template").(object)))
	claims, _ := lookup(workload, "spec", "volumeClaimTemplates").([]any)
	for _, claim := range claims {
		volume := object{"name": lookup(claim, "metadata", "name"), "persistentVolumeClaim": object{"claimName": templateClaim}}
		merge(pod, object{"spec": object{"volumes": []any{volume}}})
	}
	return pod
}

// dryRun asks the server to create an object without storing it.
func (s apiServer) dryRun(ctx context.Context, input object, created any) (*metav1.Status, error) {
	root := "apis"
	if input["apiVersion"] == "v1" {
		root = "api"
	}
	url := fmt.Sprintf("%s/%s/%s/namespaces/%s/%ss?dryRun=All&fieldValidation=Strict",
		s.host, root, input["apiVersion"], s.namespace, strings.ToLower(input["kind"].(string)))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(encode(input)))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	switch response.StatusCode {
	case http.StatusCreated:
		return nil, json.Unmarshal(body, created)
	case http.StatusBadRequest, http.StatusForbidden, http.StatusUnprocessableEntity:
		var refusal metav1.Status
		return &refusal, json.Unmarshal(body, &refusal)
	}
	return nil, fmt.Errorf("%s: %s", response.Status, body)
}
