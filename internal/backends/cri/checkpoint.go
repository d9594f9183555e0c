package cri

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// Checkpoint implements [backend.Checkpointer]. The archive has the kubelet's name for it.
func (b *Backend) Checkpoint(ctx context.Context, key backend.ContainerKey, timeout time.Duration) (string, error) {
	if err := poddir.CheckNames(key.Pod, key.Name); err != nil {
		return "", err
	}
	o, err := b.find(ctx, containerKey(key))
	if err != nil {
		return "", err
	}
	// An archive holds the container's memory, and so its secrets.
	dir := filepath.Join(b.opts.RootDir, "checkpoints")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", retryable(err)
	}
	if timeout <= 0 {
		timeout = b.opts.RequestTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	name := fmt.Sprintf("checkpoint-%s_%s-%s-%s.tar", key.Pod.Name, key.Pod.Namespace, key.Name, time.Now().Format(time.RFC3339))
	request := &runtimeapi.CheckpointContainerRequest{ContainerId: o.id, Location: filepath.Join(dir, name), Timeout: wholeSeconds(timeout)}
	if _, err := b.runtime.CheckpointContainer(ctx, request); err != nil {
		return "", err
	}
	return request.Location, nil
}
