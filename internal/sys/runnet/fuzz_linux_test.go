package runnet

import (
	"fmt"
	"net/netip"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// FuzzQuery holds that whatever a pod sends gets no answer, or a well-formed one to its own question
// that fits its transport. The host has no servers, so nothing is forwarded.
func FuzzQuery(f *testing.F) {
	const name = "web.default.svc.cluster.local."
	service := Service{Name: "web"}
	for i := range 100 {
		service.Records = append(service.Records, addressRecord(name, fmt.Sprint("10.0.0.", i)),
			Record{Name: "_http._tcp." + name, Type: "SRV", Target: fmt.Sprint("p", i, ".", name), Port: 80})
	}
	service.Records = append(service.Records, Record{Name: "a." + name, Type: "CNAME", Target: "b." + name}, Record{Name: "b." + name, Type: "CNAME", Target: "a." + name},
		Record{Name: "out." + name, Type: "CNAME", Target: "example.test."}, Record{Name: "1.0.96.10.in-addr.arpa.", Type: "PTR", Target: name})
	forwarder := newForwarder(func() []netip.AddrPort { return nil })
	updateZone(forwarder.zone, nil, []Service{service})

	var large dnsmessage.ResourceHeader
	if err := large.SetEDNS0(1232, dnsmessage.RCodeSuccess, false); err != nil {
		f.Fatal(err)
	}
	for asked, kind := range map[string]dnsmessage.Type{
		name: dnsmessage.TypeA, "_http._tcp." + name: dnsmessage.TypeSRV, "a." + name: dnsmessage.TypeA, "out." + name: dnsmessage.TypeAAAA,
		"1.0.96.10.in-addr.arpa.": dnsmessage.TypePTR, "10-0-0-1.x.pod.cluster.local.": dnsmessage.TypeALL, "example.test.": dnsmessage.TypeA,
	} {
		query, err := (&dnsmessage.Message{
			Questions:   []dnsmessage.Question{{Name: dnsmessage.MustNewName(asked), Type: kind, Class: dnsmessage.ClassINET}},
			Additionals: []dnsmessage.Resource{{Header: large, Body: &dnsmessage.OPTResource{}}},
		}).Pack()
		if err != nil {
			f.Fatal(err)
		}
		f.Add(query, false)
	}
	f.Fuzz(func(t *testing.T, query []byte, overTCP bool) {
		network := map[bool]string{false: "udp", true: "tcp"}[overTCP]
		answer := forwarder.resolve(network, query)
		if answer == nil {
			return
		}
		var parser dnsmessage.Parser
		header, err := parser.Start(query)
		var got dnsmessage.Message
		if bad := got.Unpack(answer); err != nil || bad != nil || header.Response || !got.Response || got.ID != header.ID {
			t.Fatalf("%+v (%v) is answered with %+v (%v)", header, err, got.Header, bad)
		}
		if question, err := parser.Question(); err == nil && (len(got.Questions) != 1 || got.Questions[0].GoString() != question.GoString()) {
			t.Errorf("the question %v is repeated as %v", question, got.Questions)
		}
		limit := 512
		var whole dnsmessage.Message
		if overTCP || whole.Unpack(query) != nil {
			limit = 65535
		}
		for _, r := range whole.Additionals {
			if r.Header.Type == dnsmessage.TypeOPT {
				limit = max(limit, int(r.Header.Class))
			}
		}
		if len(answer) > limit {
			t.Errorf("an answer of %d bytes goes to a client that takes %d", len(answer), limit)
		}
	})
}
