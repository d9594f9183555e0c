package certs

import (
	"crypto/x509"
	"log/slog"
	"net"
	"reflect"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/kube"
)

// Serving returns the rotator of the serving certificate. It asks for nothing
// before [Rotator.SetNode].
func Serving(client *kube.Client, dir string, log *slog.Logger) *Rotator {
	r := &Rotator{
		kind: "server", store: newStore(dir, "server"), log: log, changed: make(chan struct{}, 1),
		signer: certificatesv1.KubeletServingSignerName, usage: certificatesv1.UsageServerAuth,
		connect:  func() (*kube.Client, func(), error) { return client, func() {}, nil },
		replaced: func() {}, stored: func() error { return nil },
	}
	r.current.Store(r.store.load(log))
	return r
}

// SetNode gives the addresses that a serving certificate must name. Approvers
// check them against the Node, so one that is not registered is ignored. So is
// one without an IP address, whose cloud controller has yet to give it one.
func (r *Rotator) SetNode(node *v1.Node) {
	template := &x509.CertificateRequest{Subject: subject(node.Name)}
	for _, address := range node.Status.Addresses {
		if ip := net.ParseIP(address.Address); ip == nil && !slices.Contains(template.DNSNames, address.Address) {
			template.DNSNames = append(template.DNSNames, address.Address)
		} else if ip != nil && !slices.ContainsFunc(template.IPAddresses, ip.Equal) {
			template.IPAddresses = append(template.IPAddresses, ip)
		}
	}
	if node.UID == "" || len(template.IPAddresses) == 0 || reflect.DeepEqual(template, r.template.Load()) {
		return
	}
	r.template.Store(template)
	if abandon := r.abandon.Load(); abandon != nil {
		(*abandon)()
	}
	select {
	case r.changed <- struct{}{}:
	default:
	}
}
