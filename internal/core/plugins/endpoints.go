package plugins

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/keelet/keelet/internal/base/podspec"
)

// The versions that keelet speaks. Those of a DRA driver are the names of its services.
const (
	DeviceVersion = "v1beta1"
	DRAV1         = "v1.DRAPlugin"
	DRAV1Beta1    = "v1beta1.DRAPlugin"
)

// Endpoint is where a DRA driver or a device plugin listens. One name may have several, as during an upgrade.
type Endpoint struct {
	// Registration is new for each socket.
	Registration uint64
	Name, Path   string
	Versions     []string
}

// CheckDevicePlugin says why a device plugin cannot be registered.
func CheckDevicePlugin(name string, versions []string) error {
	switch {
	case !slices.Contains(versions, DeviceVersion):
		return fmt.Errorf("the device plugin has the versions %.40q, and not %s", versions, DeviceVersion)
	case !podspec.IsExtended(v1.ResourceName(name)) || strings.HasPrefix(name, v1.DefaultResourceRequestsPrefix) ||
		len(content.IsLabelKey(v1.DefaultResourceRequestsPrefix+name)) > 0:
		return fmt.Errorf("%.100q is no name of an extended resource", name)
	}
	return nil
}

func checkDRADriver(p Plugin) error {
	switch {
	case !isDriverName(p.Name):
		return fmt.Errorf("%.100q is no name of a DRA driver", p.Name)
	case !slices.Contains(p.Versions, DRAV1) && !slices.Contains(p.Versions, DRAV1Beta1):
		return fmt.Errorf("the DRA driver %s has the services %.40q, and neither %s nor %s", p.Name, p.Versions, DRAV1, DRAV1Beta1)
	}
	return nil
}

func isDriverName(name string) bool {
	return len(name) <= maxName && len(content.IsDNS1123Subdomain(strings.ToLower(name))) == 0
}

// registered returns the entries of the plugins of one type.
func (m *Machine) registered(kind string) []*entry {
	return slices.DeleteFunc(slices.Clone(m.entries), func(e *entry) bool { return e.plugin == nil || e.plugin.Type != kind })
}

// endpoints returns those of one type, oldest first.
func (m *Machine) endpoints(kind string) (all []Endpoint) {
	entries := m.registered(kind)
	slices.SortStableFunc(entries, func(a, b *entry) int { return cmp.Compare(a.socket.Made, b.socket.Made) })
	for _, e := range entries {
		all = append(all, Endpoint{Registration: e.plugin.Driver.Registration, Name: e.plugin.Name, Path: e.plugin.Endpoint, Versions: e.plugin.Versions})
	}
	return all
}
