package runnet

import (
	"net/netip"
	"slices"
	"testing"
)

func TestSubnetHidesNoRouteOfTheHost(t *testing.T) {
	for want, routes := range map[string][]string{
		"10.213.0.0/16": {"0.0.0.0/0", "0.0.0.0/1", "10.0.0.0/16"},
		"10.214.0.0/16": {"10.213.7.1/32"},
		"100.77.0.0/16": {"10.0.0.0/8", "172.16.0.0/12"},
	} {
		var prefixes []netip.Prefix
		for _, route := range routes {
			prefixes = append(prefixes, netip.MustParsePrefix(route))
		}
		if got := chooseSubnet(prefixes); got.String() != want {
			t.Errorf("with %v the subnet is %s, want %s", routes, got, want)
		}
	}
}

func TestPoolGoesRoundAndGivesNoAddressTwice(t *testing.T) {
	p := newPool(netip.MustParsePrefix("10.0.0.0/29"))
	var got []byte
	take := func(n int) {
		for range n {
			address, err := p.take()
			if err != nil {
				t.Fatal(err)
			}
			got = append(got, address.As4()[3])
		}
	}
	take(3)
	p.release(netip.MustParseAddr("10.0.0.3"))
	take(3)
	if want := []byte{2, 3, 4, 5, 6, 3}; !slices.Equal(got, want) {
		t.Errorf("the addresses end in %v, want %v", got, want)
	}
	if address, err := p.take(); err == nil {
		t.Errorf("a full pool gave %s", address)
	}
}
