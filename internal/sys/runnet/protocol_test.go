package runnet

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"github.com/keelet/keelet/internal/sys/podnet"
)

// A holder of an earlier release reads and writes these, so they may only gain fields.
func TestMessagesKeepTheirForm(t *testing.T) {
	attach, err := attachRequest(podnet.Pod{
		ID: "s1", Namespace: "ns", Name: "web", Ports: []podnet.PortMapping{{HostPort: 8080, ContainerPort: 80}},
		Annotations: map[string]string{"kubernetes.io/ingress-bandwidth": "1k", "kubernetes.io/egress-bandwidth": "2k"},
	})
	if err != nil {
		t.Fatal(err)
	}
	attach.Version = protocolVersion
	for _, c := range []struct {
		message any
		want    string
	}{
		{attach, `{"version":1,"verb":"attach","id":"s1","pod":"ns/web","ports":[{"protocol":"tcp","host":"127.0.0.1:8080","target":80}],` +
			`"bandwidth":{"ingress":1000,"egress":2000}}`},
		{request{Version: 1, Verb: verbSocket, Socket: socketKind{2, 1, 6}}, `{"version":1,"verb":"socket","socket":{"domain":2,"type":1,"protocol":6}}`},
		{reply{Failure: "f", Address: netip.MustParseAddr("10.0.0.2"), Warnings: []string{"w"}}, `{"failure":"f","address":"10.0.0.2","warnings":["w"]}`},
		{
			reply{Greeting: greeting{[]verb{verbHello}, 7, "user:[1]", "/c", "u", []string{"s1"}}},
			`{"greeting":{"verbs":["hello"],"pid":7,"userNamespace":"user:[1]","cgroup":"/c","unready":"u","pods":["s1"]}}`,
		},
	} {
		if got, err := json.Marshal(c.message); err != nil || string(got) != c.want {
			t.Errorf("the message is %s (%v), want %s", got, err, c.want)
		}
	}
}

func TestBadHostPortsAreNamed(t *testing.T) {
	for want, port := range map[string]podnet.PortMapping{
		"host port 80 is of SCTP":              {Protocol: "SCTP", HostPort: 80, ContainerPort: 80},
		"host port 65616 leads to port 80":     {HostPort: 65616, ContainerPort: 80},
		`host port 80 has the hostIP "myhost"`: {HostIP: "myhost", HostPort: 80, ContainerPort: 80},
	} {
		if _, err := attachRequest(podnet.Pod{Ports: []podnet.PortMapping{port}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want %q", err, want)
		}
	}
}
