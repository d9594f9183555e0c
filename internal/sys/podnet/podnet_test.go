package podnet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types/create"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

func TestHostPortsAreListedOnce(t *testing.T) {
	got := HostPorts(&v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{
		{Ports: []v1.ContainerPort{{ContainerPort: 80, HostPort: 8080}, {ContainerPort: 81}}},
		{Ports: []v1.ContainerPort{{ContainerPort: 80, HostPort: 8080, Protocol: v1.ProtocolTCP}, {ContainerPort: 53, HostPort: 53, Protocol: v1.ProtocolUDP, HostIP: "::1"}}},
	}}})
	if want := []PortMapping{{v1.ProtocolTCP, "", 8080, 80}, {v1.ProtocolUDP, "::1", 53, 53}}; !slices.Equal(got, want) {
		t.Errorf("the ports are %v, want %v", got, want)
	}
}

func TestBandwidthHasKubernetesBounds(t *testing.T) {
	for text, want := range map[string]uint64{"1k": 1e3, "1Mi": 1 << 20, "1P": 1e15, "999": 0, "2P": 0, "-1M": 0, "": 0, "fast": 0} {
		got, err := Pod{Annotations: map[string]string{"kubernetes.io/egress-bandwidth": text}}.Bandwidth()
		if got != (Bandwidth{Egress: want}) || (err != nil) != (want == 0) {
			t.Errorf("%q gives %v and %v, want %d", text, got, err, want)
		}
	}
}

func TestCapabilitiesHaveTheNamesThatPluginsRead(t *testing.T) {
	got, err := json.Marshal(callFor(Pod{
		Ports:       []PortMapping{{v1.ProtocolSCTP, "10.0.0.1", 1, 2}},
		Annotations: map[string]string{"kubernetes.io/ingress-bandwidth": "1M"},
		DNS:         backend.DNS{Servers: []string{"10.96.0.10"}, Searches: []string{"a"}, Options: []string{"ndots:5"}},
		Cgroup:      "/kubepods/pod1",
	}).CapabilityArgs)
	const want = `{"bandwidth":{"ingressBurst":4294967295,"ingressRate":1000000},"cgroupPath":"/kubepods/pod1",` +
		`"dns":{"options":["ndots:5"],"searches":["a"],"servers":["10.96.0.10"]},` +
		`"io.kubernetes.cri.pod-annotations":{"kubernetes.io/ingress-bandwidth":"1M"},` +
		`"portMappings":[{"protocol":"sctp","hostIP":"10.0.0.1","hostPort":1,"containerPort":2}]}`
	if err != nil || string(got) != want {
		t.Errorf("the capabilities are %s (%v), want %s", got, err, want)
	}
}

func TestOnlyPluginsWithNothingToDoAreLeftOut(t *testing.T) {
	network, err := libcni.NetworkConfFromBytes([]byte(`{"cniVersion": "1.0.0", "name": "n", "plugins": [
		{"type": "bridge"}, {"type": "portmap"}, {"type": "bandwidth", "egressRate": 1000}, {"type": "bandwidth"}, {"type": "firewall"}]}`))
	if err != nil {
		t.Fatal(err)
	}
	var kept []string
	for _, plugin := range withoutIdlePlugins(network, callFor(Pod{})).Plugins {
		kept = append(kept, plugin.Network.Type)
	}
	if want := []string{"bridge", "bandwidth", "firewall"}; !slices.Equal(kept, want) {
		t.Errorf("the plugins are %v, want %v", kept, want)
	}
}

func TestAddressesAreThoseOfThePodsInterface(t *testing.T) {
	for ips, want := range map[string]string{
		`{"address": "fd00::2/64", "interface": 1}, {"address": "10.0.0.1/24", "interface": 0}, {"address": "10.0.0.2/24"}`: "[10.0.0.2 fd00::2] <nil>",
		`{"address": "10.0.0.1/24", "interface": 0}`: "[] the plugins gave eth0 no address",
	} {
		result, err := create.CreateFromBytes([]byte(`{"cniVersion": "1.0.0", "interfaces": [{"name": "net1"}, {"name": "eth0"}], "ips": [` + ips + `]}`))
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(addressesOf(result)); got != want {
			t.Errorf("%s gives %s, want %s", ips, got, want)
		}
	}
}

func TestAnIDCannotNameAnotherFile(t *testing.T) {
	network, pod := NewCNI(CNIConfig{CacheDir: t.TempDir()}), Pod{ID: "../x"}
	_, attachErr := network.Attach(t.Context(), pod)
	for _, err := range []error{attachErr, network.Detach(t.Context(), pod)} {
		if err == nil || !strings.Contains(err.Error(), `ID "../x"`) {
			t.Errorf("the error is %v", err)
		}
	}
}

func TestDetachRemovesAWriteThatWasCutOff(t *testing.T) {
	dir := t.TempDir()
	half := filepath.Join(dir, "networks", "id.json.new")
	if err := errors.Join(os.Mkdir(filepath.Dir(half), 0o700), os.WriteFile(half, []byte("{"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if err := NewCNI(CNIConfig{CacheDir: dir, ConfDir: t.TempDir()}).Detach(t.Context(), Pod{ID: "id"}); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(half); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s is still there: %v", half, err)
	}
}
