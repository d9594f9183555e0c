package runnet

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

func TestNameserversOfResolvConf(t *testing.T) {
	for text, want := range map[string]string{
		"# nameserver 10.0.0.9\nsearch a\nnameserver 10.0.0.1 # first\nnameserver bad\nnameserver\tfe80::1%eth0": "[10.0.0.1:53 [fe80::1%eth0]:53]",
		"": "[127.0.0.1:53]",
	} {
		if got := fmt.Sprint(parseNameservers(text)); got != want {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}

// serverThatAnswers first sends a refusal with a wrong ID, and then a truncated answer with a code.
func serverThatAnswers(t *testing.T, code dnsmessage.RCode) netip.AddrPort {
	t.Helper()
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		data := make([]byte, 512)
		for n, client, err := socket.ReadFromUDP(data); err == nil; n, client, err = socket.ReadFromUDP(data) {
			query, _ := new(dnsmessage.Parser).Start(data[:n])
			for _, header := range []dnsmessage.Header{
				{ID: query.ID + 1, Response: true, RCode: dnsmessage.RCodeNotImplemented},
				{ID: query.ID, Response: true, RCode: code, Truncated: true},
			} {
				answer, _ := (&dnsmessage.Message{Header: header}).Pack()
				_, _ = socket.WriteToUDP(answer, client)
			}
		}
	}()
	return socket.LocalAddr().(*net.UDPAddr).AddrPort()
}

func TestForwarderTriesTheNextServerOnlyAfterAFailure(t *testing.T) {
	query, err := (&dnsmessage.Message{
		Header:    dnsmessage.Header{ID: 42},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName("a.test."), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}},
	}).Pack()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ first, second, want dnsmessage.RCode }{
		{dnsmessage.RCodeServerFailure, dnsmessage.RCodeSuccess, dnsmessage.RCodeSuccess},
		{dnsmessage.RCodeRefused, dnsmessage.RCodeNameError, dnsmessage.RCodeNameError},
		{dnsmessage.RCodeNameError, dnsmessage.RCodeRefused, dnsmessage.RCodeNameError},
		{dnsmessage.RCodeRefused, dnsmessage.RCodeRefused, dnsmessage.RCodeRefused},
	} {
		servers := []netip.AddrPort{serverThatAnswers(t, c.first), serverThatAnswers(t, c.second)}
		got, err := new(dnsmessage.Parser).Start(newForwarder(func() []netip.AddrPort { return servers }).resolve("udp", query))
		if err != nil || got.RCode != c.want || got.ID != 42 || !got.Truncated {
			t.Errorf("%v and then %v give %+v (%v), want %v", c.first, c.second, got, err, c.want)
		}
	}
}

func TestForwarderPassesOnOnlyQueries(t *testing.T) {
	f := newForwarder(func() []netip.AddrPort {
		t.Error("a server was asked")
		return nil
	})
	for _, message := range []string{"", "short", "id\x80\x00\x00\x00\x00\x00\x00\x00\x00\x00"} {
		if answer := f.resolve("udp", []byte(message)); answer != nil {
			t.Errorf("%q is answered with %q", message, answer)
		}
	}
	got, err := new(dnsmessage.Parser).Start(f.resolve("udp", []byte("id\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x09cut")))
	if err != nil || got.RCode != dnsmessage.RCodeFormatError {
		t.Errorf("a query that is cut short gives %+v (%v)", got, err)
	}
}
