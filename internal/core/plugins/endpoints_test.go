package plugins_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelet/keelet/internal/core/plugins"
)

func TestADevicePluginOrDRADriverIsToldWhyItIsRefused(t *testing.T) {
	for _, c := range []struct{ kind, name, version, want string }{
		{plugins.DevicePlugin, "example.com/gpu", "v1beta1", ""},
		{plugins.DevicePlugin, "example.com/gpu", "v1alpha", "and not v1beta1"},
		{plugins.DevicePlugin, "gpu", "v1beta1", "no name of an extended resource"},
		{plugins.DevicePlugin, "kubernetes.io/gpu", "v1beta1", "no name of an extended resource"},
		{plugins.DevicePlugin, "requests.example.com/gpu", "v1beta1", "no name of an extended resource"},
		{plugins.DevicePlugin, "example.com/a b", "v1beta1", "no name of an extended resource"},
		{plugins.DRAPlugin, "GPU.example.com", plugins.DRAV1, ""},
		{plugins.DRAPlugin, "gpu.example.com", plugins.DRAV1Beta1, ""},
		{plugins.DRAPlugin, "gpu.example.com", "1.0.0", "neither v1.DRAPlugin nor"},
		{plugins.DRAPlugin, "a/b", plugins.DRAV1, "no name of a DRA driver"},
		{plugins.DRAPlugin, strings.Repeat("a", 64), plugins.DRAV1, "no name of a DRA driver"},
	} {
		a, got := socket("a", 1), "no notice"
		for _, effect := range started(a).Described(at(0), a, plugins.Plugin{Type: c.kind, Name: c.name, Versions: []string{c.version}}, nil) {
			if notice, ok := effect.(plugins.Notify); ok {
				got = notice.Error
			}
		}
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestEndpointsOfOneNameAreKeptOldestFirst(t *testing.T) {
	newer, older, devices := socket("newer", 2), socket("older", 1), socket("devices", 3)
	m := started(newer, older, devices)
	expectEndpoints := func(effects []plugins.Effect, want string) {
		t.Helper()
		var got string
		for _, effect := range effects {
			if all, ok := effect.(plugins.Registered); ok {
				got = fmt.Sprint(all.DRA, all.Devices, len(all.Drivers))
			}
		}
		if got != want {
			t.Errorf("the endpoints are %q, want %q", got, want)
		}
	}
	for _, s := range []plugins.Socket{newer, older} {
		m.Described(at(0), s, plugins.Plugin{Type: plugins.DRAPlugin, Name: "x", Versions: []string{plugins.DRAV1}, Endpoint: s.Path}, nil)
	}
	expectEndpoints(m.Described(at(0), devices, plugins.Plugin{Type: plugins.DevicePlugin, Name: "a.b/c", Versions: []string{"v1beta1"}, Endpoint: "e"}, nil),
		"[{2 x older [v1.DRAPlugin]} {1 x newer [v1.DRAPlugin]}] [{3 a.b/c e [v1beta1]}] 0")
	expectEndpoints(m.Listed(at(0), []plugins.Socket{newer}), "[{1 x newer [v1.DRAPlugin]}] [] 0")
}
