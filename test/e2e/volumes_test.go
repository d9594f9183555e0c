package e2e

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

func (n *node) createSecret(secret *v1.Secret) {
	n.t.Helper()
	_, err := cluster.Client.CoreV1().Secrets(n.Name).Create(n.ctx, secret, metav1.CreateOptions{})
	n.must(err)
}

func configMapVolume(name string) v1.VolumeSource {
	return v1.VolumeSource{ConfigMap: &v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: name}}}
}

func TestVolumesFollowTheirSourcesWithinASecond(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	core, meta := cluster.Client.CoreV1(), metav1.ObjectMeta{Name: "source"}
	_, err := core.ConfigMaps(n.Name).Create(n.ctx, &v1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"key": "old"}}, metav1.CreateOptions{})
	n.must(err)
	n.createSecret(&v1.Secret{ObjectMeta: meta, StringData: map[string]string{"key": "old"}})

	// Each watcher notes every value that it reads, so a missing or partial file would show.
	pod := n.server("p", politely("app", `for volume in config secret labels; do
  (while :; do value=; read -r value </$volume/key; [ "$value" = "$last" ] || note $volume $value; last=$value; sleep 0.1; done) &
done
note $(stat -f -c %T /secret)`))
	pod.Labels = map[string]string{"key": "old"}
	mount(pod, "config", configMapVolume("source"))
	mount(pod, "secret", v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "source"}})
	mount(pod, "labels", v1.VolumeSource{DownwardAPI: &v1.DownwardAPIVolumeSource{Items: []v1.DownwardAPIVolumeFile{
		{Path: "key", FieldRef: &v1.ObjectFieldSelector{FieldPath: "metadata.labels['key']"}},
	}}})
	n.run(pod)
	for _, text := range []string{"tmpfs", "config old", "secret old", "labels old"} {
		n.awaitNote("p", "app "+text, 1)
	}

	for _, value := range []string{"new", "after-restart"} {
		changed := time.Now()
		_, err = core.ConfigMaps(n.Name).Update(n.ctx, &v1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"key": value}}, metav1.UpdateOptions{})
		n.must(err)
		_, err = core.Secrets(n.Name).Update(n.ctx, &v1.Secret{ObjectMeta: meta, StringData: map[string]string{"key": value}}, metav1.UpdateOptions{})
		n.must(err)
		n.patch("p", `{"metadata":{"labels":{"key":"`+value+`"}}}`)
		for _, volume := range []string{"config", "secret", "labels"} {
			n.within(time.Second, "update of "+volume, changed, n.awaitNote("p", "app "+volume+" "+value, 1))
		}
		n.restartAgent()
	}
	if got := len(n.notes("p")); got != 2+3*3 {
		t.Errorf("%d notes, want the start, the filesystem and three values of each volume", got)
	}
}

// virtual-kubelet#1257
func TestPodWaitsForItsSecretForEver(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	app := politely("app", "note $WORD")
	app.EnvFrom = []v1.EnvFromSource{{SecretRef: &v1.SecretEnvSource{LocalObjectReference: v1.LocalObjectReference{Name: "late"}}}}
	n.create(n.pod("p", v1.RestartPolicyNever, app))
	n.await("p", phase(v1.PodPending), waiting("app", "CreateContainerConfigError"))
	time.Sleep(30 * time.Second)
	created := time.Now()
	n.createSecret(&v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "late"}, StringData: map[string]string{"WORD": "hello"}})
	n.within(15*time.Second, "Secret to Ready", created, n.await("p", ready, restarted("app", 0)).At)
	n.journalIs("p", "app start", "app hello")
}
