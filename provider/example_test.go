package provider_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/virtual-kubelet/virtual-kubelet/node"
	"github.com/virtual-kubelet/virtual-kubelet/node/nodeutil"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/keelet/keelet"
	"github.com/keelet/keelet/provider"
)

// newCloud stands for the constructor that a provider has already.
func newCloud(nodeutil.ProviderConfig) (nodeutil.Provider, node.NodeProvider, error) {
	return nil, nil, errors.New("no cloud account")
}

// The main of a provider that runs in a pod.
func Example() {
	api, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	err = provider.New(provider.Config{
		Name: "cloud", API: api,
		Server: &keelet.Server{Address: ":10250", ClientCAFile: api.CAFile},
		NewProvider: func(config nodeutil.ProviderConfig) (nodeutil.Provider, node.NodeProvider, error) {
			config.Node.Spec.Taints = []v1.Taint{{Key: "virtual-kubelet.io/provider", Value: "cloud", Effect: v1.TaintEffectNoSchedule}}
			return newCloud(config)
		},
	}).Run(context.Background())
	if err != nil {
		log.Fatal(err)
	}
}

// A provider that cannot be made ends Run before it touches the cluster.
func ExampleNode_Run() {
	config := provider.Config{Name: "cloud", API: &rest.Config{Host: "https://cluster.invalid"}, NewProvider: newCloud}
	fmt.Println(provider.New(config).Run(context.Background()))
	// Output: node "cloud": making the provider: no cloud account
}
