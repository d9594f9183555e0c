package podnet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/utils"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/sys/jsonfile"
)

// CNIConfig says where a node's CNI files are.
type CNIConfig struct {
	// ConfDir holds the configuration. The first file by name counts, and is read for each pod.
	ConfDir string
	// BinDirs hold the plugins.
	BinDirs []string
	// CacheDir keeps each pod's configuration and result until it is detached. It must
	// outlast a reboot.
	CacheDir string
}

// NewCNI returns the network of a cluster node.
func NewCNI(config CNIConfig) Network {
	return &cni{config, libcni.NewCNIConfigWithCacheDir(config.BinDirs, config.CacheDir, new(pluginRunner))}
}

type cni struct {
	CNIConfig
	plugins *libcni.CNIConfig
}

func (c *cni) Ready() error {
	_, err := c.current()
	return err
}

func (c *cni) Attach(ctx context.Context, pod Pod) ([]netip.Addr, error) {
	if err := utils.ValidateContainerID(pod.ID); err != nil {
		return nil, fmt.Errorf("the sandbox's ID %q: %w", pod.ID, err)
	}
	if _, err := pod.Bandwidth(); err != nil {
		return nil, err
	}
	network, err := c.current()
	if err != nil {
		return nil, err
	}
	if err := raiseLoopback(pod.NetNS); err != nil {
		return nil, fmt.Errorf("bringing up the pod's loopback: %w", err)
	}
	call := callFor(pod)
	network = withoutIdlePlugins(network, call)
	// libcni keeps the configuration only once an ADD has succeeded, and a failed one needs its DEL too.
	if err := os.MkdirAll(filepath.Dir(c.savedFile(pod)), 0o700); err != nil {
		return nil, err
	}
	if err := jsonfile.Write(c.savedFile(pod), savedFrom(network)); err != nil {
		return nil, err
	}
	result, err := c.plugins.AddNetworkList(ctx, network, call)
	if err != nil {
		return nil, fmt.Errorf("CNI network %q: %w", network.Name, errors.Join(err, ctx.Err()))
	}
	addresses, err := addressesOf(result)
	if err != nil {
		return nil, fmt.Errorf("CNI network %q: %w", network.Name, err)
	}
	return addresses, nil
}

func (c *cni) Detach(ctx context.Context, pod Pod) error {
	if err := utils.ValidateContainerID(pod.ID); err != nil {
		return fmt.Errorf("the sandbox's ID %q: %w", pod.ID, err)
	}
	if !isNamespace(pod.NetNS) {
		pod.NetNS = ""
	}
	call := callFor(pod)
	network, savedErr := readSaved(c.savedFile(pod))
	if savedErr != nil {
		// The file is not synced, so a loss of power may have taken it and left the address.
		current, err := c.current()
		if err != nil && errors.Is(savedErr, fs.ErrNotExist) {
			return jsonfile.Remove(c.savedFile(pod)) // There is no sign of an ADD, and nothing to run a DEL with.
		}
		if err != nil {
			return errors.Join(savedErr, err)
		}
		network = withoutIdlePlugins(current, call)
	}
	if err := c.plugins.DelNetworkList(ctx, network, call); err != nil {
		return fmt.Errorf("CNI network %q: %w", network.Name, errors.Join(err, ctx.Err()))
	}
	return jsonfile.Remove(c.savedFile(pod))
}

func (c *cni) savedFile(pod Pod) string { return filepath.Join(c.CacheDir, "networks", pod.ID+".json") }

// callFor returns a pod's arguments. libcni gives each capability only to the plugins that declare it.
func callFor(pod Pod) *libcni.RuntimeConf {
	capabilities := map[string]any{}
	if len(pod.Ports) > 0 {
		ports := slices.Clone(pod.Ports)
		for i, p := range ports {
			ports[i].Protocol = "tcp"
			if p.Protocol != "" {
				ports[i].Protocol = v1.Protocol(strings.ToLower(string(p.Protocol)))
			}
		}
		capabilities["portMappings"] = ports
	}
	// Attach has refused bad limits, and they must not keep a pod from being detached.
	if limits, err := pod.Bandwidth(); err == nil && limits != (Bandwidth{}) {
		rates := map[string]uint64{}
		for direction, rate := range map[string]uint64{"ingress": limits.Ingress, "egress": limits.Egress} {
			if rate > 0 {
				rates[direction+"Rate"], rates[direction+"Burst"] = rate, math.MaxUint32
			}
		}
		capabilities["bandwidth"] = rates
	}
	if len(pod.DNS.Servers) > 0 {
		capabilities["dns"] = map[string][]string{"servers": pod.DNS.Servers, "searches": pod.DNS.Searches, "options": pod.DNS.Options}
	}
	if len(pod.Annotations) > 0 {
		capabilities["io.kubernetes.cri.pod-annotations"] = pod.Annotations
	}
	if pod.Cgroup != "" {
		capabilities["cgroupPath"] = pod.Cgroup
	}
	return &libcni.RuntimeConf{
		ContainerID: pod.ID, NetNS: pod.NetNS, IfName: Interface, CapabilityArgs: capabilities,
		Args: [][2]string{
			{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", pod.Namespace}, {"K8S_POD_NAME", pod.Name},
			{"K8S_POD_UID", pod.UID}, {"K8S_POD_INFRA_CONTAINER_ID", pod.ID},
		},
	}
}

// addressesOf returns the addresses of the pod's interface, those of IPv4 first.
func addressesOf(result types.Result) ([]netip.Addr, error) {
	r, err := types100.NewResultFromResult(result)
	if err != nil {
		return nil, err
	}
	var addresses []netip.Addr
	for _, ip := range r.IPs {
		if i := ip.Interface; i != nil && *i >= 0 && *i < len(r.Interfaces) && r.Interfaces[*i].Name != Interface {
			continue
		}
		if address, ok := netip.AddrFromSlice(ip.Address.IP); ok {
			addresses = append(addresses, address.Unmap())
		}
	}
	if len(addresses) == 0 {
		return nil, errors.New("the plugins gave " + Interface + " no address")
	}
	slices.SortStableFunc(addresses, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return addresses, nil
}
