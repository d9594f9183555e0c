package takeover

import (
	"os"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestClaims(t *testing.T) {
	local := func(path string, mode v1.PersistentVolumeMode, options ...string) v1.PersistentVolumeSpec {
		source := v1.PersistentVolumeSource{Local: &v1.LocalVolumeSource{Path: path}}
		return v1.PersistentVolumeSpec{PersistentVolumeSource: source, VolumeMode: &mode, MountOptions: options}
	}
	dir := t.TempDir()
	volumes := map[string]v1.PersistentVolumeSpec{
		"directory": local(dir, v1.PersistentVolumeFilesystem),
		"raw":       local(os.DevNull, v1.PersistentVolumeBlock),
		"device":    local(os.DevNull, v1.PersistentVolumeFilesystem),
		"options":   local(dir, v1.PersistentVolumeFilesystem, "noatime"),
		"p-generic": local(dir, v1.PersistentVolumeFilesystem, "noatime"),
		"unused":    local(dir, v1.PersistentVolumeFilesystem, "noatime"),
		"late":      local(dir, v1.PersistentVolumeFilesystem, "noatime"),
		"host":      {PersistentVolumeSource: v1.PersistentVolumeSource{HostPath: &v1.HostPathVolumeSource{Path: dir}}},
	}
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "p", UID: "p"}}
	var app v1.Container
	for _, name := range []string{"forbidden", "directory", "raw", "device", "options", "generic", "unused", "host", "unbound", "slow", "late"} {
		source := v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
		if name == "generic" {
			source = v1.VolumeSource{Ephemeral: &v1.EphemeralVolumeSource{}}
		}
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: name, VolumeSource: source})
		if name == "raw" {
			app.VolumeDevices = append(app.VolumeDevices, v1.VolumeDevice{Name: name})
		} else if name != "unused" {
			app.VolumeMounts = append(app.VolumeMounts, v1.VolumeMount{Name: name})
		}
	}
	pod.Spec.Containers = []v1.Container{app}

	surveyed(t, Node{Runtime: runtime{found("p", "p", "api", true, 0)}, API: server{pods: []*v1.Pod{pod}, volumes: volumes}},
		"default/p: spec.volumes[device]: claim device is bound to persistentvolume pv: /dev/null is not a directory",
		"default/p: spec.volumes[generic]: claim p-generic is bound to persistentvolume pv: mountOptions",
		"default/p: spec.volumes[options]: claim options is bound to persistentvolume pv: mountOptions",
		"default/p: the claim forbidden was not checked: forbidden",
		"default/p: the claim slow was not checked: context deadline exceeded",
		"default/p: the claim late was not checked: context deadline exceeded")
}
