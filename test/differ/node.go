package differ

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/csidriver"
	"github.com/keelet/keelet/test/lab"
)

// hostIPv6 is the lab's second address.
const hostIPv6 = "fd00:87::1"

// fields is a KubeletConfiguration, or a part of one.
type fields = map[string]any

// nodeDraft is an agent's configuration and its surroundings.
type nodeDraft struct {
	// Main adds to the lab's configuration file. DropIns are by file name.
	Main    fields            `json:"config,omitempty"`
	DropIns map[string]fields `json:"dropIns,omitempty"`
	Flags   []string          `json:"flags,omitempty"`
	// Families has an entry for each address that the CNI plugin gives a pod.
	Families   []v1.IPFamily      `json:"podAddresses"`
	ResolvConf string             `json:"resolvConf,omitempty"`
	Services   []*v1.Service      `json:"services,omitempty"`
	Driver     *csidriver.Options `json:"csiDriver,omitempty"`

	DevicePlugin bool `json:"devicePlugin,omitempty"`
}

func draftNode(choices []choice) *nodeDraft {
	n := &nodeDraft{Main: fields{}, DropIns: map[string]fields{}, Families: []v1.IPFamily{v1.IPv4Protocol}}
	applyChoices(n, slices.Concat(nodeTraits(), driverTraits(), pluginTraits()), choices)
	return n
}

func nodeTraits() []trait[*nodeDraft] {
	traits := surroundingTraits()
	for _, s := range settings() {
		traits = append(traits, trait[*nodeDraft]{s.name(), s.percent, s.apply})
	}
	return traits
}

func surroundingTraits() []trait[*nodeDraft] {
	const four, six = v1.IPv4Protocol, v1.IPv6Protocol
	return []trait[*nodeDraft]{
		{"node addresses", 40, func(n *nodeDraft, d dice) {
			n.Flags = append(n.Flags, "--node-ip="+pick(d, hostIPv6, hostIPv6+","+lab.HostIP, hostIPv6+","+lab.HostIP, lab.HostIP+","+hostIPv6))
		}},
		{"pod addresses", 50, func(n *nodeDraft, d dice) {
			n.Families = pick(d, []v1.IPFamily{four, six}, []v1.IPFamily{six, four}, []v1.IPFamily{six})
		}},
		{"cloud provider", 5, func(n *nodeDraft, _ dice) { n.Flags = append(n.Flags, "--cloud-provider=external") }},
		{"node labels", 20, func(n *nodeDraft, d dice) {
			labels := some(d, "example.com/rack=1", "empty=", v1.LabelTopologyZone+"=a", "node.kubernetes.io/pool=b", v1.LabelArchStable+"=other")
			n.Flags = append(n.Flags, "--node-labels="+strings.Join(labels, ","))
		}},
		{"host resolver", 40, func(n *nodeDraft, d dice) {
			n.ResolvConf = strings.Join(some(d,
				"nameserver 192.0.2.1\nnameserver 192.0.2.2", "nameserver 2001:db8::1 # a note", "nameserver 192.0.2.3\nnameserver 192.0.2.1",
				"search a.example b.example.", "search .", "search cluster.local", "domain c.example", "; a note", "options ndots:1 rotate\noptions ndots:3"), "\n")
		}},
		{"services", 40, func(n *nodeDraft, d dice) {
			service := func(name, address string, ports ...v1.ServicePort) *v1.Service {
				return &v1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.ServiceSpec{ClusterIP: address, Ports: ports}}
			}
			web, dns := v1.ServicePort{Name: "http-alt", Port: 8080}, v1.ServicePort{Name: "dns", Port: 53, Protocol: v1.ProtocolUDP}
			n.Services = some(d, service("my-api", "", web, dns), service("plain", "", v1.ServicePort{Port: 80}),
				service("headless", v1.ClusterIPNone, web), service("kubernetes", "", dns))
		}},
	}
}

// setting is some fields of the configuration that go together, and values for them.
type setting struct {
	percent int
	// variants each give the same fields, or some of them.
	variants []variant
}

// variant is one value of a setting, as fields and as flags. It may have no flags.
type variant struct {
	fields fields
	flags  []string
}

func (s setting) name() string { return slices.Sorted(maps.Keys(s.variants[0].fields))[0] }

// apply gives a setting in up to three of the places that overrule each other.
func (s setting) apply(n *nodeDraft, d dice) {
	const mainFile, flags = "", "--"
	places := some(d, mainFile, mainFile, "10-first.conf", "sub/20-second.conf", flags)
	for _, where := range places[:min(len(places), 3)] {
		switch v := pick(d, s.variants...); where {
		case mainFile:
			maps.Copy(n.Main, v.fields)
		case flags:
			n.Flags = append(n.Flags, v.flags...)
		default:
			if n.DropIns[where] == nil {
				n.DropIns[where] = fields{}
			}
			maps.Copy(n.DropIns[where], v.fields)
			if d.chance(15) {
				for field := range v.fields {
					n.DropIns[where][field] = nil
				}
			}
		}
	}
}

// field returns a setting of one field. The flag, if it has one, takes the same values.
func field[T any](percent int, name, flag string, values ...T) setting {
	s := setting{percent: percent}
	for _, value := range values {
		v := variant{fields: fields{name: value}}
		if flag != "" {
			v.flags = []string{"--" + flag + "=" + flagValue(flag, value)}
		}
		s.variants = append(s.variants, v)
	}
	return s
}

func flagValue(flag string, value any) string {
	switch value := value.(type) {
	case []string:
		return strings.Join(value, ",")
	case map[string]string:
		operator := "="
		if flag == "eviction-hard" || flag == "eviction-soft" {
			operator = "<"
		}
		var pairs []string
		for _, key := range slices.Sorted(maps.Keys(value)) {
			pairs = append(pairs, key+operator+value[key])
		}
		return strings.Join(pairs, ",")
	}
	return fmt.Sprint(value)
}

// together returns a setting of fields that only a file can give.
func together(percent int, values ...fields) setting {
	s := setting{percent: percent}
	for _, value := range values {
		s.variants = append(s.variants, variant{fields: value})
	}
	return s
}
