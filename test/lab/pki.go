package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// APIServiceIP is the address of the Service "kubernetes".
const APIServiceIP = "10.96.0.1"

// authority is a certificate with its key, and the files that hold them.
type authority struct {
	KeyPair
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// KeyPair names the PEM files of a certificate and its key.
type KeyPair struct {
	Cert, Key string
}

// issue writes a new certificate to base.crt and its key to base.key. Without a
// parent it is a root.
func issue(parent *authority, base string, subject pkix.Name) (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	issued := &authority{KeyPair{base + ".crt", base + ".key"}, &x509.Certificate{
		Subject:     subject,
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(0, 1, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.ParseIP(HostIP), net.ParseIP(APIServiceIP)},
	}, key}
	if parent == nil {
		parent = issued
		issued.cert.IsCA, issued.cert.BasicConstraintsValid = true, true
		issued.cert.KeyUsage |= x509.KeyUsageCertSign
	}
	certDER, err := x509.CreateCertificate(rand.Reader, issued.cert, parent.cert, key.Public(), parent.key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, err
	}
	return issued, errors.Join(
		writeFile(issued.Cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		writeFile(issued.Key, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER})))
}

// CAFile returns the certificate of the cluster's authority.
func (l *Lab) CAFile() string { return l.ca.Cert }

// Issue returns a certificate of the cluster's authority. It identifies a user
// with the given groups, and also serves at HostIP, APIServiceIP and 127.0.0.1.
func (l *Lab) Issue(user string, groups ...string) (KeyPair, error) {
	issued, err := issue(l.ca, l.path("pki", user), pkix.Name{CommonName: user, Organization: groups})
	if err != nil {
		return KeyPair{}, err
	}
	return issued.KeyPair, nil
}

// KubeconfigOf returns the path of a new kubeconfig for a user with the given groups.
func (l *Lab) KubeconfigOf(user string, groups ...string) (string, error) {
	identity, err := l.Issue(user, groups...)
	if err != nil {
		return "", err
	}
	path := l.path("pki", user+".conf")
	return path, l.writeKubeconfig(path, apiAddress, identity)
}

func (l *Lab) writeKubeconfig(path, address string, user KeyPair) error {
	return clientcmd.WriteToFile(api.Config{
		CurrentContext: "lab",
		Contexts:       map[string]*api.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		Clusters:       map[string]*api.Cluster{"lab": {Server: "https://" + address, CertificateAuthority: l.CAFile()}},
		AuthInfos:      map[string]*api.AuthInfo{"lab": {ClientCertificate: user.Cert, ClientKey: user.Key}},
	}, path)
}
