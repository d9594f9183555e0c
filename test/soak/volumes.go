package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/test/csidriver"
)

const databases = 2

// addVolumes starts the driver, and binds a claim for each pod of the StatefulSet.
func (r *run) addVolumes(ctx context.Context) (err error) {
	if r.driver, err = csidriver.Start(ctx, r.lab.Client, r.node, csidriver.Options{}); err != nil {
		return err
	}
	for i := range databases {
		name := fmt.Sprintf("data-%s-%d", databaseKind, i)
		pv, err := r.driver.Provision(name, "16Mi")
		if err != nil {
			return err
		}
		pv.Spec.AccessModes[0] = v1.ReadWriteOncePod
		if r.work.claim, err = r.lab.Claim(ctx, namespace, name, pv); err != nil {
			return err
		}
	}
	return nil
}

// createDatabases makes pods that each note which run has last written to their disk, and then write their own.
func (w *workloads) createDatabases(ctx context.Context) error {
	t := w.template(databaseKind, 0, v1.RestartPolicyAlways,
		"note read:$(cat /data/last); echo $RUN >/data/next && mv /data/next /data/last && note wrote; "+forever)
	app := &t.Spec.Containers[0]
	app.VolumeMounts = append(app.VolumeMounts, v1.VolumeMount{Name: "data", MountPath: "/data"})
	_, err := w.client.AppsV1().StatefulSets(namespace).Create(ctx, &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: databaseKind}, Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(databases)), PodManagementPolicy: appsv1.ParallelPodManagement, Template: t, Selector: metav1.SetAsLabelSelector(t.Labels),
		VolumeClaimTemplates: []v1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: w.claim.Spec}},
	}}, metav1.CreateOptions{})
	return err
}

func (w *workloads) scaleDatabases(ctx context.Context, rng *rand.Rand) error {
	patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, rng.IntN(databases+1))
	_, err := w.client.AppsV1().StatefulSets(namespace).Patch(ctx, databaseKind, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (r *run) restartDriver(ctx context.Context, rng *rand.Rand) error {
	r.driver.Stop()
	pause(ctx, rng, 5*time.Second)
	return r.driver.Serve()
}

// failDriver has the driver's calls fail for a while, before or after their effect.
func (r *run) failDriver(ctx context.Context, rng *rand.Rand) error {
	code, _ := pick(rng, []codes.Code{codes.Internal, codes.Unavailable, codes.DeadlineExceeded})
	r.driver.Intercept(func(_ csidriver.Call, next func() error) error {
		if code == codes.DeadlineExceeded {
			_ = next() // The caller is told of a timeout either way.
		}
		return status.Error(code, "a fault of the soak")
	})
	pause(ctx, rng, 5*time.Second)
	r.driver.Intercept(nil)
	return nil
}

// hangDriver holds the driver's calls for a while, and then carries them out.
func (r *run) hangDriver(ctx context.Context, rng *rand.Rand) error {
	released := make(chan struct{})
	defer close(released)
	r.driver.Intercept(func(_ csidriver.Call, next func() error) error {
		<-released
		return next()
	})
	defer r.driver.Intercept(nil)
	return r.meanwhile(ctx, rng)
}

func (r *run) volumeLeftovers(ctx context.Context) ([]string, error) {
	staged, _ := filepath.Glob(filepath.Join(r.node.RootDir, "plugins/kubernetes.io/csi", r.driver.Name, "*")) // The pattern is sound.
	left := slices.Concat(staged, r.driver.Leftovers())
	node, err := r.lab.Client.CoreV1().Nodes().Get(ctx, r.node.Name, metav1.GetOptions{})
	for _, name := range node.Status.VolumesInUse {
		left = append(left, string(name))
	}
	return left, err
}

// dataIsKept requires that each run reads what the last one wrote. A run that was killed may have written without saying so.
func (k *checker) dataIsKept() {
	written, unsure := map[string]string{}, map[string][]string{}
	for _, n := range k.notes {
		if read, ok := strings.CutPrefix(n.event, "read:"); ok {
			k.require(read == written[n.pod] || slices.Contains(unsure[n.pod], read), n.pod, "a volume has lost its data", n)
			unsure[n.pod] = append(unsure[n.pod], n.run)
		} else if n.event == "wrote" {
			written[n.pod], unsure[n.pod] = n.run, nil
		}
	}
}
