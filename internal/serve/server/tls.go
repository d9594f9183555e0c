package server

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelet/keelet/internal/base/durable"
)

// TLS describes the serving certificate and the protocol.
type TLS struct {
	// CertFile and KeyFile are read again when they change. Without them,
	// kubelet.crt and kubelet.key in CertDir serve, made self-signed if missing.
	CertFile, KeyFile, CertDir string
	// Certificate, if set, is asked at each handshake in place of the files.
	Certificate func() (*tls.Certificate, error)
	// MinVersion is a name such as "VersionTLS13". Default "VersionTLS12".
	MinVersion string
	// CipherSuites are names from package crypto/tls. Default Go's.
	CipherSuites []string
	// Curves are the numbers of the key exchanges to allow. Default Go's.
	Curves []int32
	// NoReload keeps what the files held at the start.
	NoReload bool
}

func newTLSConfig(config Config, clientCAs *reloading[*x509.CertPool]) (*tls.Config, error) {
	opts := config.TLS
	base := &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	var err error
	if base.MinVersion, err = TLSVersion(cmp.Or(opts.MinVersion, "VersionTLS12")); err != nil {
		return nil, fmt.Errorf("tlsMinVersion: %w", err)
	}
	if base.CipherSuites, err = CipherSuites(opts.CipherSuites); err != nil {
		return nil, fmt.Errorf("tlsCipherSuites: %w", err)
	}
	if base.CurvePreferences, err = Curves(opts.Curves); err != nil {
		return nil, fmt.Errorf("tlsCurvePreferences: %w", err)
	}

	certificate := opts.Certificate
	if certificate == nil {
		if certificate, err = fromFiles(config); err != nil {
			return nil, err
		}
	}
	base.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate() }

	if clientCAs != nil {
		// The guard verifies, so that a wrong certificate gets a 401 and not a broken handshake.
		asking := base.Clone()
		asking.ClientAuth = tls.RequestClientCert
		base.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
			current := asking.Clone()
			current.ClientCAs = clientCAs.get()
			return current, nil
		}
	}
	return base, nil
}

func fromFiles(config Config) (func() (*tls.Certificate, error), error) {
	opts := config.TLS
	if (opts.CertFile == "") != (opts.KeyFile == "") {
		return nil, errors.New("tlsCertFile and tlsPrivateKeyFile must be given together")
	}
	if opts.CertFile == "" {
		opts.CertFile, opts.KeyFile = filepath.Join(opts.CertDir, "kubelet.crt"), filepath.Join(opts.CertDir, "kubelet.key")
		if _, err := os.Stat(opts.CertFile); errors.Is(err, fs.ErrNotExist) {
			if err := selfSign(config.NodeName, opts.CertFile, opts.KeyFile); err != nil {
				return nil, fmt.Errorf("making a serving certificate: %w", err)
			}
		}
	}
	pair, err := newReloading(config.Log, func() (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(opts.CertFile, opts.KeyFile)
		return &pair, err
	}, opts.CertFile, opts.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("the serving certificate %s with the key %s: %w", opts.CertFile, opts.KeyFile, err)
	}
	if opts.NoReload {
		pair.freeze()
	}
	return func() (*tls.Certificate, error) { return pair.get(), nil }, nil
}

// TLSVersion parses the setting tlsMinVersion.
func TLSVersion(name string) (uint16, error) {
	i := slices.Index([]string{"VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"}, name)
	if i < 0 {
		return 0, fmt.Errorf("want one of VersionTLS10 to VersionTLS13, not %q", name)
	}
	return tls.VersionTLS10 + uint16(i), nil
}

// CipherSuites parses the setting tlsCipherSuites.
func CipherSuites(names []string) ([]uint16, error) {
	all := append(tls.CipherSuites(), tls.InsecureCipherSuites()...)
	var ids []uint16
	for _, name := range names {
		// Hardening guides still give the ChaCha20 suites their old names.
		i := slices.IndexFunc(all, func(suite *tls.CipherSuite) bool {
			return suite.Name == name || strings.HasSuffix(name, "POLY1305") && suite.Name == name+"_SHA256"
		})
		if i < 0 {
			return nil, fmt.Errorf("unknown cipher suite %q", name)
		}
		ids = append(ids, all[i].ID)
	}
	return ids, nil
}

// Curves parses the setting tlsCurvePreferences.
func Curves(numbers []int32) ([]tls.CurveID, error) {
	var ids []tls.CurveID
	for _, number := range numbers {
		id := tls.CurveID(number)
		// Go has a name for each that it supports.
		if int32(id) != number || strings.HasPrefix(id.String(), "CurveID(") {
			return nil, fmt.Errorf("%d is not the number of a supported key exchange, such as 23 for P-256 or 29 for X25519", number)
		}
		if slices.Contains(ids, id) {
			return nil, fmt.Errorf("%d is listed twice", number)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func selfSign(node, certFile, keyFile string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: node},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(10, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(node); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{node}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(certFile), 0o755); err != nil {
		return err
	}
	// The certificate is written last, so that its presence means that the pair is complete.
	if err := durable.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})); err != nil {
		return err
	}
	return durable.WriteFileMode(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o644)
}
