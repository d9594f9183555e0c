// Command standin takes the place of the CSI images whose programs the lab cannot build. The
// name that it is called by picks the part.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
)

type options struct {
	name, endpoint, proxyEndpoint, driverAddress, healthAddress string
	attach, topology, expand                                    bool
	attachLimit                                                 int64
}

func parse(args []string) (o options, _ error) {
	flags := pflag.NewFlagSet("standin", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.StringVar(&o.name, "drivername", "", "")
	flags.StringVar(&o.endpoint, "endpoint", "", "")
	flags.StringVar(&o.proxyEndpoint, "proxy-endpoint", "", "")
	flags.StringVar(&o.driverAddress, "csi-address", "", "")
	flags.StringVar(&o.healthAddress, "http-endpoint", "", "")
	flags.BoolVar(&o.attach, "enable-attach", false, "")
	flags.BoolVar(&o.topology, "enable-topology", false, "")
	flags.BoolVar(&o.expand, "node-expand-required", false, "")
	flags.Int64Var(&o.attachLimit, "attach-limit", 0, "")
	// The manifests give some long flags with one dash.
	for i, arg := range args {
		if strings.HasPrefix(arg, "-") {
			args[i] = "--" + strings.TrimLeft(arg, "-")
		}
	}
	err := flags.Parse(args)
	return o, err
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	o, err := parse(os.Args[1:])
	// The specs read the driver's calls from its log.
	klog.InitFlags(nil)
	if err := errors.Join(err, flag.Set("v", "3")); err != nil {
		return err
	}
	failed := make(chan error, 2)
	if o.healthAddress != "" {
		go func() {
			failed <- http.ListenAndServe(o.healthAddress, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		}()
	}
	switch part := filepath.Base(os.Args[0]); {
	case part == "csi-attacher":
		go func() { failed <- attach(ctx, o.driverAddress) }()
	case o.proxyEndpoint != "":
		go func() { failed <- proxy(o.endpoint, o.proxyEndpoint) }()
	case part == "hostpathplugin":
		if err := serveDriver(o); err != nil {
			return err
		}
	}
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	}
}

func listen(address string) (net.Listener, error) {
	if address, ok := strings.CutPrefix(address, "tcp://"); ok {
		return net.Listen("tcp", address)
	}
	path := strings.TrimPrefix(address, "unix://")
	_ = os.Remove(path) // An earlier run may have left it.
	return net.Listen("unix", path)
}
