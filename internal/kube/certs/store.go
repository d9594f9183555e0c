package certs

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
)

// store keeps each certificate with its key in a file named by the time, and a
// link to the current one. Its value is the path that those names start with.
type store string

func newStore(dir, kind string) store { return store(filepath.Join(dir, "kubelet-"+kind+"-")) }

func (s store) current() string { return string(s) + "current.pem" }

// load returns nil if there is no usable certificate, since another can be requested.
func (s store) load(log *slog.Logger) *tls.Certificate {
	pair, err := tls.LoadX509KeyPair(s.current(), s.current())
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			log.Warn("ignoring a stored certificate", "file", s.current(), "error", err)
		}
		return nil
	}
	return &pair
}

func (s store) save(pair *tls.Certificate) error {
	var text []byte
	for _, der := range pair.Certificate {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	key, err := encodeKey(pair.PrivateKey)
	if err != nil {
		return err
	}
	path := string(s) + time.Now().Format("2006-01-02-15-04-05") + ".pem"
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	previous, _ := os.Readlink(s.current()) // There may be none.
	if err := renameio.WriteFile(path, append(text, key...), 0o600); err != nil {
		return err
	}
	if err := renameio.Symlink(filepath.Base(path), s.current()); err != nil {
		return err
	}
	s.prune(filepath.Base(path), filepath.Base(previous))
	return nil
}

// prune removes old keys, which are only a risk once they are replaced.
func (s store) prune(keep ...string) {
	dir, prefix := filepath.Split(string(s))
	entries, _ := os.ReadDir(dir) // What stays does no harm.
	for _, entry := range entries {
		if dated, _ := filepath.Match(prefix+"????-??-??-??-??-??.pem", entry.Name()); dated && !slices.Contains(keep, entry.Name()) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

func encodeKey(key crypto.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}
