// Command compare runs one provider under either library, for the end-to-end
// tests. It prints a line for each call that changes a pod.
package main

import (
	"context"
	"flag"
	"log"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/virtual-kubelet/virtual-kubelet/node/nodeutil"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelet/keelet"
	"github.com/keelet/keelet/provider"
)

func main() {
	var server keelet.Server
	library := flag.String("library", "keelet", "keelet or virtual-kubelet")
	name := flag.String("name", "", "the node's name")
	kubeconfig := flag.String("kubeconfig", "", "the cluster")
	polled := flag.Bool("polled", false, "leave out PodNotifier")
	flag.StringVar(&server.Address, "address", "", "the node's ip:port, at which keelet serves")
	flag.StringVar(&server.ClientCAFile, "client-ca", "", "the authority of keelet's clients")
	flag.Parse()
	ip, _, _ := net.SplitHostPort(server.Address) // keelet names a wrong one.
	if err := run(*library, *name, *kubeconfig, &server, constructor(ip, *polled)); err != nil {
		log.Fatal(err)
	}
}

func run(library, name, kubeconfig string, server *keelet.Server, newProvider nodeutil.NewProviderFunc) error {
	api, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if library == "keelet" {
		logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
		return provider.New(provider.Config{Name: name, API: api, NewProvider: newProvider, Server: server, Log: logger}).Run(ctx)
	}
	// keelet has no rate limit of its own either.
	api.QPS = -1
	client, err := kubernetes.NewForConfig(api)
	if err != nil {
		return err
	}
	node, err := nodeutil.NewNode(name, newProvider, nodeutil.WithClient(client))
	if err != nil {
		return err
	}
	return node.Run(ctx)
}
