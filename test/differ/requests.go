package differ

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

// requests records the CRI requests that say how a pod runs. It keeps the latest
// of each, since how often a failed one is repeated depends on timing.
type requests struct {
	mu sync.Mutex
	// byPod holds requests by the pod's name, and then by their path in the facts.
	byPod map[string]map[string]proto.Message
	// containers are those that were created, by ID.
	containers map[string]*cri.CreateContainerRequest
}

func recordRequests(proxy *lab.Proxy) *requests {
	r := &requests{byPod: map[string]map[string]proto.Message{}, containers: map[string]*cri.CreateContainerRequest{}}
	observe(r, proxy, func(request *cri.RunPodSandboxRequest, _ *cri.RunPodSandboxResponse) {
		// The kubelet merges these in a map.
		slices.Sort(request.Config.GetDnsConfig().GetOptions())
		// The kernel sorts these.
		slices.Sort(request.Config.GetLinux().GetSecurityContext().GetSupplementalGroups())
		r.keep(request.Config.Metadata.Name, "cri.sandbox", request)
	})
	observe(r, proxy, func(request *cri.CreateContainerRequest, response *cri.CreateContainerResponse) {
		r.containers[response.ContainerId] = request
		if response.ContainerId != "" {
			createLog(request)
		}
		// How many further runs a failing container has had depends on timing.
		if run := request.Config.Metadata; run.Attempt < 2 {
			r.keep(request.SandboxConfig.Metadata.Name, fmt.Sprintf("cri.container[%s/%d]", run.Name, run.Attempt), request.Config)
		}
	})
	observe(r, proxy, func(request *cri.PullImageRequest, _ *cri.PullImageResponse) {
		// The sandbox is the one that was recorded already.
		pull := &cri.PullImageRequest{Image: request.Image, Auth: request.Auth}
		r.keep(request.SandboxConfig.GetMetadata().GetName(), "cri.pull["+request.Image.GetImage()+"]", pull)
	})
	observe(r, proxy, func(request *cri.UpdateContainerResourcesRequest, _ *cri.UpdateContainerResourcesResponse) {
		// At some time the kubelet tells each container its CPUs once more. What a container sees has those.
		if !proto.Equal(request.Linux, &cri.LinuxContainerResources{CpusetCpus: request.Linux.GetCpusetCpus()}) {
			r.keepOfContainer(request.ContainerId, "cri.update", request)
		}
	})
	observe(r, proxy, func(request *cri.ExecSyncRequest, _ *cri.ExecSyncResponse) {
		r.keepOfContainer(request.ContainerId, "cri.exec["+strings.Join(request.Cmd, " ")+"]", &cri.ExecSyncRequest{Cmd: request.Cmd})
	})
	return r
}

// createLog makes a container's log before the runtime does. The lab's nodes share /var/log/containers,
// where each kubelet removes any link to a missing file, and keelet makes its link before the start.
func createLog(request *cri.CreateContainerRequest) {
	path := filepath.Join(request.SandboxConfig.LogDirectory, request.Config.LogPath)
	// If this fails, so does the runtime's own attempt, and the comparison shows that.
	if log, err := os.OpenFile(path, os.O_CREATE, 0o640); err == nil {
		log.Close()
	}
}

// observe calls record with the lock held, once the runtime has answered. After a failure the response is empty.
func observe[Request, Response any](r *requests, proxy *lab.Proxy, record func(*Request, *Response)) {
	lab.Intercept(proxy, func(ctx context.Context, request *Request, forward func(context.Context) (*Response, error)) (*Response, error) {
		response, err := forward(ctx)
		r.mu.Lock()
		defer r.mu.Unlock()
		record(request, response)
		return response, err
	})
}

func (r *requests) keep(pod, path string, request proto.Message) {
	if r.byPod[pod] == nil {
		r.byPod[pod] = map[string]proto.Message{}
	}
	r.byPod[pod][path] = request
}

func (r *requests) keepOfContainer(id, path string, request proto.Message) {
	if created := r.containers[id]; created != nil {
		r.keep(created.SandboxConfig.Metadata.Name, path+"["+created.Config.Metadata.Name+"]", request)
	}
}

// addFacts adds the requests of a pod.
func (r *requests) addFacts(f facts, pod string) error {
	r.mu.Lock()
	recorded := maps.Clone(r.byPod[pod])
	r.mu.Unlock()
	for path, request := range recorded {
		if config, ok := request.(*cri.ContainerConfig); ok {
			request = addContainerLists(f, path, config)
		}
		text, err := protojson.Marshal(request)
		if err := errors.Join(err, f.addJSON(path, text)); err != nil {
			return err
		}
	}
	for path := range f {
		// Any free range of the host's IDs will do for a user namespace.
		if strings.HasSuffix(path, ".hostId") {
			f[path] = "$ID"
		}
	}
	return nil
}

// addContainerLists adds the lists that the kubelet builds in no fixed order, and returns the rest.
func addContainerLists(f facts, path string, config *cri.ContainerConfig) *cri.ContainerConfig {
	for _, variable := range config.Envs {
		f[fmt.Sprintf("%s.envs[%s]", path, variable.Key)] = string(variable.Value)
	}
	rest := proto.CloneOf(config)
	rest.Envs = nil
	for _, mount := range rest.Mounts {
		// The runtime cleans it in any case.
		mount.ContainerPath = filepath.Clean(mount.ContainerPath)
		if mount.Image == nil {
			// In a pod that has an image volume the kubelet sets this on other mounts too, where it means nothing.
			mount.ImageSubPath = ""
		}
	}
	if security := rest.GetLinux().GetSecurityContext(); security != nil {
		f[path+".maskedPaths"] = strings.Join(slices.Sorted(slices.Values(security.MaskedPaths)), " ")
		security.MaskedPaths = nil
		slices.Sort(security.SupplementalGroups)
	}
	return rest
}
