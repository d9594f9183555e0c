package podenv_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/wait"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errDown = errors.New("connection refused")

// cluster is an API server in memory, and the sink of events.
type cluster struct {
	mu         sync.Mutex
	down       bool
	objects    map[podenv.Ref]map[string]string
	watchers   map[*func()]podenv.Ref
	services   []*v1.Service
	unlisted   bool
	claim      *v1.PersistentVolumeClaim
	volume     *v1.PersistentVolume
	bundles    []*certificatesv1.ClusterTrustBundle
	refuseNext int
	requests   []authenticationv1.TokenRequestSpec
	events     []string

	certificateRequests []*certificatesv1.PodCertificateRequest
}

// change runs an edit, tells every watcher, and lets the consequences settle.
func (c *cluster) change(edit func()) {
	c.mu.Lock()
	edit()
	watchers := maps.Clone(c.watchers)
	c.mu.Unlock()
	for changed := range watchers {
		(*changed)()
	}
	synctest.Wait()
}

// put stores an object of keys and values in turn, or deletes it if there are none.
func (c *cluster) put(kind podenv.Kind, name string, pairs ...string) {
	var data map[string]string
	if pairs != nil {
		data = map[string]string{}
	}
	for i := 0; i < len(pairs); i += 2 {
		data[pairs[i]] = pairs[i+1]
	}
	c.change(func() { c.objects[podenv.Ref{Kind: kind, Namespace: "ns", Name: name}] = data })
}

func (c *cluster) Watch(ref podenv.Ref, changed func()) func() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchers[&changed] = ref
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.watchers, &changed)
	}
}

func (c *cluster) get(ref podenv.Ref) (map[string]string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, watched := range c.watchers {
		switch {
		case watched != ref:
		case c.down:
			return nil, errDown
		case c.objects[ref] == nil:
			return nil, backend.ErrAbsent
		default:
			return c.objects[ref], nil
		}
	}
	return nil, fmt.Errorf("%v is read but not watched", ref)
}

func (c *cluster) ConfigMap(_ context.Context, namespace, name string) (*v1.ConfigMap, error) {
	data, err := c.get(podenv.Ref{Kind: podenv.ConfigMap, Namespace: namespace, Name: name})
	configMap := &v1.ConfigMap{Data: maps.Clone(data)}
	if binary, ok := data["binary"]; ok {
		configMap.BinaryData = map[string][]byte{"binary": []byte(binary)}
		delete(configMap.Data, "binary")
	}
	return configMap, err
}

func (c *cluster) Secret(_ context.Context, namespace, name string) (*v1.Secret, error) {
	data, err := c.get(podenv.Ref{Kind: podenv.Secret, Namespace: namespace, Name: name})
	secret := &v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: v1.SecretTypeDockerConfigJson, Data: map[string][]byte{}}
	for key, value := range data {
		secret.Data[key] = []byte(value)
	}
	return secret, err
}

func (c *cluster) Services(ctx context.Context, namespace string) (found []*v1.Service, err error) {
	if c.unlisted {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	for _, s := range c.services {
		if s.Namespace == namespace {
			found = append(found, s)
		}
	}
	return found, nil
}

func (c *cluster) Claim(_ context.Context, _, name string) (*v1.PersistentVolumeClaim, *v1.PersistentVolume, error) {
	if c.claim == nil || c.claim.Name != name {
		return nil, nil, backend.ErrAbsent
	}
	return c.claim, c.volume, nil
}

func (c *cluster) RuntimeHandler(_ context.Context, class string) (string, error) {
	if class != "gvisor" || c.down {
		return "", backend.ErrAbsent
	}
	return "runsc", nil
}

func (c *cluster) Token(_ context.Context, _, _ string, spec authenticationv1.TokenRequestSpec) (status authenticationv1.TokenRequestStatus, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refuseNext--; c.down || c.refuseNext >= 0 {
		return status, errDown
	}
	c.requests = append(c.requests, spec)
	status.Token = fmt.Sprint("token", len(c.requests))
	status.ExpirationTimestamp.Time = time.Now().Add(time.Duration(*spec.ExpirationSeconds) * time.Second)
	return status, nil
}

func (c *cluster) ServiceAccount(_ context.Context, _, name string) (*v1.ServiceAccount, error) {
	return &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name, UID: "a1"}}, nil
}

func (c *cluster) TrustBundles(context.Context) ([]*certificatesv1.ClusterTrustBundle, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bundles, nil
}

func (c *cluster) RequestCertificate(_ context.Context, request *certificatesv1.PodCertificateRequest) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.down {
		return "", errDown
	}
	request.Name = fmt.Sprint(request.GenerateName, len(c.certificateRequests))
	c.certificateRequests = append(c.certificateRequests, request)
	return request.Name, nil
}

func (c *cluster) CertificateRequest(_ context.Context, _, name string) (*certificatesv1.PodCertificateRequest, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, request := range c.certificateRequests {
		if request.Name == name {
			return request.DeepCopy(), nil
		}
	}
	return nil, backend.ErrAbsent
}

func (c *cluster) Pod(_ *v1.Pod, _, _, reason, _ string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events = append(c.events, reason)
}

// runtime is the part of a backend that podenv calls.
type runtime struct {
	backend.Backend
	// beforeSet and pull are set before the first call.
	beforeSet func(context.Context) error
	pull      func(context.Context, backend.ImageSpec) error

	mu      sync.Mutex
	volumes map[string]backend.VolumeSpec
	sets    int
	images  map[string]bool
	pulls   []string
	hosts   string
	envFile string
	// mountsClaims is set before the first call.
	mountsClaims bool
}

