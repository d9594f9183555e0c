// Package oci runs pods with crun or runc and no daemon, as root or in an ordinary user's
// namespace. It runs containers on Linux only.
//
// It is package cri on a runtime inside the agent, so volumes, limits, security settings, logs and
// measurements have one implementation for both. Package service is that runtime, bundle writes
// its OCI specs, and tasks keeps its containers independent of the agent.
package oci

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"

	"github.com/keelet/keelet/internal/backends/cri"
	"github.com/keelet/keelet/internal/sys/images"
	"github.com/keelet/keelet/internal/sys/podnet"
	"github.com/keelet/keelet/internal/sys/rootless"
)

// Options configures a [Backend].
type Options struct {
	// Pods says how pods are laid out and limited. Its endpoints are not used. An empty
	// CgroupDriver means systemd on a host that runs it.
	Pods cri.Options
	// Dir is absolute, and holds the sandboxes and containers with their writable layers.
	Dir string
	// Runtime is a name on the PATH or a path. The default is crun, or else runc.
	Runtime string
	// Handlers gives the same for each handler of a RuntimeClass. crun and runc are handlers too.
	Handlers map[string]string
	Images   *images.Store
	Network  podnet.Network
	// DelegatedCgroup is where an ordinary user's pods get cgroups. Without it they get none.
	DelegatedCgroup string
	// Socket, if set, is where crictl can list the pods and images.
	Socket string
	// Pulling, if set, is told how each pull is getting on. It must not block.
	Pulling func(image string, progress images.Progress)
	// Pulled, if set, is given each image that a pull has brought.
	Pulled func(name string, image images.Image)
}

// memoryDir is where the tmpfs for a Dir is mounted. Root's is outside, because the root of a
// pod's own user namespace must reach it.
func memoryDir(dir string) string {
	if rootless.Active() {
		return filepath.Join(dir, "memory", "oci")
	}
	return fmt.Sprintf("/run/keelet/%s", shortName(dir))
}

func shortName(dir string) string {
	sum := sha256.Sum256([]byte(dir))
	return fmt.Sprintf("%x", sum[:6])
}
