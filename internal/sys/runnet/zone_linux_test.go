package runnet

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

func addressRecord(name, address string) Record {
	return Record{Name: name, Type: "A", Address: netip.MustParseAddr(address)}
}

func updateZone(z *zone, before, after []Service) {
	z.update("cluster.local", []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16")}, before, after)
}

// askZone returns nil if the zone leaves the name to others. The host's servers know only example.test.
func askZone(t *testing.T, z *zone, network, name string, kind dnsmessage.Type, options ...dnsmessage.Resource) *dnsmessage.Message {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	question := dnsmessage.Question{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}
	query, err := (&dnsmessage.Message{Header: dnsmessage.Header{ID: 42}, Questions: []dnsmessage.Question{question}, Additionals: options}).Pack()
	must(err)
	answer := z.answer(network, query, question, func(_ string, query []byte) []byte {
		var m dnsmessage.Message
		must(m.Unpack(query))
		if m.Questions[0].Name.String() != "example.test." {
			return nil
		}
		r, _ := resourceOf(m.Questions[0].Name, addressRecord("", "192.0.2.1"))
		m.Response, m.Answers = true, []dnsmessage.Resource{r}
		answer, err := m.Pack()
		must(err)
		return answer
	})
	if answer == nil {
		return nil
	}
	var m dnsmessage.Message
	must(m.Unpack(answer))
	if m.ID != 42 || !m.Response || m.Questions[0] != question || len(m.Answers) > 0 && m.Answers[0].Header.Name != question.Name {
		t.Fatalf("%s is answered with %v", name, m.GoString())
	}
	return &m
}

func summary(m *dnsmessage.Message) string {
	if m == nil {
		return "forwarded"
	}
	words := []string{strings.TrimPrefix(m.RCode.String(), "RCode")}
	for _, r := range slices.Concat(m.Answers, m.Additionals) {
		switch body := r.Body.(type) {
		case *dnsmessage.AResource:
			words = append(words, netip.AddrFrom4(body.A).String())
		case *dnsmessage.CNAMEResource:
			words = append(words, body.CNAME.String())
		case *dnsmessage.PTRResource:
			words = append(words, body.PTR.String())
		case *dnsmessage.SRVResource:
			words = append(words, fmt.Sprint(body.Target, ":", body.Port))
		}
	}
	return strings.Join(words, " ")
}

func TestAnswersOfTheZone(t *testing.T) {
	const in, webName = ".shop.svc.cluster.local.", "web.shop.svc.cluster.local."
	z := newZone()
	updateZone(z, nil, []Service{{Name: "all", Records: []Record{
		addressRecord(webName, "10.96.1.1"),
		{Name: "_http._tcp." + webName, Type: "SRV", Target: webName, Port: 80},
		{Name: "1.1.96.10.in-addr.arpa.", Type: "PTR", Target: webName},
		{Name: "inner" + in, Type: "CNAME", Target: webName},
		{Name: "outer" + in, Type: "CNAME", Target: "example.test."},
		{Name: "silent" + in, Type: "CNAME", Target: "silent.test."},
		{Name: "dangling" + in, Type: "CNAME", Target: "none" + in},
		{Name: "loop" + in, Type: "CNAME", Target: "loop" + in},
	}}})
	for _, c := range []struct {
		name string
		kind dnsmessage.Type
		want string
	}{
		{webName, dnsmessage.TypeA, "Success 10.96.1.1"},
		{"wEb.Shop.SVC.cluster.LOCAL.", dnsmessage.TypeA, "Success 10.96.1.1"},
		// A client that is told that the name is absent would not use its IPv4 address either.
		{webName, dnsmessage.TypeAAAA, "Success"},
		{"none" + in, dnsmessage.TypeA, "NameError"},
		{"example.test" + in, dnsmessage.TypeA, "NameError"},
		{in[1:], dnsmessage.TypeA, "Success"},
		{"_http._tcp." + webName, dnsmessage.TypeSRV, "Success " + webName + ":80 10.96.1.1"},
		{"1.1.96.10.in-addr.arpa.", dnsmessage.TypePTR, "Success " + webName},
		{"2.1.96.10.in-addr.arpa.", dnsmessage.TypePTR, "NameError"},
		{"1.2.0.192.in-addr.arpa.", dnsmessage.TypePTR, "forwarded"},
		{"10-213-0-7.shop.pod.cluster.local.", dnsmessage.TypeA, "Success 10.213.0.7"},
		{"10-213-0.shop.pod.cluster.local.", dnsmessage.TypeA, "NameError"},
		{"inner" + in, dnsmessage.TypeA, "Success " + webName + " 10.96.1.1"},
		{"outer" + in, dnsmessage.TypeA, "Success example.test. 192.0.2.1"},
		{"outer" + in, dnsmessage.TypeCNAME, "Success example.test."},
		{"silent" + in, dnsmessage.TypeA, "ServerFailure silent.test."},
		{"dangling" + in, dnsmessage.TypeA, "NameError none" + in},
		{"loop" + in, dnsmessage.TypeA, "ServerFailure"},
		{"example.test.", dnsmessage.TypeA, "forwarded"},
		{"mycluster.local.", dnsmessage.TypeA, "forwarded"},
	} {
		if got := summary(askZone(t, z, "udp", c.name, c.kind)); got != c.want {
			t.Errorf("%s %v gives %q, want %q", c.name, c.kind, got, c.want)
		}
	}
}

func TestARemovedServiceTakesOnlyItsOwnRecords(t *testing.T) {
	const name = "2.0.96.10.in-addr.arpa."
	a := Service{Name: "a", Records: []Record{{Name: name, Type: "PTR", Target: "a."}, {Name: name, Type: "PTR", Target: "aa."}}}
	b := Service{Name: "b", Records: []Record{{Name: name, Type: "PTR", Target: "b."}}}
	z := newZone()
	updateZone(z, nil, []Service{a, b})
	updateZone(z, []Service{a}, nil)
	if got := summary(askZone(t, z, "udp", name, dnsmessage.TypePTR)); got != "Success b." {
		t.Errorf("got %q", got)
	}
	if updateZone(z, []Service{b}, nil); len(z.records)+len(z.below) > 0 {
		t.Errorf("an empty zone has %v and %v", z.records, z.below)
	}
}

func TestALargeAnswerIsTruncatedToWhatTheClientTakes(t *testing.T) {
	const name = "many.shop.svc.cluster.local."
	s := Service{Name: "many"}
	for i := range 100 {
		s.Records = append(s.Records, addressRecord(name, fmt.Sprint("10.213.0.", i)))
	}
	z := newZone()
	updateZone(z, nil, []Service{s})
	plain := askZone(t, z, "udp", name, dnsmessage.TypeA)
	if packed, _ := plain.Pack(); !plain.Truncated || len(plain.Answers) == 0 || len(packed) > 512 {
		t.Errorf("plain UDP gives %d answers in %d bytes, with %+v", len(plain.Answers), len(packed), plain.Header)
	}
	edns := dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: dnsmessage.MustNewName("."), Class: 4096}, Body: &dnsmessage.OPTResource{}}
	for _, m := range []*dnsmessage.Message{askZone(t, z, "udp", name, dnsmessage.TypeA, edns), askZone(t, z, "tcp", name, dnsmessage.TypeA)} {
		if m.Truncated || len(m.Answers) != 100 {
			t.Errorf("got %d answers, with %+v", len(m.Answers), m.Header)
		}
	}
}
