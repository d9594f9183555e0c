//go:build linux

package cri

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/poddir"
)

func TestAnImageVolumeCarriesTheNameThatThePodWrote(t *testing.T) {
	pod := podOf(t, "volumes: [{name: other, emptyDir: {}}, {name: v, image: {reference: 'models:v1'}}]")
	pod.Annotations = map[string]string{"a": "b"}
	resolved := pod.Spec.Volumes[1].DeepCopy()
	resolved.Image.Reference = "sha256:123"
	equal(t, "image", volumeImage(pod, resolved), &runtimeapi.ImageSpec{Image: "sha256:123", UserSpecifiedImage: "models:v1", Annotations: pod.Annotations})
}

func TestARequestThatRepeatsTheAnnotationsTooOftenIsNotBuilt(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.modernise()
		pod := podOf(t, "volumes: [{name: v, image: {reference: models}}]")
		pod.Annotations = map[string]string{"a": strings.Repeat("x", 250<<10)}
		c := &pod.Spec.Containers[0]
		for i := range 80 {
			c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: "v", MountPath: fmt.Sprint("/", i)})
		}
		_, err := r.create(pod)
		fails(t, err, backend.ErrRetry, "limit of 16 MiB")
	})
}

func TestARefusedPullHasTheRuntimesReason(t *testing.T) {
	for message, want := range map[string]string{
		"SignatureValidationFailed: no signature": "SignatureValidationFailed", "RegistryUnavailable": "RegistryUnavailable", "not found": "",
	} {
		equal(t, message, backend.ReasonOf(explainPull(withClass(backend.ErrRetry, errors.New(message)))), want)
	}
}

func TestDefaultSysctlsStayOutOfTheHostsNamespaces(t *testing.T) {
	b := &Backend{opts: Options{DefaultSysctls: map[string]string{
		"net/core/somaxconn": "9", "kernel.shmmax": "8", "user.max_user_namespaces": "7", "kernel.domainname": "d",
	}}}
	check(t, checkDefaultSysctls(b.opts.DefaultSysctls))
	for spec, want := range map[string]map[string]string{
		"":                  {"net.core.somaxconn": "9", "kernel.shmmax": "8", "kernel.domainname": "d"},
		"hostNetwork: true": {"kernel.shmmax": "8"},
		"{hostIPC: true, hostUsers: false, securityContext: {sysctls: [{name: net.core.somaxconn, value: '1'}]}}": {
			"net.core.somaxconn": "1", "user.max_user_namespaces": "7", "kernel.domainname": "d",
		},
	} {
		equal(t, spec, b.sysctlsOf(podOf(t, spec)), want)
	}
	if checkDefaultSysctls(map[string]string{"vm.swappiness": "0"}) == nil {
		t.Error("a setting of the whole machine passed as a default for pods")
	}
}

func TestUserNamespacesOfDifferentSizesDoNotOverlap(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.modernise()
		var got [][2]uint32
		for i, units := range []uint32{1, 1, 2, 1, 1} {
			r.Backend = r.open(Options{IDsPerPod: units * poddir.IDUnit})
			pod := podOf(t, "hostUsers: false")
			pod.UID = types.UID(rune('a' + i))
			m := r.run(pod).config.Linux.SecurityContext.NamespaceOptions.UsernsOptions.Uids[0]
			got = append(got, [2]uint32{m.HostId / poddir.IDUnit, m.Length / poddir.IDUnit})
		}
		equal(t, "starts and lengths", got, [][2]uint32{{1, 1}, {2, 1}, {4, 2}, {3, 1}, {6, 1}})
	})
}

func TestTheSubPathOfAClaimLiesUnderItsPersistentVolume(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, "{volumes: [{name: data, hostPath: {path: "+r.path("disk")+"}}], containers: [{volumeMounts: [{name: data, mountPath: /d, subPath: s}]}]}")
		claim := backend.VolumeSpec{Pod: pod, Volume: &pod.Spec.Volumes[0], PersistentVolume: "pv-1"}
		spec := containerSpec(pod)
		spec.External = map[string]backend.ExternalVolume{"data": {Name: "pv-1"}}
		_, err := r.prepareVolumeMount(t.Context(), spec, 0)
		equal(t, "an empty directory is made in the place of a claim", err == nil || exists(r.path("disk")), false)
		r.write("disk/data", "")
		mount, err := r.prepareVolumeMount(t.Context(), spec, 0)
		check(t, err)
		equal(t, "path", mount.HostPath, r.path("root/pods/1234-abcd/volume-subpaths/pv-1/app/0"))

		const old = "root/pods/1234-abcd/volume-subpaths/data"
		_, err = r.create(pod)
		check(t, err)
		r.write(old+"/app/0", "")
		check(t, r.SetVolume(t.Context(), claim))
		equal(t, "the old name, while a container awaits its start", exists(r.path(old+"/app/0")), true)
		_, err = r.StartContainer(t.Context(), firstKey(pod))
		check(t, errors.Join(err, r.SetVolume(t.Context(), claim)))
		equal(t, "the old name afterwards", exists(r.path(old)), false)
	})
}

func TestDirectoriesAreAsAKubeletLeavesThem(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.run(podOf(t, "volumes: [{name: v, secret: {}}]"))
		info, err := os.Stat(r.path("logs"))
		check(t, err)
		equal(t, "what others may do with the logs", info.Mode().Perm()&0o007, 0)
		equal(t, "the marker of a Secret", exists(r.path("root/pods/1234-abcd/plugins/kubernetes.io~empty-dir/wrapped_v/ready")), true)
	})
}

func TestBytesReachAVariableUnchanged(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		const value = "p\xe4ss"
		spec := containerSpec(podOf(t, ""))
		spec.Env = []backend.EnvVar{{Name: "A", Value: value}}
		config, err := r.prepareContainer(t.Context(), spec, &runtimeapi.UserNamespace{})
		check(t, err)
		equal(t, "value", config.Envs[0].Value, []byte(value))

		spec.Container = &v1.Container{Args: []string{value}}
		_, err = r.prepareContainer(t.Context(), spec, &runtimeapi.UserNamespace{})
		fails(t, err, backend.ErrRetry, "not UTF-8")
	})
}

func TestAFileThatFSGroupCannotReachStopsNoPod(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.write("disk/"+strings.Repeat("d/", 300)+"file", "")
		r.write("disk/shallow", "")
		pod := podOf(t, fmt.Sprintf("{securityContext: {fsGroup: %d}, volumes: [{name: v, hostPath: {path: %s}}]}", os.Getgid(), r.path("disk")))
		check(t, r.SetVolume(t.Context(), backend.VolumeSpec{Pod: pod, Volume: &pod.Spec.Volumes[0], Local: true}))
		info, err := os.Stat(r.path("disk/shallow"))
		check(t, err)
		equal(t, "the mode of another file", info.Mode(), 0o664)
	})
}
