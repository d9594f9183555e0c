package services_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/services"
	"github.com/keelet/keelet/internal/core/workloads"
)

func tcp(name string, port, nodePort int32) workloads.ServicePort {
	return workloads.ServicePort{Name: name, Protocol: v1.ProtocolTCP, Port: port, NodePort: nodePort}
}

func service(name, clusterIP string, ports ...workloads.ServicePort) workloads.Service {
	return workloads.Service{Namespace: "ns", Name: name, ClusterIP: clusterIP, Headless: clusterIP == "", Ports: ports}
}

func ready(ip string, ports ...int32) workloads.Endpoint {
	return workloads.Endpoint{IP: ip, Ports: ports, Ready: true, Serving: true}
}

func planner(publications ...services.Publication) *services.Planner {
	return &services.Planner{Domain: "c", MachineIP: "192.0.2.1", Publications: publications}
}

func publish(ip string, hostPort uint16, service, port string) services.Publication {
	return services.Publication{Text: fmt.Sprint(hostPort, ":", service, ":", port), Host: services.Address{IP: ip, Port: hostPort}, Service: "ns/" + service, Port: port}
}

func check(t *testing.T, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Errorf("got\n%s\nwant\n%s", text, want)
	}
}

func TestEachPortLeadsToTheTargetPortsOfReadyEndpoints(t *testing.T) {
	s := service("web", "10.96.1.1", tcp("http", 80, 0), workloads.ServicePort{Protocol: v1.ProtocolUDP, Port: 53}, workloads.ServicePort{Protocol: v1.ProtocolSCTP, Port: 9})
	s.Affinity = time.Minute
	onHost := ready("127.0.0.1", 8082, 0, 9)
	onHost.HostNetwork = true
	s.Endpoints = []workloads.Endpoint{
		ready("10.0.0.1", 8080, 0, 9), ready("10.0.0.2", 8081, 0, 9), onHost,
		{IP: "10.0.0.3", Ports: []int32{8080, 5353, 9}},
		// It is used only for the port that no ready endpoint has.
		{IP: "10.0.0.4", Ports: []int32{8080, 5353, 9}, Serving: true, Terminating: true},
	}
	check(t, planner().Update([]workloads.Service{s}).Set[0].Frontends,
		"[{tcp 10.96.1.1:80 [10.0.0.1:8080 10.0.0.2:8081 192.0.2.1:8082] 60} {udp 10.96.1.1:53 [10.0.0.4:5353] 60}]")
}

func TestRecords(t *testing.T) {
	named := ready("10.0.0.1", 8080)
	named.Hostname = "db-0"
	unready := workloads.Endpoint{IP: "10.0.0.3", Hostname: "db-2", Ports: []int32{8080}}
	with := func(s workloads.Service, endpoints ...workloads.Endpoint) workloads.Service {
		s.Endpoints = endpoints
		return s
	}
	for _, c := range []struct {
		service workloads.Service
		want    string
	}{
		{with(service("web", "10.96.1.2", tcp("http", 80, 0)), ready("10.0.0.2", 8080)), `
web.ns.svc.c. A 10.96.1.2
2.1.96.10.in-addr.arpa. PTR web.ns.svc.c.
web.ns.svc.c. SRV web.ns.svc.c. 80
_http._tcp.web.ns.svc.c. SRV web.ns.svc.c. 80
10-0-0-2.web.ns.svc.c. A 10.0.0.2`},
		{with(service("db", "", tcp("sql", 80, 0)), named, ready("10.0.0.2", 0), unready), `
db-0.db.ns.svc.c. A 10.0.0.1
1.0.0.10.in-addr.arpa. PTR db-0.db.ns.svc.c.
db.ns.svc.c. A 10.0.0.1
db.ns.svc.c. SRV db-0.db.ns.svc.c. 8080
_sql._tcp.db.ns.svc.c. SRV db-0.db.ns.svc.c. 8080
10-0-0-2.db.ns.svc.c. A 10.0.0.2
2.0.0.10.in-addr.arpa. PTR 10-0-0-2.db.ns.svc.c.
db.ns.svc.c. A 10.0.0.2`},
		{with(service("db", "", tcp("sql", 80, 0)), unready), ""},
		{workloads.Service{Namespace: "ns", Name: "out", ExternalName: "example.test"}, "\nout.ns.svc.c. CNAME example.test."},
	} {
		var lines strings.Builder
		for _, r := range planner().Update([]workloads.Service{c.service}).Set[0].Records {
			switch fmt.Fprint(&lines, "\n", r.Name, " ", r.Type, " ", r.Target); r.Type {
			case "A":
				fmt.Fprint(&lines, r.IP)
			case "SRV":
				fmt.Fprint(&lines, " ", r.Port)
			}
		}
		check(t, lines.String(), c.want)
	}
}

