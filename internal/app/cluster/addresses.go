package cluster

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/keelet/keelet/internal/base/wait"
)

// describeAddresses finds the node's first addresses. As with the kubelet, a node that
// has none yet still starts: the interface may be one that its pods bring up.
func (n *Node) describeAddresses(ctx context.Context) {
	if n.addresses.Fixed() {
		n.self.GivenIPs = strings.Join(n.cfg.NodeIPs.Strings(), ",")
	}
	if n.awaitsCloudAddresses() {
		return
	}
	ips, err := n.addresses.Find(ctx)
	n.noteAddressError(err)
	n.self.IPs, n.self.IPsUnknown = ips, err != nil
	if err != nil && n.client == nil {
		n.self.IPs, n.self.IPsUnknown = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}, false
	}
}

// awaitsCloudAddresses reports whether only a cloud controller may give the node an
// address. A guess could differ from the controller's, and pods would keep it.
func (n *Node) awaitsCloudAddresses() bool {
	return n.self.ExternalCloud && len(n.addresses.Given) == 0 && n.client != nil
}

// followAddresses reports each change of the node's addresses until the context ends,
// or no change is possible. While none can be found, the last ones are kept.
func (n *Node) followAddresses(ctx context.Context, changed func([]netip.Addr)) {
	if n.awaitsCloudAddresses() {
		return
	}
	for last := n.self.IPs; n.addressError != "" || !n.addresses.Fixed(); {
		if !wait.For(ctx, n.cfg.NodeStatusUpdateFrequency.Duration) {
			return
		}
		ips, err := n.addresses.Find(ctx)
		if ctx.Err() != nil {
			return
		}
		n.noteAddressError(err)
		if err == nil && !slices.Equal(ips, last) {
			n.log.Info("the node's addresses have changed", "addresses", ips)
			last = ips
			changed(ips)
		}
	}
}

func (n *Node) noteAddressError(err error) {
	if err == nil {
		n.addressError = ""
	} else if err.Error() != n.addressError {
		n.addressError = err.Error()
		n.log.Warn("cannot find the node's address; retrying", "error", err)
	}
}
