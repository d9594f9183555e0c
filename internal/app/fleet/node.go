package fleet

import (
	"context"
	"sync"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/app/apinode"
	"github.com/keelet/keelet/internal/app/assembly"
	"github.com/keelet/keelet/internal/kube"
)

// common is what the nodes of a light fleet share. It is zero in any other.
type common struct {
	client  *kube.Client
	objects *kube.Objects
}

// share begins the watches that serve all the nodes. They end with the context.
func (c *Config) share(ctx context.Context, watches *sync.WaitGroup, client *kube.Client) common {
	names := make([]string, c.Nodes)
	for i := range names {
		names[i] = c.name(i)
	}
	client.ShareWatches(ctx, watches, names)
	objects := kube.NewObjects(client, "")
	watches.Go(func() {
		<-ctx.Done()
		objects.Close()
	})
	return common{client, objects}
}

// runNode runs one node until the context ends.
func runNode(ctx context.Context, self *apinode.Virtual, runtime backend.Backend, shared common) (err error) {
	client := shared.client
	if client == nil {
		if client, err = self.Connect(); err != nil {
			return err
		}
		defer client.Disconnect()
	}
	node, err := newNode(self, runtime, client, shared.objects)
	if err != nil {
		return err
	}
	defer node.Close()
	return node.Run(ctx)
}

func newNode(self *apinode.Virtual, runtime backend.Backend, client *kube.Client, shared *kube.Objects) (*apinode.Node, error) {
	return apinode.New(apinode.Config{
		Node: self.NodeConfig(client), SharedObjects: shared, NoEvents: shared != nil,
		Agent: &apinode.AgentConfig{Config: assembly.Config{
			Agent: agent.Config{
				Backends: map[string]backend.Backend{"": runtime}, Store: record.NewMemory(), Log: self.Log,
				Options: agent.Options{PreferIPv6: agent.PrefersIPv6(self.IPs)},
			},
			// Pods on a node without a name server would each get a warning.
			Env: podenv.Config{Remote: true, ClusterDNS: []string{self.IPs[0].String()}, ClusterDomain: "cluster.local"},
		}},
	})
}
