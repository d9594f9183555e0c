// Package certs gets the node's client and serving certificates from the cluster,
// and renews them. They are stored as the kubelet stores them, so either agent
// can go on from the other's.
package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/keelet/keelet/internal/kube"
)

const (
	maxRetry = 5 * time.Second
	// A request that was denied is made again, but seldom.
	deniedRetry = 5 * time.Minute
	// Timers do not follow a stepped clock or count a suspension, so expiry is checked at least this often.
	maxSleep = time.Hour
)

// Rotator holds one certificate, and replaces it while Run runs.
type Rotator struct {
	// kind is "client" or "server".
	kind   string
	store  store
	log    *slog.Logger
	signer string
	usage  certificatesv1.KeyUsage
	// template describes the certificate that is wanted, or is nil if that is not known yet.
	// When it changes, changed wakes Run and abandon cancels the request in progress.
	template atomic.Pointer[x509.CertificateRequest]
	changed  chan struct{}
	abandon  atomic.Pointer[context.CancelFunc]
	// once is set if a certificate that has not expired is never replaced.
	once bool
	// connect returns the client for a signing request, and a function to call after it.
	connect func() (_ *kube.Client, done func(), _ error)
	// replaced is called once a new certificate is in use, and stored once it is on disk.
	replaced func()
	stored   func() error

	current atomic.Pointer[tls.Certificate]
	// unsaved is set while the current certificate is not on disk.
	unsaved  bool
	failures atomic.Uint64
}

// Failures counts the tries to get or store a certificate that have failed.
func (r *Rotator) Failures() uint64 { return r.failures.Load() }

// Certificate returns the current certificate, or says why there is none.
func (r *Rotator) Certificate() (*tls.Certificate, error) {
	if pair := r.current.Load(); pair != nil {
		return pair, nil
	}
	return nil, fmt.Errorf("the node's %s certificate has not been issued yet", r.kind)
}

func usable(pair *tls.Certificate) bool { return pair != nil && time.Now().Before(pair.Leaf.NotAfter) }

// renewal picks a time from 70% to 90% of a certificate's life.
func renewal(cert *x509.Certificate) time.Time {
	life := cert.NotAfter.Sub(cert.NotBefore)
	return cert.NotBefore.Add(life/10*7 + rand.N(max(life/5, 1)))
}

// Run keeps the certificate current until the context ends.
func (r *Rotator) Run(ctx context.Context) {
	var due time.Time
	if pair := r.current.Load(); pair != nil {
		due = renewal(pair.Leaf)
		if r.once {
			due = pair.Leaf.NotAfter
		}
	}
	retry := kube.Backoff{Max: maxRetry}
	var lastProblem string
	complain := func(err error) time.Duration {
		r.failures.Add(1)
		if ctx.Err() == nil && kube.Cause(err) != lastProblem {
			lastProblem = kube.Cause(err)
			r.log.Warn("cannot get the "+r.kind+" certificate; retrying", "error", err)
		}
		if errors.Is(err, errDenied) {
			return deniedRetry
		}
		return retry.Next()
	}

	// asked is the template of the last request, which a signer may not follow.
	var asked *x509.CertificateRequest
	for ctx.Err() == nil {
		var wait time.Duration
		template, pair := r.template.Load(), r.current.Load()
		switch {
		case template == nil:
			wait = maxSleep
		case !time.Now().Before(due) || template != asked && !covers(pair.Leaf, template):
			issued, err := r.obtain(ctx, template)
			if err != nil {
				if template == r.template.Load() {
					wait = complain(err)
				}
				break
			}
			asked, due, lastProblem = template, r.install(issued), ""
			retry.Reset()
		case r.unsaved:
			if err := r.save(pair); err != nil {
				wait = complain(fmt.Errorf("it is in use, but cannot be stored: %w", err))
			}
		default:
			wait = min(time.Until(due), maxSleep)
		}
		select {
		case <-time.After(wait):
		case <-r.changed:
		case <-ctx.Done():
		}
	}
}

// install puts a new certificate to use, and returns when to replace it.
func (r *Rotator) install(pair *tls.Certificate) time.Time {
	r.current.Store(pair)
	r.unsaved = true
	r.log.Info("got a new "+r.kind+" certificate", "expires", pair.Leaf.NotAfter)
	r.replaced()
	if r.once {
		return pair.Leaf.NotAfter
	}
	// Signers backdate, so a short-lived certificate can be due as it arrives.
	due, earliest := renewal(pair.Leaf), time.Now().Add(max(time.Until(pair.Leaf.NotAfter)/2, maxRetry))
	if due.Before(earliest) {
		return earliest
	}
	return due
}

func (r *Rotator) save(pair *tls.Certificate) error {
	if err := r.store.save(pair); err != nil {
		return err
	}
	if err := r.stored(); err != nil {
		return err
	}
	r.unsaved = false
	return nil
}
