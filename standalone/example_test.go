package standalone_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/keelet/keelet/backend/hollow"
	"github.com/keelet/keelet/standalone"
)

// A run ends when its pods have finished. Here the backend is one whose pods do as their annotations say.
func ExampleRun() {
	const job = `
apiVersion: batch/v1
kind: Job
metadata: {name: greet}
spec:
  template:
    metadata:
      annotations: {hollow.keelet.io/stdout: "hello\n", hollow.keelet.io/run-for: 0s}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: greeter}]
`
	var output strings.Builder // Or os.Stdout.
	result, err := standalone.Run(context.Background(), standalone.Config{
		Backend: hollow.New(hollow.Options{}), Input: strings.NewReader(job), Output: &output,
	})
	if err != nil {
		log.Fatal(err)
	}
	for line := range strings.Lines(output.String()) {
		if strings.Contains(line, " | ") { // keelet's own lines have an asterisk there.
			fmt.Print(line)
		}
	}
	fmt.Println(result.Succeeded, result.Pods[0].Status.Phase)
	// Output:
	// greet/main | hello
	// true Succeeded
}

// A test starts servers, waits until they are ready, and ends the context to stop them.
func ExampleState() {
	const deployment = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: main, image: server, readinessProbe: {httpGet: {port: 80}}}]
`
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	result, err := standalone.Run(ctx, standalone.Config{
		Backend: hollow.New(hollow.Options{}), Input: strings.NewReader(deployment),
		Changed: func(state standalone.State) {
			if state.Ready && ctx.Err() == nil {
				fmt.Println("ready:", len(state.Pods), "pods")
				stop()
			}
		},
	})
	fmt.Println("stopped cleanly:", result.Succeeded, err)
	// Output:
	// ready: 2 pods
	// stopped cleanly: true <nil>
}
