package backend_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/backend/hollow"
	"github.com/keelet/keelet/standalone"
)

// booting raises an event for each container that it creates.
type booting struct {
	backend.Wrapper
	backend.EventQueue
}

func (b *booting) CreateContainer(ctx context.Context, spec backend.ContainerSpec) (backend.Container, error) {
	b.Raise(backend.Event{
		Pod: spec.Key.Pod, Container: spec.Key.Name,
		Reason: "Booting", Message: "a machine with the arguments " + strings.Join(spec.Container.Args, " "),
	})
	return b.Backend.CreateContainer(ctx, spec)
}

// In a cluster, kubectl describe shows a backend's events. With none, they are in the output.
func ExampleEventQueue() {
	const manifests = `
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {PASSWORD: hunter2}
---
apiVersion: v1
kind: Pod
metadata: {name: app, annotations: {hollow.keelet.io/run-for: 0s}}
spec:
  restartPolicy: Never
  containers: [{name: main, image: app, args: [--password, "$(PASSWORD)"], envFrom: [{secretRef: {name: login}}]}]
`
	var output strings.Builder
	b := &booting{Wrapper: backend.Wrapper{Backend: hollow.New(hollow.Options{})}}
	if _, err := standalone.Run(context.Background(), standalone.Config{Backend: b, Input: strings.NewReader(manifests), Output: &output}); err != nil {
		log.Fatal(err)
	}
	for line := range strings.Lines(output.String()) {
		if strings.Contains(line, "Booting") {
			fmt.Print(line)
		}
	}
	// Output:
	// app/main * Booting: a machine with the arguments --password [secret]
}
