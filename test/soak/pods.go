package soak

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/keelet/keelet/test/lab"
)

const (
	kindLabel     = "kind"
	revisionLabel = "revision"
	journalName   = "log"
)

// The kinds of pod, which also begin their names.
const (
	// Steady pods are never changed or removed, so no fault may show in them.
	steadyKind = "steady"
	staticKind = "static"
	webKind    = "web"
	jobKind    = "job"
	// Each database has a volume that only one pod may have at a time.
	databaseKind = "db"
	// These have a device each, of the device plugin and of the DRA driver.
	deviceKind = "device"
	claimKind  = "claim"
)

// prelude defines "note EVENT", which adds a line to the journal, and "beat N",
// which notes once a second, N times, that the container lives.
const prelude = `read -r RUN </proc/sys/kernel/random/uuid
note() { echo "$POD $POD_UID $CONTAINER $RUN $1" >>/journal/` + journalName + `; }
beat() { for _ in $(seq $1); do sleep 1 & wait $!; note beat; done; }
finish() { note exit$1; exit $1; }
trap 'finish 143' TERM
`

const forever = "beat 999999"

func script(name, text string) v1.Container {
	field := func(name, path string) v1.EnvVar {
		return v1.EnvVar{Name: name, ValueFrom: &v1.EnvVarSource{FieldRef: &v1.ObjectFieldSelector{FieldPath: path}}}
	}
	return v1.Container{
		Name: name, Image: lab.BusyboxImage, Command: []string{"sh", "-c", prelude + "note start\n" + text},
		Env:          []v1.EnvVar{{Name: "CONTAINER", Value: name}, field("POD", "metadata.name"), field("POD_UID", "metadata.uid")},
		VolumeMounts: []v1.VolumeMount{{Name: "journal", MountPath: "/journal"}},
	}
}

// template has an init container "init" and a container "app".
func (w *workloads) template(kind string, revision int, policy v1.RestartPolicy, app string) v1.PodTemplateSpec {
	return v1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{kindLabel: kind, revisionLabel: fmt.Sprint(revision)}},
		Spec: v1.PodSpec{
			RestartPolicy: policy, TerminationGracePeriodSeconds: new(int64(3)),
			InitContainers: []v1.Container{script("init", "finish 0")},
			Containers:     []v1.Container{script("app", app)},
			Volumes:        []v1.Volume{{Name: "journal", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: w.journalDir}}}},
		},
	}
}

func podOf(name string, template v1.PodTemplateSpec) *v1.Pod {
	template.Name, template.Namespace = name, namespace
	return &v1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: template.ObjectMeta, Spec: template.Spec}
}

func (w *workloads) steady() v1.PodTemplateSpec {
	t := w.template(steadyKind, 0, v1.RestartPolicyAlways, "echo >/tmp/index.html; httpd -p 80 -h /tmp; "+forever)
	probe := &v1.Probe{ProbeHandler: v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Port: intstr.FromInt(80)}}, PeriodSeconds: 2, TimeoutSeconds: 20, FailureThreshold: 30}
	app := &t.Spec.Containers[0]
	app.StartupProbe, app.LivenessProbe, app.ReadinessProbe = probe, probe, probe
	return t
}

// server ignores the stop signal in every other revision.
func (w *workloads) server(kind string, revision int) v1.PodTemplateSpec {
	return w.template(kind, revision, v1.RestartPolicyAlways, []string{"", "trap 'note TERM' TERM; "}[revision%2]+forever)
}

// web has a sidecar, a hook, an exec probe, and volumes that need mounts.
func (w *workloads) web(revision int) v1.PodTemplateSpec {
	t := w.server(webKind, revision)
	sidecar := script("sidecar", forever)
	sidecar.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	t.Spec.InitContainers = append(t.Spec.InitContainers, sidecar)
	t.Spec.Volumes = append(t.Spec.Volumes,
		v1.Volume{Name: "memory", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory}}},
		v1.Volume{Name: "config", VolumeSource: v1.VolumeSource{ConfigMap: &v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: "kube-root-ca.crt"}}}})
	app := &t.Spec.Containers[0]
	app.VolumeMounts = append(app.VolumeMounts,
		v1.VolumeMount{Name: "memory", MountPath: "/memory"}, v1.VolumeMount{Name: "config", MountPath: "/ca.crt", SubPath: "ca.crt"})
	check := &v1.ExecAction{Command: []string{"test", "-s", "/ca.crt"}}
	app.ReadinessProbe = &v1.Probe{ProbeHandler: v1.ProbeHandler{Exec: check}, PeriodSeconds: 5, TimeoutSeconds: 5}
	app.Lifecycle = &v1.Lifecycle{PreStop: &v1.LifecycleHandler{Exec: check}}
	return t
}
