// Command csidriver runs the lab's CSI driver on a machine of its own, such as the guest. When it is
// told to stop, it fails if a call has come out of order.
package main

import (
	"context"
	"flag"
	"log"
	"os/signal"
	"syscall"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelet/keelet/test/csidriver"
	"github.com/keelet/keelet/test/lab"
)

func main() {
	node := &lab.Node{}
	flag.StringVar(&node.Name, "node", "", "the Node's name")
	flag.StringVar(&node.Dir, "dir", "", "the directory whose subdirectory csi has a file for each volume")
	flag.StringVar(&node.RootDir, "root-dir", "/var/lib/kubelet", "the agent's root directory")
	kubeconfig := flag.String("kubeconfig", "", "an administrator's kubeconfig")
	flag.Parse()
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	driver, err := csidriver.Start(ctx, kubernetes.NewForConfigOrDie(config), node, csidriver.Options{})
	if err != nil {
		log.Fatal(err)
	}
	<-ctx.Done()
	stop()
	driver.Stop()
	if faults := driver.Faults(); len(faults) > 0 {
		log.Fatalf("calls out of order: %q", faults)
	}
}
