package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"
)

// IP is an IP address.
type IP struct{ netip.Addr }

// UnmarshalText reads an address, or nothing.
func (ip *IP) UnmarshalText(text []byte) error {
	if err := ip.Addr.UnmarshalText(text); err != nil {
		return errors.New("want an IP address")
	}
	return nil
}

// IPs is a list of addresses.
type IPs []IP

// Addrs returns the addresses.
func (ips IPs) Addrs() (addrs []netip.Addr) {
	for _, ip := range ips {
		if ip.IsValid() {
			addrs = append(addrs, ip.Addr)
		}
	}
	return addrs
}

// Strings returns the addresses as text.
func (ips IPs) Strings() (texts []string) {
	for _, addr := range ips.Addrs() {
		texts = append(texts, addr.String())
	}
	return texts
}

// CPUList names CPUs as the kernel does, such as "0-1,4".
type CPUList string

// UnmarshalText checks the form.
func (l *CPUList) UnmarshalText(text []byte) error {
	*l = CPUList(text)
	_, err := cpuset.Parse(string(text))
	return err
}

// Count returns how many CPUs there are in the list.
func (l CPUList) Count() int {
	set, _ := cpuset.Parse(string(l)) // It was checked as it was read.
	return set.Size()
}

// Taints is a list of taints.
type Taints []v1.Taint

// ParseTaint reads key:effect or key=value:effect.
func ParseTaint(text string) (v1.Taint, error) {
	pair, effect, ok := strings.Cut(text, ":")
	if !ok {
		return v1.Taint{}, fmt.Errorf("want key=value:effect, not %q", text)
	}
	key, value, _ := strings.Cut(pair, "=")
	return v1.Taint{Key: key, Value: value, Effect: v1.TaintEffect(effect)}, nil
}

// flushPeriod is a duration that may also be written as a number of nanoseconds.
type flushPeriod struct {
	period   Duration
	asNumber bool
}

// UnmarshalJSON reads either form.
func (p *flushPeriod) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &p.period.Duration) == nil {
		p.asNumber = p.period.Duration != 0
		return nil
	}
	return p.period.UnmarshalJSON(data)
}

// MarshalJSON keeps the form.
func (p flushPeriod) MarshalJSON() ([]byte, error) {
	if p.asNumber {
		return json.Marshal(p.period.Duration)
	}
	return p.period.MarshalJSON()
}

// moduleVerbosity is an entry of logging.vmodule.
type moduleVerbosity struct {
	FilePattern string `json:"filePattern"`
	Verbosity   uint32 `json:"verbosity"`
}

// memoryReservation is an entry of reservedMemory.
type memoryReservation struct {
	NUMANode int32           `json:"numaNode"`
	Limits   v1.ResourceList `json:"limits"`
}
