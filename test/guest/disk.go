package guest

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/keelet/keelet/test/lab"
)

const (
	nodeName = "node1"
	swapSize = 2 << 30
)

// makeDisks lays the system out as kubeadm would, with no agent enabled, and
// returns the key that its SSH server will show.
func (m *machine) makeDisks(ctx context.Context, login ssh.PublicKey) (ssh.PublicKey, error) {
	root := m.path("root")
	if err := os.MkdirAll(root, 0o755); err != nil {
		return nil, err
	}
	tool := func(name string) string { return filepath.Join(m.lab.Dir, "bin", name) }
	for _, command := range [][]string{
		{"tar", "--extract", "--numeric-owner", "--directory", root, "--file", filepath.Join(m.lab.Dir, systemArchive), "--exclude=./dev/*"},
		{"cp", "--recursive", "--no-target-directory", filepath.Join(m.lab.Checkout, "test/guest/testdata/root"), root},
		{"cp", tool("containerd"), tool("containerd-shim-runc-v2"), tool("ctr"), tool("kubelet"), tool("csidriver"), root + "/usr/bin"},
		{"cp", filepath.Join(m.lab.Dir, keeletPackage), root + "/root"},
		{"cp", root + "/vmlinuz", root + "/initrd.img", m.path("")},
		// These are for desktop programs, and slow to compile under emulation.
		{"find", root + "/etc/apparmor.d", "-maxdepth", "1", "-type", "f", "-delete"},
		// The checks of volumes start these themselves.
		{"find", root + "/etc/systemd/system", "-regex", `.*\.wants/\(nfs\|rpc\|tgt\|.*iscsi\|e2scrub\).*`, "-delete"},
	} {
		if _, err := run(ctx, command[0], command[1:]...); err != nil {
			return nil, err
		}
	}
	if err := m.addGeneratedFiles(root, login); err != nil {
		return nil, err
	}
	hostKey, err := os.ReadFile(root + "/etc/ssh/ssh_host_ed25519_key.pub")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.WriteFile(m.path("swap"), nil, 0o600), os.Truncate(m.path("swap"), swapSize)); err != nil {
		return nil, err
	}
	for _, command := range [][]string{{"mkswap", m.path("swap")}, {"mke2fs", "-q", "-t", "ext4", "-d", root, m.path("disk"), "8G"}} {
		if _, err := run(ctx, command[0], command[1:]...); err != nil {
			return nil, err
		}
	}
	key, _, _, _, err := ssh.ParseAuthorizedKey(hostKey)
	return key, errors.Join(err, os.RemoveAll(root))
}

// addGeneratedFiles adds the credentials and images of this lab.
func (m *machine) addGeneratedFiles(root string, login ssh.PublicKey) error {
	ca, caErr := os.ReadFile(m.lab.CAFile())
	images, imagesErr := lab.BaseImageArchive()
	node, nodeErr := m.kubeconfig(ca, "system:node:"+nodeName, "system:nodes")
	admin, adminErr := m.kubeconfig(ca, "admin", "system:masters")
	errs := []error{caErr, imagesErr, nodeErr, adminErr, os.MkdirAll(root+"/etc/kubernetes/manifests", 0o755)}
	for name, data := range map[string][]byte{
		"/etc/kubernetes/kubelet.conf": node,
		"/etc/kubernetes/admin.conf":   admin,
		"/etc/kubernetes/pki/ca.crt":   ca,
		"/root/images.tar":             images,
		"/root/.ssh/authorized_keys":   ssh.MarshalAuthorizedKey(login),
	} {
		errs = append(errs, os.MkdirAll(filepath.Dir(root+name), 0o700), os.WriteFile(root+name, data, 0o600))
	}
	return errors.Join(errs...)
}

func (m *machine) kubeconfig(ca []byte, user, group string) ([]byte, error) {
	identity, err := m.lab.Issue(user, group)
	if err != nil {
		return nil, err
	}
	cert, certErr := os.ReadFile(identity.Cert)
	key, keyErr := os.ReadFile(identity.Key)
	text, err := clientcmd.Write(api.Config{
		CurrentContext: "lab",
		Contexts:       map[string]*api.Context{"lab": {Cluster: "lab", AuthInfo: "user"}},
		Clusters:       map[string]*api.Cluster{"lab": {Server: "https://" + apiServer, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*api.AuthInfo{"user": {ClientCertificateData: cert, ClientKeyData: key}},
	})
	return text, errors.Join(certErr, keyErr, err)
}
