// Command reportingnode is a library node for the lab, with the arguments KUBECONFIG NAME FILE.
// Its backend reports the JSON in FILE whenever that changes, and raises events that quote the
// arguments of each container that it creates.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"log"
	"log/slog"
	"os"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelet/keelet"
	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/backend/hollow"
	"github.com/keelet/keelet/internal/base/wait"
)

type reporting struct {
	backend.Wrapper
	backend.EventQueue
	file string
}

func (b *reporting) ReportNode(ctx context.Context, report func(backend.NodeReport) error) error {
	for last := []byte(nil); wait.For(ctx, 20*time.Millisecond); {
		var node backend.NodeReport
		if text, _ := os.ReadFile(b.file); !bytes.Equal(text, last) && json.Unmarshal(text, &node) == nil {
			last = text
			if err := report(node); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *reporting) CreateContainer(ctx context.Context, spec backend.ContainerSpec) (backend.Container, error) {
	message := "with " + strings.Join(spec.Container.Args, " ")
	b.Raise(backend.Event{Pod: spec.Key.Pod, Container: spec.Key.Name, Reason: "OfContainer", Message: message})
	b.Raise(backend.Event{Pod: spec.Key.Pod, Warning: true, Reason: "OfPod", Message: message})
	b.Raise(backend.Event{Reason: "OfNode", Message: message})
	return b.Backend.CreateContainer(ctx, spec)
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("want the arguments KUBECONFIG NAME FILE")
	}
	api, err := clientcmd.BuildConfigFromFlags("", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(keelet.New(keelet.Config{
		Name: os.Args[2], API: api, Log: slog.Default(),
		Backend: &reporting{Wrapper: backend.Wrapper{Backend: hollow.New(hollow.Options{})}, file: os.Args[3]},
		Taints:  []v1.Taint{{Key: "example.com/reporting", Effect: v1.TaintEffectNoSchedule}},
	}).Run(context.Background()))
}
