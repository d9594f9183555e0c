package keelet_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/netip"
	"os"
	"os/signal"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelet/keelet"
	"github.com/keelet/keelet/backend/hollow"
)

// A whole program: one node in the cluster of $KUBECONFIG, whose pods exist only
// in memory. The taint keeps away the pods that do not ask for it.
func Example() {
	api, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	node := keelet.New(keelet.Config{
		Name: "example", API: api, Backend: hollow.New(hollow.Options{}),
		Taints: []v1.Taint{{Key: "example.com/virtual", Effect: v1.TaintEffectNoSchedule}},
	})
	if err := node.Run(ctx); err != nil {
		log.Print(err)
	}
}

// A node that runs in a pod, serves kubectl logs and exec, and uses its program's
// logger and metrics.
func ExampleServer() {
	api, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	node := keelet.New(keelet.Config{
		Name: "example", API: api, Backend: hollow.New(hollow.Options{}),
		IPs:      []netip.Addr{netip.MustParseAddr(os.Getenv("POD_IP"))},
		Server:   &keelet.Server{Address: ":10250", ClientCAFile: api.CAFile},
		StateDir: "/var/lib/example",
		Log:      slog.Default(), Metrics: prometheus.DefaultRegisterer,
	})
	if err := node.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// Run names all that is wrong with a Config before it touches the cluster.
func ExampleNode_Run() {
	node := keelet.New(keelet.Config{Name: "example", Server: &keelet.Server{Address: "10250"}})
	fmt.Println(node.Run(context.Background()))
	// Output:
	// node "example": no API server is given
	// Server.Address: "10250": want host:port, as in ":10250"
	// no Backend is given
}
