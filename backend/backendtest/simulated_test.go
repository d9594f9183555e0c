package backendtest

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
)

// These annotations give a Program's fields that hollow has no script for.
const echoesKey, echoPortKey = "echoes", "echo-port"

// simulated adds to hollow the optional interfaces that it lacks, so that each
// case has a backend that passes it.
type simulated struct {
	*hollow.Backend
	cidrs      []string
	archiveDir string
	claimsSeen atomic.Int32
	events     backend.EventQueue

	mu sync.Mutex
	// specs holds each pod as it was created or last resized, and images each name by ID.
	specs  map[types.UID]*v1.Pod
	images map[string]string
}

func newSimulated(b *hollow.Backend, archiveDir string) *simulated {
	return &simulated{Backend: b, archiveDir: archiveDir, specs: map[types.UID]*v1.Pod{}, images: map[string]string{}}
}

func (s *simulated) setSpec(pod *v1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.specs[pod.UID] = pod
}

func (s *simulated) spec(ref backend.PodRef) *v1.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.specs[ref.UID]
}

func (s *simulated) CreateContainer(ctx context.Context, spec backend.ContainerSpec) (backend.Container, error) {
	s.setSpec(spec.Sandbox.Pod)
	return s.Backend.CreateContainer(ctx, spec)
}

func (s *simulated) running(ctx context.Context, key backend.ContainerKey) (*v1.Pod, error) {
	_, err := s.Exec(ctx, key, []string{"true"}, backend.Streams{})
	return s.spec(key.Pod), err
}

func (s *simulated) ready(ctx context.Context, key backend.SandboxKey) error {
	pod, err := s.Inspect(ctx, key.Pod)
	if err == nil && !slices.ContainsFunc(pod.Sandboxes, func(s backend.Sandbox) bool { return s.Ready && s.Attempt == key.Attempt }) {
		return backend.ErrAbsent
	}
	return err
}

// echo copies until the input ends, which may be after its session.
func echo(to io.Writer, from io.Reader) { go func() { _, _ = io.Copy(to, from) }() }

func (s *simulated) Attach(ctx context.Context, key backend.ContainerKey, streams backend.Streams) error {
	pod, err := s.running(ctx, key)
	if err != nil {
		return err
	}
	if pod.Annotations[echoesKey] == "true" && pod.Spec.Containers[0].Stdin && streams.Stdin != nil {
		echo(streams.Stdout, streams.Stdin)
	}
	return s.Logs(ctx, key, backend.LogOptions{Follow: true}, io.Discard, io.Discard)
}

func (s *simulated) PortForward(ctx context.Context, key backend.SandboxKey, port int32, conn io.ReadWriteCloser) error {
	if err := s.ready(ctx, key); err != nil {
		return err
	}
	if s.spec(key.Pod).Annotations[echoPortKey] != fmt.Sprint(port) {
		return backend.Errorf(backend.ErrRetry, "connection refused")
	}
	echo(conn, conn)
	<-ctx.Done()
	return ctx.Err()
}

func (s *simulated) DialPod(_ context.Context, _, address string) (net.Conn, error) {
	if !strings.HasSuffix(address, fmt.Sprint(":", echoPort)) {
		return nil, backend.Errorf(backend.ErrRetry, "connection refused")
	}
	ours, theirs := net.Pipe()
	echo(theirs, theirs)
	return ours, nil
}

func streamURL(err error) (*url.URL, error) {
	return &url.URL{Scheme: "http", Host: "runtime.invalid"}, err
}

func (s *simulated) ExecURL(ctx context.Context, key backend.ContainerKey, _ []string, opts backend.StreamOptions) (*url.URL, error) {
	return s.AttachURL(ctx, key, opts)
}

func (s *simulated) AttachURL(ctx context.Context, key backend.ContainerKey, _ backend.StreamOptions) (*url.URL, error) {
	_, err := s.running(ctx, key)
	return streamURL(err)
}

func (s *simulated) PortForwardURL(ctx context.Context, key backend.SandboxKey, _ []int32) (*url.URL, error) {
	return streamURL(s.ready(ctx, key))
}

func (s *simulated) Resize(_ context.Context, pod *v1.Pod, _ []backend.ContainerKey) error {
	s.setSpec(pod)
	return nil
}

func (s *simulated) SetCPUs(ctx context.Context, key backend.ContainerKey, _ string) error {
	_, err := s.running(ctx, key)
	return err
}

func (s *simulated) Stats(ctx context.Context, _ backend.StatsOptions) (stats backend.Stats, _ error) {
	pods, err := s.List(ctx)
	for _, pod := range pods {
		for _, c := range pod.Containers {
			if c.State == backend.Running {
				limit := s.spec(pod.Ref).Spec.Containers[0].Resources.Limits.Memory().Value()
				usage := backend.Usage{Time: time.Now(), CPU: &backend.CPUStats{}, Memory: &backend.MemoryStats{WorkingSet: 1, Limit: uint64(limit)}}
				stats.Pods = append(stats.Pods, backend.PodStats{Ref: pod.Ref, Containers: []backend.ContainerStats{{Name: c.Name, ID: c.ID, Usage: usage}}})
			}
		}
	}
	return stats, err
}

func (s *simulated) PullImage(ctx context.Context, spec backend.ImageSpec) (backend.Image, error) {
	image, err := s.Backend.PullImage(ctx, spec)
	s.images[image.ID] = spec.Name
	return image, err
}

func (s *simulated) FindImage(ctx context.Context, spec backend.ImageSpec) (backend.Image, error) {
	image, err := s.Backend.FindImage(ctx, spec)
	if err == nil && s.images[image.ID] == "" {
		return backend.Image{}, backend.ErrAbsent
	}
	return image, err
}

func (s *simulated) ListImages(ctx context.Context) (images []backend.StoredImage, _ error) {
	pods, err := s.List(ctx)
	for id, name := range s.images {
		uses := func(pod backend.Pod) bool {
			return len(pod.Containers) > 0 && s.spec(pod.Ref).Spec.Containers[0].Image == name
		}
		images = append(images, backend.StoredImage{ID: id, Size: 1, InUse: slices.ContainsFunc(pods, uses)})
	}
	return images, err
}

func (s *simulated) RemoveImage(_ context.Context, id string) error {
	delete(s.images, id)
	return nil
}

func (s *simulated) DescribeNode(context.Context) (backend.NodeFacts, error) {
	facts := backend.NodeFacts{Handlers: []v1.NodeRuntimeHandler{{Name: "simulated"}}}
	for id, name := range s.images {
		name = "registry.invalid:5000/library/" + name
		facts.Images = append(facts.Images, v1.ContainerImage{Names: []string{name + "@" + id, name + ":latest"}})
	}
	return facts, nil
}

// SetPodCIDRs drops the pods if the ranges are new.
func (s *simulated) SetPodCIDRs(_ context.Context, cidrs []string) error {
	if !slices.Equal(s.cidrs, cidrs) {
		s.cidrs, s.Backend = cidrs, hollow.New(hollow.Options{Addresses: hollow.NewAddressPool(netip.MustParsePrefix(cidrs[0]))})
	}
	return nil
}

func (s *simulated) Checkpoint(ctx context.Context, key backend.ContainerKey, _ time.Duration) (string, error) {
	if _, err := s.running(ctx, key); err != nil {
		return "", err
	}
	path := filepath.Join(s.archiveDir, string(key.Pod.UID))
	return path, os.WriteFile(path, []byte("state"), 0o600)
}

func (*simulated) MountsClaim(_ *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) bool {
	return volume.Spec.CSI != nil
}
