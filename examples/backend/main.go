// Command backend is a Kubernetes node whose containers are Go functions. Given manifests,
// it runs those with no cluster. It is the example that docs/library/backends.md walks through.
package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelet/keelet"
	"github.com/keelet/keelet/standalone"
)

var functions = map[string]Function{"serve": serve, "wait-for": waitFor}

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the cluster to join, unless manifests are named; in a pod, its own")
	name := flag.String("name", "functions", "the node's name")
	flag.Parse()
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second interrupt ends the program.

	var err error
	if flag.NArg() > 0 {
		err = runManifests(ctx, flag.Args())
	} else {
		err = runNode(ctx, *kubeconfig, *name, log)
	}
	if err != nil {
		log.Error(err.Error())
		os.Exit(1)
	}
}

func runManifests(ctx context.Context, paths []string) error {
	result, err := standalone.Run(ctx, standalone.Config{Backend: NewBackend(functions), Paths: paths, Output: os.Stdout})
	if err == nil && !result.Succeeded {
		err = errors.New("not every pod succeeded")
	}
	return err
}

func runNode(ctx context.Context, kubeconfig, name string, log *slog.Logger) error {
	api, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	return keelet.New(keelet.Config{
		Name: name, API: api, Backend: NewBackend(functions), Log: log,
		Taints: []v1.Taint{{Key: "example.com/functions", Effect: v1.TaintEffectNoSchedule}},
	}).Run(ctx)
}