func (r *runtime) MountsClaim(*v1.PersistentVolumeClaim, *v1.PersistentVolume) bool {
	return r.mountsClaims
}

func (r *runtime) SetVolume(ctx context.Context, spec backend.VolumeSpec) error {
	if r.beforeSet != nil {
		if err := r.beforeSet(ctx); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.volumes[spec.Volume.Name] = spec
	r.sets++
	return nil
}

// files shows volume v as "path mode[ owner]=data" for each file.
func (r *runtime) files() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var lines []string
	for _, f := range r.volumes["v"].Files {
		line := fmt.Sprintf("%s %o", f.Path, f.Mode)
		if f.Owner != nil {
			line += fmt.Sprint(" ", *f.Owner)
		}
		lines = append(lines, line+"="+string(f.Data))
	}
	return strings.Join(lines, ", ")
}

func (r *runtime) FindImage(_ context.Context, spec backend.ImageSpec) (backend.Image, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.images[spec.Name] {
		return backend.Image{}, backend.ErrAbsent
	}
	return backend.Image{ID: "id-" + spec.Name}, nil
}

func (r *runtime) PullImage(ctx context.Context, spec backend.ImageSpec) (backend.Image, error) {
	user := "nobody"
	if spec.Credential != nil {
		user = spec.Credential.Username
	}
	r.mu.Lock()
	r.pulls = append(r.pulls, spec.Name+" as "+user)
	r.mu.Unlock()
	if r.pull != nil {
		if err := r.pull(ctx, spec); err != nil {
			return backend.Image{}, err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.images[spec.Name] = true
	return backend.Image{ID: "id-" + spec.Name}, nil
}

func (r *runtime) Inspect(context.Context, backend.PodRef) (backend.Pod, error) {
	return backend.Pod{Sandboxes: []backend.Sandbox{{}, {Attempt: 1, Ready: true, IPs: []string{"10.0.0.9"}}}}, nil
}

func (r *runtime) SetHosts(_ context.Context, _ backend.PodRef, hosts []byte) error {
	r.hosts = string(hosts)
	return nil
}

func (r *runtime) ReadVolumeFile(_ context.Context, _ backend.PodRef, _, _ string, limit int64) ([]byte, error) {
	if r.envFile == "" {
		return nil, backend.ErrAbsent
	}
	return []byte(r.envFile[:min(len(r.envFile), int(limit))]), nil
}

// world is a node under a fake clock.
type world struct {
	*testing.T
	api     *cluster
	runtime *runtime
	// config and origin may be changed until the first pod is opened.
	config  podenv.Config
	origin  podspec.Source
	env     *podenv.Env
	wakeUps atomic.Int32
}

func inWorld(t *testing.T, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		api := &cluster{objects: map[podenv.Ref]map[string]string{}, watchers: map[*func()]podenv.Ref{}}
		test(&world{
			T: t, api: api, origin: podspec.SourceAPI,
			runtime: &runtime{volumes: map[string]backend.VolumeSpec{}, images: map[string]bool{}},
			config:  podenv.Config{Objects: api, Identity: api, Events: api, ClusterDNS: []string{"10.96.0.10"}, ClusterDomain: "cluster.local"},
		})
	})
}

func decode[T any](w *world, text string) *T {
	w.Helper()
	value := new(T)
	if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "\t", "  ")), value); err != nil {
		w.Fatal(err)
	}
	return value
}

// pod makes pod ns/web from the inside of a spec in YAML's flow style.
func (w *world) pod(spec string) *v1.Pod {
	w.Helper()
	return decode[v1.Pod](w, "{metadata: {name: web, namespace: ns, uid: u1, labels: {b: '2', a: 'x\"y'}}, spec: {"+spec+"}}")
}

func (w *world) open(pod *v1.Pod) *podenv.Pod {
	if w.env == nil {
		w.env = podenv.New(w.config)
		w.env.SetNode(decode[v1.Node](w, "{metadata: {name: node1, uid: n1, labels: {zone: a}}, status: {allocatable: {cpu: 4, memory: 1Gi}}}"))
	}
	var p *podenv.Pod
	p = w.env.Open(pod, w.origin, w.runtime, podenv.Listener{
		Retry:       func() { w.wakeUps.Add(1) },
		VolumeStale: func(name string) { go w.repeat(func() error { return p.RefreshVolume(w.Context(), name) }) },
		HostsStale:  func() { go w.repeat(func() error { return p.RefreshHosts(w.Context()) }) },
	})
	w.Cleanup(p.Close)
	return p
}

// repeat stands in for the pod's lifecycle, which repeats a refresh for as long as time may cure its error.
func (w *world) repeat(refresh func() error) {
	_, _ = wait.Retry(w.Context(), backoff.Sequence{First: 250 * time.Millisecond, Max: time.Minute}, func() (bool, error) {
		err := refresh()
		return err == nil || errors.Is(err, backend.ErrPermanent) || errors.Is(err, backend.ErrUnsupported), err
	})
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) fails(err error, class backend.Class, text string) {
	w.Helper()
	if err == nil || backend.ClassOf(err) != class || !strings.Contains(err.Error(), text) {
		w.Fatalf("got error %v (%s), want %q (%s)", err, backend.ClassOf(err), text, class)
	}
}

func equal[T any](w *world, got, want T) {
	w.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		w.Errorf("-want +got:\n%s", diff)
	}
}
