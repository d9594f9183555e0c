// Package version names this build.
package version

const (
	// Keelet is keelet's own release.
	Keelet = "0"
	// KubernetesMinor is the release whose kubelet keelet stands in for.
	KubernetesMinor = "1.37"
	// Kubernetes is that release in the form that kubeadm and the Node's status expect.
	Kubernetes = "v" + KubernetesMinor + ".2+keelet." + Keelet
)
