package podenv

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// Tools recognise a managed file by its first line.
const (
	hostNetworkHeader = "# Kubernetes-managed hosts file (host network).\n"
	podNetworkHeader  = "# Kubernetes-managed hosts file.\n" +
		"127.0.0.1\tlocalhost\n" +
		"::1\tlocalhost ip6-localhost ip6-loopback\n" +
		"fe00::0\tip6-localnet\n" +
		"fe00::0\tip6-mcastprefix\n" +
		"fe00::1\tip6-allnodes\n" +
		"fe00::2\tip6-allrouters\n"
)

// hosts returns the pod's /etc/hosts, or nil if there is nothing to put in it.
func (p *Pod) hosts(ips []string) ([]byte, error) {
	pod, cfg := p.spec.Load(), &p.env.cfg
	var file bytes.Buffer
	switch {
	case pod.Spec.HostNetwork && cfg.Remote:
		if len(pod.Spec.HostAliases) == 0 {
			return nil, nil
		}
		file.WriteString(hostNetworkHeader + "127.0.0.1\tlocalhost\n::1\tlocalhost\n")
	case pod.Spec.HostNetwork:
		own, err := os.ReadFile(cfg.HostsFile)
		if err != nil {
			return nil, backend.Errorf(backend.ErrRetry, "the node's hosts file: %w", err)
		}
		file.WriteString(hostNetworkHeader)
		file.Write(own)
	case len(ips) == 0:
		return nil, nil
	default:
		file.WriteString(podNetworkHeader)
		names, fqdn := p.env.hostname(pod)
		if fqdn != "" {
			names = fqdn + "\t" + names
		}
		for _, ip := range ips {
			fmt.Fprintf(&file, "%s\t%s\n", ip, names)
		}
	}
	writeAliases(&file, "HostAliases", pod.Spec.HostAliases)
	if cfg.ExtraHosts != nil {
		writeAliases(&file, "keelet", cfg.ExtraHosts(pod))
	}
	return file.Bytes(), nil
}

func writeAliases(file *bytes.Buffer, by string, aliases []v1.HostAlias) {
	if len(aliases) > 0 {
		fmt.Fprintf(file, "\n# Entries added by %s.\n", by)
	}
	for _, alias := range aliases {
		fmt.Fprintf(file, "%s\t%s\n", alias.IP, strings.Join(alias.Hostnames, "\t"))
	}
}

// RefreshHosts rewrites the pod's /etc/hosts, after [Listener.HostsStale]. It asks the backend
// for the pod's addresses, because the containers of an adopted pod were never described here.
func (p *Pod) RefreshHosts(ctx context.Context) error {
	setter, ok := backend.As[backend.HostsSetter](p.backend)
	if !ok {
		return nil
	}
	ctx, done, err := p.beginWork(ctx)
	if err != nil {
		return err
	}
	defer done()
	ref := backend.RefOf(p.spec.Load())
	state, err := p.backend.Inspect(ctx, ref)
	if err != nil {
		return err
	}
	for _, sandbox := range state.Sandboxes {
		if !sandbox.Ready {
			continue
		}
		hosts, err := p.hosts(sandbox.IPs)
		if hosts == nil {
			return err
		}
		return setter.SetHosts(ctx, ref, hosts)
	}
	return nil
}
