package registry

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// trust is what an endpoint's TLS has beyond the machine's authorities.
type trust struct {
	authorities []string
	clients     []keyPair
	skipVerify  bool
}

// keyPair names the files of a client's certificate. They may be one.
type keyPair struct{ certificate, key string }

// dockerTrust reads a directory in Docker's form: NAME.crt is an authority, and NAME.cert
// with NAME.key is a client's certificate.
func dockerTrust(dir string) (trust, error) {
	var t trust
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		file := filepath.Join(dir, entry.Name())
		if stem, ok := strings.CutSuffix(file, ".cert"); ok {
			t.clients = append(t.clients, keyPair{file, stem + ".key"})
		} else if strings.HasSuffix(file, ".crt") {
			t.authorities = append(t.authorities, file)
		}
	}
	return t, err
}

func (t trust) config() (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: t.skipVerify}
	for _, file := range t.authorities {
		if config.RootCAs == nil {
			var err error
			if config.RootCAs, err = x509.SystemCertPool(); err != nil {
				return nil, err
			}
		}
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		if !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s holds no certificate in PEM", file)
		}
	}
	for _, pair := range t.clients {
		certificate, err := tls.LoadX509KeyPair(pair.certificate, pair.key)
		if err != nil {
			return nil, fmt.Errorf("the client certificate %s: %w", pair.certificate, err)
		}
		config.Certificates = append(config.Certificates, certificate)
	}
	return config, nil
}
