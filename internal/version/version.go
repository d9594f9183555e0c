// Package version names this build.
package version

const (
	// Keelet is keelet's own release.
	Keelet = "0"
	// Kubernetes is the release whose kubelet keelet stands in for, in the form
	// that kubeadm and the Node's status expect.
	Kubernetes = "v1.37.2+keelet." + Keelet
)
