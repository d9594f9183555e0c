// Command backend is a Kubernetes node whose containers are Go functions. It is
// the example that docs/library/backends.md walks through.
package main

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelet/keelet"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the cluster to join; in a pod, its own")
	name := flag.String("name", "functions", "the node's name")
	flag.Parse()
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	if err := run(*kubeconfig, *name, log); err != nil {
		log.Error(err.Error())
		os.Exit(1)
	}
}

func run(kubeconfig, name string, log *slog.Logger) error {
	api, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return keelet.New(keelet.Config{
		Name: name, API: api, Log: log,
		Backend: NewBackend(map[string]Function{"serve": serve, "wait-for": waitFor}),
		Taints:  []v1.Taint{{Key: "example.com/functions", Effect: v1.TaintEffectNoSchedule}},
	}).Run(ctx)
}
