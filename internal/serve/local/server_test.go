package local_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/agent/source"
	"github.com/keelet/keelet/internal/backends/hollow"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/serve/local"
)

// waitTimeout bounds each wait. Only a failing test reaches it.
const waitTimeout = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receive[T any](t *testing.T, what string, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(waitTimeout):
		t.Fatalf("gave up waiting for %s", what)
	}
	return value
}

var target = local.Target{Pod: "uid", Container: "app"}

type onePod struct{}

func (onePod) Kind() podspec.Source { return podspec.SourceRun }

func (onePod) Run(ctx context.Context, sink source.Sink) error {
	sink.Replace([]*v1.Pod{{
		ObjectMeta: metav1.ObjectMeta{UID: target.Pod, Namespace: "ns", Name: "web"},
		Spec: v1.PodSpec{
			RestartPolicy: v1.RestartPolicyAlways, DNSPolicy: v1.DNSDefault, TerminationGracePeriodSeconds: new(int64(30)),
			Containers: []v1.Container{{Name: target.Container, Image: "app:1", ImagePullPolicy: v1.PullIfNotPresent}},
		},
	}})
	<-ctx.Done()
	return nil
}

// command is what an exec runs.
type command func(context.Context, backend.Streams) (int32, error)

type scripted struct {
	*hollow.Backend
	command command
}

func (b scripted) Exec(ctx context.Context, _ backend.ContainerKey, _ []string, streams backend.Streams) (int32, error) {
	return b.command(ctx, streams)
}

// serve runs an agent until the target runs in it, and stops it with the test.
func serve(t *testing.T, run command) (client local.Client, stop func()) {
	a, err := agent.New(agent.Config{
		Backends: map[string]backend.Backend{"": scripted{hollow.New(hollow.Options{}), run}},
		Sources:  []source.Source{onePod{}}, Env: podenv.New(podenv.Config{}), Store: record.NewMemory(),
	})
	must(t, err)
	a.SetNode(&v1.Node{Status: v1.NodeStatus{Allocatable: v1.ResourceList{v1.ResourcePods: resource.MustParse("1")}}})
	dir := t.TempDir()
	root, err := local.Lock(dir)
	must(t, err)
	server, err := root.Listen(a, nil)
	must(t, err)

	ctx, cancel := context.WithCancel(t.Context())
	changes, ended := a.Changes(ctx), make(chan error, 2)
	go func() { ended <- a.Run(ctx) }()
	go func() { ended <- server.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		must(t, errors.Join(receive(t, "the end", ended), receive(t, "the end", ended), root.Close()))
	})
	t.Cleanup(stop)
	for {
		if pod, ok := a.Find("ns", "web"); ok && pod.Pod.Status.Phase == v1.PodRunning {
			return local.Client{RootDirs: []string{dir}}, stop
		}
		receive(t, "the pod to run", changes)
	}
}

// endless is input that never runs out.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

// deaf is a command that never ends by itself. It takes one byte of its input, if
// it has any, which leaves the server stuck with the rest.
type deaf struct{ began, ended chan struct{} }

func newDeaf() deaf { return deaf{make(chan struct{}), make(chan struct{})} }

func (d deaf) run(ctx context.Context, streams backend.Streams) (int32, error) {
	defer close(d.ended)
	if streams.Stdin != nil {
		if _, err := streams.Stdin.Read(make([]byte, 1)); err != nil {
			return 0, err
		}
	}
	close(d.began)
	<-ctx.Done()
	return 0, ctx.Err()
}

func (d deaf) start(ctx context.Context, t *testing.T, client local.Client, stdin io.Reader) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := client.Exec(ctx, target, []string{"deaf"}, backend.Streams{Stdin: stdin, Stdout: io.Discard, Stderr: io.Discard})
		result <- err
	}()
	receive(t, "the command to begin", d.began)
	return result
}

func TestACommandEndsWhenItsClientLeaves(t *testing.T) {
	t.Parallel()
	for name, stdin := range map[string]io.Reader{"without input": nil, "with input that is not read": endless{}} {
		t.Run(name, func(t *testing.T) {
			d := newDeaf()
			client, _ := serve(t, d.run)
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			result := d.start(ctx, t, client, stdin)
			leave()
			if err := receive(t, "the client", result); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
			receive(t, "the command to end", d.ended)
		})
	}
}

func TestUnreadInputDoesNotHoldUpTheAgentsEnd(t *testing.T) {
	t.Parallel()
	d := newDeaf()
	client, stop := serve(t, d.run)
	result := d.start(t.Context(), t, client, endless{})
	stop()
	if err := receive(t, "the client", result); err == nil {
		t.Error("a command that was cut off succeeded")
	}
}

func TestTheEndOfInputAndAQuietSpellAreNoHangUp(t *testing.T) {
	t.Parallel()
	client, _ := serve(t, func(ctx context.Context, streams backend.Streams) (int32, error) {
		input, err := io.ReadAll(streams.Stdin)
		time.Sleep(1500 * time.Millisecond) // The server checks on the client each second.
		fmt.Fprintf(streams.Stdout, "%s", input)
		fmt.Fprint(streams.Stderr, "done")
		return 7, errors.Join(err, ctx.Err())
	})
	var stdout, stderr strings.Builder
	code, err := client.Exec(t.Context(), target, []string{"slow"}, backend.Streams{Stdin: strings.NewReader("text"), Stdout: &stdout, Stderr: &stderr})
	if code != 7 || err != nil || stdout.String() != "text" || stderr.String() != "done" {
		t.Errorf("got %d, %v, with %q and %q", code, err, &stdout, &stderr)
	}
}
