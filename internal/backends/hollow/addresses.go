package hollow

import (
	"net/netip"
	"sync"

	"github.com/keelet/keelet/backend"
)

// AddressPool hands out pod IPs. It may be shared between backends.
type AddressPool struct {
	prefix netip.Prefix

	mu sync.Mutex
	// last is the highest address given so far; free holds those given back.
	last netip.Addr
	free []netip.Addr
}

// NewAddressPool returns a pool of a prefix's addresses, all but the first.
func NewAddressPool(prefix netip.Prefix) *AddressPool {
	return &AddressPool{prefix: prefix, last: prefix.Masked().Addr()}
}

// quarantine is how many addresses come back before one is used again, so that
// a new pod does not take an address that a finished one still shows.
const quarantine = 4096

func (p *AddressPool) take() (netip.Addr, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if next := p.last.Next(); len(p.free) < quarantine && p.prefix.Contains(next) {
		p.last = next
		return next, nil
	}
	if len(p.free) == 0 {
		return netip.Addr{}, backend.Errorf(backend.ErrRetry, "no address is left in %s", p.prefix)
	}
	addr := p.free[0]
	p.free = p.free[1:]
	return addr, nil
}

func (p *AddressPool) giveBack(addr netip.Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, addr)
}
