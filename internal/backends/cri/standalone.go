package cri

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

// ErrNodeAgent says that a runtime serves a cluster node. A kubelet would kill a
// guest's pods as orphans, and the node's accounts would not include them.
var ErrNodeAgent = errors.New("the container runtime holds a node agent's pods")

// CheckAlone fails with [ErrNodeAgent] if the runtime holds the pod of a kubelet
// or of keelet as a cluster node. A guest makes no sandbox while that is so.
func (b *Backend) CheckAlone(ctx context.Context) error {
	listed, err := b.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return as(backend.ErrRetry, err)
	}
	for _, sandbox := range listed.Items {
		if ref := refOf(sandbox.Labels); ref.UID != "" && sandbox.Labels[labelOwner] == "" {
			return backend.Errorf(backend.ErrRetry, "%w, such as %q: name another runtime with --container-runtime-endpoint, "+
				"or stop that agent and remove its pods", ErrNodeAgent, ref)
		}
	}
	return nil
}

func (b *Backend) isGuest() bool { return b.opts.Owner != "" }

// guestCgroup names a guest's tree, which no node agent takes for its own.
func (b *Backend) guestCgroup() string {
	sum := sha256.Sum256([]byte(b.opts.Owner))
	return fmt.Sprintf("keelet%x", sum[:6])
}

// isStranger reports whether this is a guest that has nothing in any runtime, and
// has found none. It can then answer for the runtime, so that its pods can wait
// for one and be deleted. A pod's log directory is made before its first sandbox
// and removed after its last.
func (b *Backend) isStranger() bool {
	if !b.isGuest() || b.met.Load() != nil {
		return false
	}
	logs, err := os.ReadDir(b.opts.LogDir)
	return len(logs) == 0 && (err == nil || errors.Is(err, fs.ErrNotExist))
}
