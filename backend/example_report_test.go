package backend_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/backend/hollow"
	"github.com/keelet/keelet/standalone"
)

// pool is a backend whose number of GPUs changes.
type pool struct {
	backend.Wrapper
	resized chan int64
}

func (p pool) ReportNode(ctx context.Context, report func(backend.NodeReport) error) error {
	for gpus := int64(1); ; {
		err := report(backend.NodeReport{
			ProviderID:  "pool://west-1",
			Labels:      map[string]string{v1.LabelTopologyZone: "west"},
			Annotations: map[string]string{"example.com/price": fmt.Sprint(3*gpus, "/h")},
			Capacity:    v1.ResourceList{"example.com/gpu": *resource.NewQuantity(gpus, resource.DecimalSI)},
			Addresses:   []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "192.0.2.7"}},
			Conditions:  []v1.NodeCondition{{Type: "QuotaExhausted", Status: v1.ConditionFalse}},
		})
		if err != nil {
			return err
		}
		select {
		case gpus = <-p.resized:
		case <-ctx.Done():
			return nil
		}
	}
}

// A backend describes its Node, and later gives it more GPUs. A cluster's Node changes as this one does.
func ExampleNodeReporter() {
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: app}, spec: {containers: [{name: main, image: app}]}}"
	b := pool{backend.Wrapper{Backend: hollow.New(hollow.Options{})}, make(chan int64)}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var shown int64
	_, err := standalone.Run(ctx, standalone.Config{Backend: b, Input: strings.NewReader(pod), Changed: func(state standalone.State) {
		if !state.Ready {
			return
		}
		node := state.Node
		if gpus := node.Status.Allocatable["example.com/gpu"]; gpus.Value() != shown {
			shown = gpus.Value()
			fmt.Println(node.Spec.ProviderID, node.Labels[v1.LabelTopologyZone], state.Pods[0].Status.HostIP, "GPUs:", shown, "at", node.Annotations["example.com/price"])
			if shown == 1 {
				b.resized <- 4
			} else {
				stop()
			}
		}
	}})
	if err != nil {
		log.Print(err)
	}
	// Output:
	// pool://west-1 west 192.0.2.7 GPUs: 1 at 3/h
	// pool://west-1 west 192.0.2.7 GPUs: 4 at 12/h
}
