package backendtest

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/keelet/keelet/backend"
)

func (b broken) ReportNode(ctx context.Context, report func(backend.NodeReport) error) error {
	node := backend.NodeReport{ProviderID: "simulated://one", Labels: map[string]string{"rack": "a"}}
	switch b.fault {
	case "never reports the Node":
		<-ctx.Done()
		return nil
	case "reports an invalid label":
		node.Labels["rack"] = "a b"
	case "changes its provider ID":
		node.ProviderID += rand.Text()
	case "reports on when cancelled":
		defer time.Sleep(time.Hour)
	}
	_ = report(node)
	<-ctx.Done()
	return nil
}

func (b broken) Events() <-chan backend.Event {
	if b.fault == "makes a channel at each call" {
		return make(chan backend.Event)
	}
	return b.events.Events()
}

// announce raises the event of a container that has been created.
func (b broken) announce(ctx context.Context, key backend.ContainerKey) error {
	event := backend.Event{Pod: key.Pod, Container: key.Name, Reason: "Provisioned"}
	switch b.fault {
	case "raises a sentence as a reason":
		event.Reason = "It is ready."
	case "names a container that the pod lacks":
		event.Container = "other"
	case "waits for its events to be read":
		<-ctx.Done()
		return ctx.Err()
	}
	b.events.Raise(event)
	return nil
}
