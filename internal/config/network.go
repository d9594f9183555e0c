package config

import (
	"net/netip"
	"net/url"
)

// PodCIDRs returns the ranges of podCIDR.
func (c *Config) PodCIDRs() []string { return splitList([]string{c.PodCIDR}) }

func (l *loader) validatePodCIDR() {
	for _, cidr := range l.config.PodCIDRs() {
		_, err := netip.ParsePrefix(cidr)
		l.require(err == nil, &l.config.PodCIDR, "want a range such as 10.244.0.0/24, not %q", cidr)
	}
}

func (l *loader) validateStaticPodURL() {
	if c := &l.config; c.StaticPodURL != "" {
		// The URL is not shown, since it may hold a password.
		parsed, err := url.Parse(c.StaticPodURL)
		l.require(err == nil && parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https"), &c.StaticPodURL, "want an http or https URL")
	}
}
