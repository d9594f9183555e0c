package differ

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

// place holds the names that must differ between the two agents' copies of a pod.
type place struct {
	node, namespace string
	// hostDir is for hostPath and local volumes.
	hostDir string
	images  images
}

// podDraft is a pod, what it refers to, and what is done to it later.
type podDraft struct {
	place
	index int
	// id begins the name of the pod and of each of its objects.
	id  string
	pod *v1.Pod

	configMap *v1.ConfigMap
	secrets   []*v1.Secret
	volumes   []*v1.PersistentVolume
	claims    []*v1.PersistentVolumeClaim

	static bool
	// uid is set once the pod has been seen to run something.
	uid string
	// change is applied once the pod has settled, and deletion after that.
	change   *change
	deletion *metav1.DeleteOptions
}

// change is a strategic merge patch of a pod.
type change struct {
	Subresource string `json:"subresource,omitempty"`
	Patch       string `json:"patch"`
}

// idle is a shell script that waits, and ends at once on any stop signal.
const idle = `trap "exit 0" TERM INT USR1 QUIT; sleep 86400 & wait`

func shell(script string) []string { return []string{"/bin/sh", "-c", script} }

func container(name, script string) v1.Container {
	return v1.Container{Name: name, Image: lab.BusyboxImage, Command: shell(script)}
}

func draftPod(at place, index int, choices []choice) *podDraft {
	id := fmt.Sprintf("p%02d", index)
	p := &podDraft{place: at, index: index, id: id, pod: &v1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: id, Namespace: at.namespace},
		Spec:       v1.PodSpec{NodeName: at.node, Containers: []v1.Container{container("app", idle)}},
	}}
	applyChoices(p, slices.Concat(csiTraits(), podTraits(), deviceTraits()), choices)
	return p
}

// podTraits is in the order of application: the containers first, since the others pick one.
func podTraits() []trait[*podDraft] {
	return slices.Concat(containerTraits(), specTraits(), environmentTraits(), volumeTraits(), securityTraits(), resourceTraits(), laterTraits())
}

// name returns the pod's name in the API server.
func (p *podDraft) name() string {
	if p.static {
		return p.pod.Name + "-" + p.node
	}
	return p.pod.Name
}

func (p *podDraft) containers() (all []*v1.Container) {
	for _, list := range [][]v1.Container{p.pod.Spec.InitContainers, p.pod.Spec.Containers} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

func (p *podDraft) anyContainer(d dice) *v1.Container { return pick(d, p.containers()...) }

// anyIdle returns a container that stays alive, or else the first regular one.
func (p *podDraft) anyIdle(d dice) *v1.Container {
	alive := slices.DeleteFunc(p.containers(), func(c *v1.Container) bool { return !isIdle(c) })
	if len(alive) == 0 {
		return &p.pod.Spec.Containers[0]
	}
	return pick(d, alive...)
}

func isIdle(c *v1.Container) bool { return strings.Contains(strings.Join(c.Command, " "), idle) }

// settingsName returns the name of the pod's ConfigMap, and sees that it will exist.
func (p *podDraft) settingsName() v1.LocalObjectReference {
	p.configMap = &v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: p.id},
		Data:       map[string]string{"plain": "value", "empty": "", "1st.key-name": "two\nlines\n", "refers": "$(plain) $$ é", ".hidden": " x "},
		BinaryData: map[string][]byte{"binary": {0, 0xff, 0xfe}},
	}
	return v1.LocalObjectReference{Name: p.id}
}

// secretName does the same for its Secret.
func (p *podDraft) secretName() v1.LocalObjectReference {
	if !slices.ContainsFunc(p.secrets, func(s *v1.Secret) bool { return s.Name == p.id }) {
		p.secrets = append(p.secrets, &v1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: p.id},
			Data:       map[string][]byte{"plain": []byte("a long password"), "empty": {}, "1st.key-name": []byte("pässword\n")},
		})
	}
	return v1.LocalObjectReference{Name: p.id}
}

// absent names an object or a key that does not exist.
const absent = "absent"
