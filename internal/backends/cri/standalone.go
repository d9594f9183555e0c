package cri

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// ErrNodeAgent says that a runtime serves a cluster node. A kubelet would kill a
// standalone backend's pods as orphans, and the node would not count their resources.
var ErrNodeAgent = errors.New("the container runtime holds a node agent's pods")

// CheckAlone fails with [ErrNodeAgent] if the runtime holds the pod of a kubelet
// or of keelet as a cluster node. A standalone backend makes no sandbox while that is so.
func (b *Backend) CheckAlone(ctx context.Context) error {
	listed, err := b.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return withClass(backend.ErrRetry, err)
	}
	for _, sandbox := range listed.Items {
		if ref := refOf(sandbox.Labels); ref.UID != "" && sandbox.Labels[labelOwner] == "" {
			return backend.Errorf(backend.ErrRetry, "%w, such as %q: name another runtime with --container-runtime-endpoint, "+
				"or stop that agent and remove its pods", ErrNodeAgent, ref)
		}
	}
	return nil
}

// standaloneCgroup names the backend's cgroup tree, so that no node agent takes it for its own.
func (b *Backend) standaloneCgroup() string {
	sum := sha256.Sum256([]byte(b.opts.Owner))
	return fmt.Sprintf("keelet%x", sum[:6])
}

// hasNeverReachedRuntime reports whether this is a standalone backend that has found no
// runtime and cannot have a sandbox in one. It may then report that there are no pods, so
// that its pods can wait for a runtime and be deleted. The log directories are the proof:
// a pod's is made before its first sandbox and removed after its last.
func (b *Backend) hasNeverReachedRuntime() bool {
	return b.opts.Standalone && b.discovered.Load() == nil && b.logs.IsEmpty()
}

// HasPods reports whether a standalone backend with this RootDir may have a sandbox.
func HasPods(rootDir string) bool { return !poddir.Logs{Dir: standaloneLogDir(rootDir)}.IsEmpty() }

func standaloneLogDir(rootDir string) string { return rootDir + "/logs" }
