package podenv_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
)

func (w *world) file(text string) string {
	path := filepath.Join(w.TempDir(), "file")
	w.ok(os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestDNS(t *testing.T) {
	const (
		host    = "{[192.0.2.53] [lan] [ndots:2 edns0]}"
		cluster = "{[10.96.0.10] [ns.svc.cluster.local svc.cluster.local cluster.local lan] [ndots:5]}"
	)
	for _, c := range []struct {
		spec, want        string
		noFile, noCluster bool
		events            []string
	}{
		{spec: "dnsPolicy: ClusterFirst", want: cluster},
		{spec: "dnsPolicy: ClusterFirst, hostNetwork: true", want: host},
		{spec: "dnsPolicy: ClusterFirstWithHostNet, hostNetwork: true", want: cluster},
		{spec: "dnsPolicy: Default", want: host},
		{spec: "dnsPolicy: Default", noFile: true, want: "{[127.0.0.1] [.] []}"},
		{spec: "dnsPolicy: ClusterFirst", noCluster: true, want: host, events: []string{"MissingClusterDNS"}},
		{spec: "dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.1], options: [{name: rotate}]}", want: "{[192.0.2.1] [] [rotate]}"},
		{
			spec: "dnsPolicy: Default, dnsConfig: {nameservers: [192.0.2.53, 192.0.2.1, 192.0.2.2, 192.0.2.3], searches: [lan, x], options: [{name: ndots, value: '1'}]}",
			want: "{[192.0.2.53 192.0.2.1 192.0.2.2] [lan x] [edns0 ndots:1]}", events: []string{"DNSConfigForming"},
		},
		{spec: "dnsPolicy: Default, dnsConfig: {searches: [" + strings.Repeat("x", 254) + "]}", want: host, events: []string{"DNSConfigForming"}},
	} {
		inWorld(t, func(w *world) {
			if !c.noFile {
				w.config.ResolvConf = w.file("# nameserver 192.0.2.99\nnameserver 192.0.2.53\nsearch old\nsearch lan. . # note\noptions ndots:1\noptions ndots:2 edns0")
			}
			if c.noCluster {
				w.config.ClusterDNS = nil
			}
			spec, err := w.open(w.pod(c.spec)).Sandbox(w.Context(), 0)
			w.ok(err)
			equal(w, fmt.Sprint(spec.DNS), c.want)
			equal(w, w.api.events, c.events)
		})
	}
}

func TestHostnameAndHosts(t *testing.T) {
	long := strings.Repeat("x", 62)
	for _, c := range []struct{ spec, hostname, hostsEnd string }{
		{"hostAliases: [{ip: 192.0.2.7, hostnames: [a, b]}]", "web", "10.0.0.9\tweb\nfd00::9\tweb\n\n# Entries added by HostAliases.\n192.0.2.7\ta\tb\n"},
		{"hostname: h, subdomain: s", "h", "fd00::9\th.s.ns.svc.cluster.local\th\n"},
		{"subdomain: s, setHostnameAsFQDN: true", "web.s.ns.svc.cluster.local", "\tweb.s.ns.svc.cluster.local\tweb\n"},
		{"hostnameOverride: a.b, hostname: h, subdomain: s", "a.b", "fd00::9\ta.b\n"},
		{"hostname: " + long + "-y", long, "\t" + long + "\n"},
		{"hostNetwork: true", "", "(host network).\n192.0.2.1 node\n"},
	} {
		inWorld(t, func(w *world) {
			w.config.HostsFile = w.file("192.0.2.1 node\n")
			spec, err := w.open(w.pod("containers: [{name: c}], "+c.spec)).Container(w.Context(), request)
			w.ok(err)
			equal(w, spec.Sandbox.Hostname, c.hostname)
			if !strings.HasSuffix(string(spec.Hosts), c.hostsEnd) {
				w.Errorf("%s: hosts file is\n%s", c.spec, spec.Hosts)
			}
		})
	}
	inWorld(t, func(w *world) {
		w.config.ClusterDomain = "rooted.example."
		spec, err := w.open(w.pod("subdomain: s, setHostnameAsFQDN: true")).Sandbox(w.Context(), 0)
		w.ok(err)
		equal(w, spec.Hostname, "web.s.ns.svc.rooted.example.")
	})
	inWorld(t, func(w *world) {
		_, err := w.open(w.pod("subdomain: s, setHostnameAsFQDN: true, hostname: "+long)).Sandbox(w.Context(), 0)
		w.fails(err, backend.ErrPermanent, "longer than 64")
		spec, err := w.open(w.pod("volumes: [{name: v, emptyDir: {}}], containers: [{name: c, volumeMounts: [{name: v, mountPath: /etc/hosts}]}]")).Container(w.Context(), request)
		w.ok(err)
		equal(w, spec.Hosts, nil)
	})
}

func TestExtraHostsReachARunningPod(t *testing.T) {
	inWorld(t, func(w *world) {
		w.config.ExtraHosts = func(*v1.Pod) []v1.HostAlias { return []v1.HostAlias{{IP: "10.0.0.2", Hostnames: []string{"db"}}} }
		w.open(w.pod(""))
		w.env.HostsChanged(func(types.UID) bool { return true })
		synctest.Wait()
		if !strings.HasSuffix(w.runtime.hosts, "10.0.0.9\tweb\n\n# Entries added by keelet.\n10.0.0.2\tdb\n") {
			w.Errorf("hosts file is\n%s", w.runtime.hosts)
		}
	})
}

func TestHandlerOutlivesItsClass(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.open(w.pod("runtimeClassName: gvisor"))
		for attempt := range uint32(2) {
			spec, err := p.Sandbox(w.Context(), attempt)
			w.ok(err)
			equal(w, spec.Handler, "runsc")
			equal(w, spec.Key.Attempt, attempt)
			w.api.down = true
		}
		_, err := w.open(w.pod("runtimeClassName: gvisor")).Sandbox(w.Context(), 0)
		w.fails(err, backend.ErrRetry, `RuntimeClass "gvisor" not found`)
	})
}
