package lab

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// ociConfig returns the settings that choose the backend oci.
func (n *Node) ociConfig(opts NodeOptions) map[string]any {
	settings := map[string]any{
		"dir": n.RuntimeDir, "cniConfDir": n.cniDir(), "cniBinDirs": []string{cniPlugins, n.PluginDir()},
		"registryConfigDirs": []string{filepath.Join(n.Dir, "certs.d")},
	}
	handlers := map[string]string{}
	if opts.Runc != "" {
		// As under containerd, the handler runc is the default one.
		settings["runtime"], handlers["runc"] = opts.Runc, opts.Runc
	}
	maps.Copy(handlers, opts.Handlers)
	settings["handlers"] = handlers
	return map[string]any{"backend": "oci", "oci": settings}
}

// PluginDir is where a node on [OCI] also looks for CNI plugins.
func (n *Node) PluginDir() string { return filepath.Join(n.Dir, "cni-plugins") }

// ociMemoryDir is where the backend mounts its tmpfs.
func (n *Node) ociMemoryDir() string {
	return fmt.Sprintf("/run/keelet/%.6x", sha256.Sum256([]byte(n.RuntimeDir)))
}

func (n *Node) ociContainers() string { return filepath.Join(n.RuntimeDir, "containers") }

// dropOCIMounts drops the containers' roots, and the tmpfs with all that is in it.
func (n *Node) dropOCIMounts() error {
	memory := n.ociMemoryDir()
	if err := unmountBelow(memory, n.ociContainers()); err != nil {
		return err
	}
	if err := unix.Unmount(memory, unix.MNT_DETACH); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("unmount %s: %w", memory, err)
	}
	return os.RemoveAll(memory)
}

func (n *Node) loadIntoStore(ctx context.Context, archive io.Reader) error {
	cmd := exec.CommandContext(ctx, n.program, "images", "load", "--image-dir", filepath.Join(n.RuntimeDir, "images"), "-")
	cmd.Stdin = archive
	return run(cmd)
}

// ociLeftovers goes by the files, so it also finds what the agent has lost sight of.
func (n *Node) ociLeftovers() (left []string) {
	for _, pattern := range []string{
		n.RuntimeDir + "/sandboxes/*", n.RuntimeDir + "/containers/*", n.RuntimeDir + "/images/holds/*", n.RuntimeDir + "/cni/*/*",
		n.ociMemoryDir() + "/sandboxes/*", n.ociMemoryDir() + "/containers/*", n.ociMemoryDir() + "/runtimes/*/*",
	} {
		paths, _ := filepath.Glob(pattern)
		left = append(left, paths...)
	}
	// crun keeps compiled seccomp filters beside its containers.
	return slices.DeleteFunc(left, func(path string) bool { return filepath.Base(path) == ".cache" })
}

// answerFromFiles lists the containers and sandboxes of a node whose agent, and so its runtime, is down.
func (n *Node) answerFromFiles(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, opts...)
	if status.Code(err) != codes.Unavailable {
		return err
	}
	switch request := request.(type) {
	case *cri.ListContainersRequest:
		reply.(*cri.ListContainersResponse).Containers, err = n.containersInFiles(request.Filter)
	case *cri.ListPodSandboxRequest:
		reply.(*cri.ListPodSandboxResponse).Items, err = n.sandboxesInFiles(request.Filter)
	}
	return err
}

// ociRecord is a part of the backend's record of a sandbox or a container.
type ociRecord[Metadata any] struct {
	ID, Sandbox         string
	Labels, Annotations map[string]string
	Metadata            *Metadata
}

func readRecords[Metadata any](dir, id string, selector map[string]string) (records []ociRecord[Metadata], _ error) {
	files, _ := filepath.Glob(filepath.Join(dir, "*", "record.json"))
	for _, file := range files {
		var record ociRecord[Metadata]
		if err := readJSON(file, &record); errors.Is(err, os.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		selected := id == "" || id == record.ID
		for name, value := range selector {
			selected = selected && record.Labels[name] == value
		}
		if selected {
			records = append(records, record)
		}
	}
	return records, nil
}

func readJSON(file string, into any) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

func (n *Node) sandboxesInFiles(filter *cri.PodSandboxFilter) (found []*cri.PodSandbox, _ error) {
	records, err := readRecords[cri.PodSandboxMetadata](filepath.Join(n.RuntimeDir, "sandboxes"), filter.GetId(), filter.GetLabelSelector())
	for _, r := range records {
		state := cri.PodSandboxState_SANDBOX_READY
		if _, err := os.Stat(filepath.Join(n.ociMemoryDir(), "sandboxes", r.ID, "ready.json")); err != nil {
			state = cri.PodSandboxState_SANDBOX_NOTREADY
		}
		if filter.GetState() == nil || filter.State.State == state {
			found = append(found, &cri.PodSandbox{Id: r.ID, Metadata: r.Metadata, State: state, Labels: r.Labels, Annotations: r.Annotations})
		}
	}
	return found, err
}

func (n *Node) containersInFiles(filter *cri.ContainerFilter) (found []*cri.Container, _ error) {
	records, err := readRecords[cri.ContainerMetadata](n.ociContainers(), filter.GetId(), filter.GetLabelSelector())
	for _, r := range records {
		state, inSandbox := n.stateInFiles(r.ID), filter.GetPodSandboxId() == "" || filter.PodSandboxId == r.Sandbox
		if inSandbox && (filter.GetState() == nil || filter.State.State == state) {
			found = append(found, &cri.Container{Id: r.ID, PodSandboxId: r.Sandbox, Metadata: r.Metadata, State: state, Labels: r.Labels, Annotations: r.Annotations})
		}
	}
	return found, err
}

// stateInFiles asks the kernel whether a container runs, and not the supervisor.
func (n *Node) stateInFiles(id string) cri.ContainerState {
	var recorded struct{ PID int }
	if readJSON(filepath.Join(n.ociMemoryDir(), "containers", id, "status.json"), &recorded) != nil &&
		readJSON(filepath.Join(n.RuntimeDir, "containers", id, "status.json"), &recorded) != nil {
		return cri.ContainerState_CONTAINER_CREATED
	}
	// A process that has ended has no mounts, though it keeps its cgroup until it is reaped.
	proc := fmt.Sprint("/proc/", recorded.PID)
	groups, _ := os.ReadFile(proc + "/cgroup")
	if _, err := os.Readlink(proc + "/ns/mnt"); err == nil && bytes.Contains(groups, []byte(id)) {
		return cri.ContainerState_CONTAINER_RUNNING
	}
	return cri.ContainerState_CONTAINER_EXITED
}
