package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/core/workloads"
)

type portForwardFlags struct {
	selection
	address string
}

func portForwardCommand() *cobra.Command {
	var flags portForwardFlags
	cmd := &cobra.Command{
		Use:   "port-forward TARGET [LOCAL_PORT:]PORT...",
		Short: "Forward TCP ports of this machine to a pod, a workload or a Service",
		Long: `Forward TCP ports of this machine to a pod, a workload or a Service.

A PORT is a number or a name. With an empty LOCAL_PORT a free one is chosen. Each
connection looks for its pod anew, so the command lasts through a rollout.`,
		Example: "  keelet port-forward db-0 5432\n  keelet port-forward svc/web 8080:http",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return fmt.Errorf("usage: %s", cmd.UseLine())
			}
			return nil
		},
		DisableFlagsInUseLine: true,
		RunE:                  flags.run,
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&flags.address, "address", "127.0.0.1", "the IP address to listen on")
	return cmd
}

// destination is a port of a pod, or of a Service that has no pod yet.
type destination struct {
	pod  types.UID
	port int32
	// asked is the number of the port that was named, which for a Service is not the pod's.
	asked int32
}

func (f *portForwardFlags) run(cmd *cobra.Command, args []string) error {
	address, err := netip.ParseAddr(f.address)
	if err != nil {
		return fmt.Errorf("--address: %q is not an IP address", f.address)
	}
	var serving []func(context.Context) error
	for _, ports := range args[1:] {
		local, remote, both := strings.Cut(ports, ":")
		if !both {
			remote = local
		}
		to, err := f.find(cmd.Context(), args[0], remote)
		if err != nil {
			return err
		}
		if !both {
			local = strconv.Itoa(int(to.asked))
		}
		listener, err := listenOn(address, local)
		if err != nil {
			return err
		}
		defer listener.Close()
		fmt.Fprintf(cmd.OutOrStdout(), "Forwarding from %s -> %d\n", listener.Addr(), to.asked)
		serving = append(serving, func(ctx context.Context) error { return f.serve(ctx, cmd, listener, args[0], remote) })
	}
	group, ctx := errgroup.WithContext(cmd.Context())
	for _, serve := range serving {
		group.Go(func() error { return serve(ctx) })
	}
	return group.Wait()
}

func listenOn(address netip.Addr, port string) (*net.TCPListener, error) {
	number, err := strconv.ParseUint(cmp.Or(port, "0"), 10, 16)
	if err != nil {
		return nil, fmt.Errorf("the local port %q is not a number up to 65535", port)
	}
	// Without the family, Go would take 0.0.0.0 to mean every IPv6 address too.
	network := "tcp6"
	if address.Is4() {
		network = "tcp4"
	}
	local := netip.AddrPortFrom(address, uint16(number))
	listener, err := net.ListenTCP(network, net.TCPAddrFromAddrPort(local))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("port %s is in use: choose another, as LOCAL_PORT:PORT", local)
	case errors.Is(err, syscall.EACCES):
		return nil, fmt.Errorf("port %s needs root: choose one from 1024 up, as LOCAL_PORT:PORT", local)
	}
	return listener, err
}

func (f *portForwardFlags) serve(ctx context.Context, cmd *cobra.Command, listener *net.TCPListener, target, port string) error {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		conn, err := listener.AcceptTCP()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			if err := f.forward(ctx, conn, target, port); err != nil {
				cmd.PrintErrln(termtext.Line(fmt.Sprintf("keelet: forwarding from %s: %v", listener.Addr(), err)))
				_ = conn.SetLinger(0) // The client must not take a failure for the end of the data.
			}
		}()
	}
}

func (f *portForwardFlags) forward(ctx context.Context, conn net.Conn, target, port string) error {
	to, err := f.find(ctx, target, port)
	if err != nil {
		return err
	}
	if to.pod == "" {
		return fmt.Errorf("%s has no ready endpoint", target)
	}
	return f.client().PortForward(ctx, to.pod, to.port, conn)
}

func (f *portForwardFlags) find(ctx context.Context, target, port string) (destination, error) {
	s := f.selection // A search notes the namespace, and connections search at once.
	if kind, name, ok := splitKind(target); ok && kind == kindService {
		application, err := s.client().Application(ctx)
		if err != nil {
			return destination{}, err
		}
		return portOfService(application.Services, s.namespace, name, port)
	}
	found, err := s.pod(ctx, target)
	if err != nil {
		return destination{}, err
	}
	return portOfPod(found.Pod, port)
}

func portOfPod(pod *v1.Pod, port string) (destination, error) {
	if number, err := strconv.ParseUint(port, 10, 16); err == nil && number > 0 {
		return destination{pod.UID, int32(number), int32(number)}, nil
	}
	for _, c := range podspec.Containers(pod) {
		for _, p := range c.Ports {
			if port != "" && p.Name == port && p.Protocol == v1.ProtocolTCP {
				return destination{pod.UID, p.ContainerPort, p.ContainerPort}, nil
			}
		}
	}
	return destination{}, fmt.Errorf("%q is neither a number from 1 to 65535 nor the name of a TCP port of pod %s", port, pod.Name)
}

// portOfService takes, without a namespace, the default one's Service or else the only one of that name.
func portOfService(all []workloads.Service, namespace, name, port string) (destination, error) {
	all = slices.DeleteFunc(all, func(s workloads.Service) bool { return s.Name != name || namespace != "" && s.Namespace != namespace })
	if i := slices.IndexFunc(all, func(s workloads.Service) bool { return s.Namespace == metav1.NamespaceDefault }); i >= 0 {
		all = all[i : i+1]
	}
	if len(all) == 0 {
		return destination{}, fmt.Errorf("there is no Service %q", name)
	}
	if len(all) > 1 {
		return destination{}, fmt.Errorf("there is a Service %q in %s and in %s: choose with -n", name, all[0].Namespace, all[1].Namespace)
	}
	for i, p := range all[0].Ports {
		if p.Protocol == v1.ProtocolTCP && port != "" && (port == p.Name || port == strconv.Itoa(int(p.Port))) {
			to := destination{asked: p.Port}
			if targets := all[0].Targets(i); len(targets) > 0 {
				to.pod, to.port = targets[0].UID, targets[0].Ports[i]
			}
			return to, nil
		}
	}
	return destination{}, fmt.Errorf("the Service %s has no TCP port %q", name, port)
}
