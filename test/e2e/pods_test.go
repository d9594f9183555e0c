package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

// staticLabel marks static pods, and so their mirrors.
const staticLabel = "static"

// pod returns a pod that is bound to the node and has its journal.
func (n *node) pod(name string, policy v1.RestartPolicy, containers ...v1.Container) *v1.Pod {
	return &v1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: name},
		Spec: v1.PodSpec{
			NodeName:      n.Name,
			RestartPolicy: policy,
			Containers:    containers,
			Volumes:       []v1.Volume{{Name: "journal", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: n.journalDir()}}}},
		},
	}
}

// server returns a pod whose containers are always restarted.
func (n *node) server(name string, containers ...v1.Container) *v1.Pod {
	return n.pod(name, v1.RestartPolicyAlways, containers...)
}

// static returns a pod for writeStatic.
func (n *node) static(name string, containers ...v1.Container) *v1.Pod {
	pod := n.server(name, containers...)
	pod.Labels = map[string]string{staticLabel: "true"}
	return pod
}

// scheduled returns a pod as a controller's template, which the scheduler will
// bind to the node.
func (n *node) scheduled(pod *v1.Pod) v1.PodTemplateSpec {
	pod.Spec.NodeName, pod.Spec.NodeSelector = "", map[string]string{v1.LabelHostname: n.Name}
	return v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": pod.Name}}, Spec: pod.Spec}
}

// mount adds a volume to a pod, and mounts it at /NAME in its first container.
func mount(pod *v1.Pod, name string, source v1.VolumeSource) *v1.Pod {
	pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: name, VolumeSource: source})
	c := &pod.Spec.Containers[0]
	c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: name, MountPath: "/" + name})
	return pod
}

func shell(text string) []string { return []string{"sh", "-c", prelude + text} }

// script returns a container that runs shell commands, with the prelude's.
func script(name, text string) v1.Container {
	return v1.Container{
		Name: name, Image: lab.BusyboxImage, Command: shell(text),
		VolumeMounts: []v1.VolumeMount{{Name: "journal", MountPath: "/journal"}},
		Env: []v1.EnvVar{
			{Name: "CONTAINER", Value: name},
			{Name: "POD", ValueFrom: &v1.EnvVarSource{FieldRef: &v1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
		},
	}
}

// politely returns a container that notes its start, runs commands, and exits on TERM.
func politely(name, text string) v1.Container {
	return script(name, `trap 'note TERM; exit 0' TERM; note start; `+text+"\nidle")
}

func polite(name string) v1.Container { return politely(name, "") }

// stubborn returns a container that notes TERM and carries on.
func stubborn(name string) v1.Container {
	return script(name, `trap 'note TERM' TERM; note start; idle`)
}

// lingering returns a container that exits some seconds after TERM.
func lingering(name string, seconds int) v1.Container {
	return script(name, fmt.Sprintf(`trap 'note TERM; sleep %d; note exit; exit 0' TERM; note start; idle`, seconds))
}

func exits(name string, code int) v1.Container {
	return script(name, fmt.Sprint("note start; exit ", code))
}

// exitsOn returns a polite container that exits when a flag is raised.
func exitsOn(name, flag string, code int) v1.Container {
	return politely(name, fmt.Sprintf("await %s; note exit; exit %d", flag, code))
}

// httpd returns a polite container that serves a text. It exits if the address is taken.
func httpd(name, address, text string) v1.Container {
	return politely(name, fmt.Sprintf("echo -n %s >/tmp/index.html; httpd -p %s -h /tmp || exit 1", text, address))
}

func sidecar(c v1.Container) v1.Container {
	c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	return c
}

// execProbe returns a probe that runs every second, and believes the first failure.
func execProbe(text string) *v1.Probe {
	return &v1.Probe{
		ProbeHandler:  v1.ProbeHandler{Exec: &v1.ExecAction{Command: shell(text)}},
		PeriodSeconds: 1, TimeoutSeconds: 5, FailureThreshold: 1,
	}
}

// readyUnless gives a container a readiness probe that fails while a flag is raised.
func readyUnless(flag string, c v1.Container) v1.Container {
	c.ReadinessProbe = execProbe("! test -e /journal/" + flag)
	return c
}

func execHook(text string) *v1.LifecycleHandler {
	return &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: shell(text)}}
}

func numbered(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, prefix+strconv.Itoa(i))
	}
	return names
}

// hostPort returns a port on the lab's network that is this node's alone.
func (n *node) hostPort() int { return n.Port - 1 }

// awaitHTTP waits until a server in the lab answers with a text.
func (n *node) awaitHTTP(ip string, port int, want string) {
	n.t.Helper()
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	n.eventually(func() error {
		response, err := client.Get("http://" + net.JoinHostPort(ip, strconv.Itoa(port)))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if got, err := io.ReadAll(response.Body); err != nil || string(got) != want {
			return errors.Join(fmt.Errorf("%s answered %q, want %q", ip, got, want), err)
		}
		return nil
	})
}