func TestWhichPortsOpen(t *testing.T) {
	balanced := func(s workloads.Service) workloads.Service {
		s.Type = v1.ServiceTypeLoadBalancer
		return s
	}
	db := service("db", "", tcp("sql", 5432, 0))
	db.Endpoints = []workloads.Endpoint{ready("10.0.0.1", 5433)}
	all := []workloads.Service{
		service("inner", "10.96.1.1", tcp("", 80, 0)),
		service("node", "10.96.1.2", tcp("", 8080, 30001)),
		balanced(service("first", "10.96.1.3", tcp("https", 9000, 30002), tcp("low", 80, 30003))),
		balanced(service("second", "10.96.1.4", tcp("", 9000, 30004))),
		balanced(service("moved", "10.96.1.5", tcp("web", 9001, 30005))),
		db,
	}
	change := planner(publish("0.0.0.0", 7000, "moved", "web"), publish("::1", 7001, "moved", "9001"), publish("127.0.0.1", 7002, "db", "5432")).Update(all)
	var lines []string
	for _, plan := range change.Set {
		for _, l := range plan.Listeners {
			lines = append(lines, fmt.Sprint(l.URL, " ", l.Frontend))
		}
	}
	check(t, strings.Join(lines, "\n"), `http://127.0.0.1:30001 10.96.1.2:8080
https://127.0.0.1:9000 10.96.1.3:9000
https://127.0.0.1:30002 10.96.1.3:9000
http://127.0.0.1:30003 10.96.1.3:80
tcp://127.0.0.1:30004 10.96.1.4:9000
http://0.0.0.0:7000 10.96.1.5:9001
http://[::1]:7001 10.96.1.5:9001
tcp://127.0.0.1:7002 10.96.0.10:3`)
	check(t, change.Set[5].Frontends, "[{tcp 10.96.0.10:3 [10.0.0.1:5433] 0}]")
	check(t, change.Problems, "[]")
}

func TestBadPublicationsAreNamed(t *testing.T) {
	change := planner(publish("::1", 1, "wbe", "80"), publish("::1", 2, "web", "81"), publish("::1", 3, "out", "80")).Update([]workloads.Service{
		service("web", "10.96.1.1", tcp("http", 80, 0)), {Namespace: "ns", Name: "out", ExternalName: "example.test"},
	})
	check(t, strings.Join(change.Problems, "\n"), `--publish 1:wbe:80: the manifests have no Service ns/wbe
--publish 2:web:81: the Service has no TCP or UDP port 81 among [http 80/TCP]
--publish 3:out:80: the Service is only a name for example.test`)
}

func TestOnlyAServiceThatChangesIsPlannedAgain(t *testing.T) {
	const count = 120
	var all []workloads.Service
	for i := range count {
		all = append(all, service(fmt.Sprint("s", i), fmt.Sprint("10.96.1.", i), tcp("", 80, 0)))
	}
	p := planner()
	planned := len(p.Update(all).Set)
	for i := range count {
		all = slices.Clone(all)
		all[i].Endpoints = []workloads.Endpoint{ready(fmt.Sprint("10.0.0.", i), 80)}
		planned += len(p.Update(all).Set)
	}
	check(t, planned, "240")
	check(t, p.Update(all[1:]), "{[] [ns/s0] []}")
	check(t, len(p.Plans()), "119")
}
