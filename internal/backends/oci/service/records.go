//go:build linux

package service

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/internal/backends/oci/bundle"
	"github.com/keelet/keelet/internal/backends/oci/tasks"
	"github.com/keelet/keelet/internal/base/bootid"
	"github.com/keelet/keelet/internal/sys/jsonfile"
	"github.com/keelet/keelet/internal/sys/podnet"
	"github.com/keelet/keelet/internal/sys/volume"
)

const (
	sandboxesDir  = "sandboxes"
	containersDir = "containers"
	recordFile    = "record.json"
)

// A later release reads these records, so fields can be added but not changed.
type (
	common struct {
		ID                  string
		CreatedAt           time.Time
		Boot                string
		Labels, Annotations map[string]string
	}

	sandboxRecord struct {
		common
		Metadata                   *runtimeapi.PodSandboxMetadata
		Handler                    string
		LogDirectory, CgroupParent string
		Modes                      *runtimeapi.NamespaceOption
		Shared                     bundle.Sandbox
		// Network is nil on the host's, and Pause without a shared PID namespace.
		Network *podnet.Pod
		Pause   *tasks.Task
	}

	containerRecord struct {
		common
		Sandbox, PodUID string
		Metadata        *runtimeapi.ContainerMetadata
		// ImageName and ImageRef are a tag and a digest, where the image had those.
		ImageID, ImageName, ImageRef string
		Mounts                       []*runtimeapi.Mount
		Resources                    *runtimeapi.LinuxContainerResources
		User                         *runtimeapi.LinuxContainerUser
		// Variables names those that came from the pod, not from the image.
		Variables  []string
		StopSignal syscall.Signal
		Task       tasks.Task
	}
)

func (s *Service) newCommon(labels, annotations map[string]string) common {
	id := make([]byte, 32)
	rand.Read(id)
	return common{ID: hex.EncodeToString(id), CreatedAt: time.Now(), Boot: s.boot, Labels: labels, Annotations: annotations}
}

func (r *sandboxRecord) name() objectName {
	return objectName{podUID: r.Metadata.GetUid(), attempt: r.Metadata.GetAttempt()}
}

func (r *containerRecord) name() objectName {
	return objectName{r.PodUID, r.Metadata.GetName(), r.Metadata.GetAttempt()}
}

func bootID() string {
	id, _ := bootid.Read() // Without it, a process's start time still tells it from others.
	return id
}

// dirs are an object's two directories.
type dirs struct{ disk, memory string }

func (s *Service) dirsOf(kind, id string) dirs {
	return dirs{filepath.Join(s.config.Dir, kind, id), filepath.Join(s.config.MemoryDir, kind, id)}
}

func (d dirs) make() error {
	return errors.Join(os.MkdirAll(d.disk, 0o700), os.Mkdir(d.memory, 0o700))
}

// openTo lets the root of a pod's user namespace, if it has one, into the directory in memory.
func (d dirs) openTo(shared bundle.Sandbox) error {
	if len(shared.GIDs) == 0 {
		return nil
	}
	return errors.Join(os.Chown(d.memory, 0, int(shared.GIDs[0].HostID)), os.Chmod(d.memory, 0o710))
}

// remove never deletes through a mount.
func (d dirs) remove() error {
	if err := volume.UnmountAndRemove(d.memory); err != nil {
		return err
	}
	return volume.UnmountAndRemove(d.disk)
}

func writeRecord[T sandboxRecord | containerRecord](d dirs, record *T) error {
	if err := jsonfile.Write(filepath.Join(d.disk, recordFile), record); err != nil {
		return err
	}
	return jsonfile.Write(filepath.Join(d.memory, recordFile), record)
}

// readRecord returns nil if there is none, or if a power cut has damaged it.
func readRecord[T sandboxRecord | containerRecord](d dirs) (*T, error) {
	for _, dir := range []string{d.memory, d.disk} {
		record, err := jsonfile.Read[*T](filepath.Join(dir, recordFile))
		if err == nil {
			return record, nil
		}
		// An object that only cannot be read now must not be taken for a leftover.
		if _, isIO := errors.AsType[*os.PathError](err); isIO && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
	return nil, nil
}

func (s *Service) idsOf(kind string) ([]string, error) {
	var ids []string
	for _, top := range []string{s.config.Dir, s.config.MemoryDir} {
		entries, err := os.ReadDir(filepath.Join(top, kind))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			ids = append(ids, entry.Name())
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

func isEmptyDir(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) == 0
}
