package differ

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/test/csidriver"
	"github.com/keelet/keelet/test/deviceplugin"
	"github.com/keelet/keelet/test/lab"
)

// side is one agent's part of a round: a node and a namespace of its own.
type side struct {
	*lab.Node
	*differ
	place
	number   int
	requests *requests
	// driver is nil unless the node has one.
	driver *csidriver.Driver
	// plugin is nil unless the node has one.
	plugin *deviceplugin.Plugin
	// api is the client of the agent, once it is needed.
	api rest.Interface
	// subnets are those of the CNI plugin, in its order.
	subnets []netip.Prefix
	// services are the names of the namespace's Services, by address.
	services map[netip.Addr]string
	// aliases are pairs of a text that is this side's own and what stands for it in the facts.
	aliases []string
}

// diskSize is that of the root directory and of the images' disk. Each is a tmpfs,
// so that the Node's capacity and the thresholds of eviction do not depend on the machine.
const diskSize = "1g"

func (d *differ) newSide(ctx context.Context, i int, draft *nodeDraft) (*side, error) {
	node, err := d.lab.AddNode(ctx, lab.NodeOptions{
		Agent: d.agents[i], Runtime: d.runtimes[i], Runc: d.runcs[i], Proxy: !d.onOCI(), ImageDisk: diskSize, DevicePlugins: draft.DevicePlugin,
	})
	if err != nil {
		return nil, err
	}
	s := &side{Node: node, differ: d, number: int(d.sides.Add(1)), requests: new(requests), services: map[netip.Addr]string{}}
	// The calls to the backend oci stay within the agent, so neither side's are then compared.
	if node.Proxy != nil {
		s.requests = recordRequests(node.Proxy)
	}
	// Every namespace's name is as long, since it is part of a pod's full host name.
	s.place = place{node: node.Name, namespace: fmt.Sprintf("ns%05d", s.number), hostDir: filepath.Join(node.RootDir, "..", "host"), images: d.served}
	s.aliases = []string{s.namespace, "$NAMESPACE", s.Name, "$NODE"}
	return s, nil
}

// prepare makes the agent's files and surroundings.
func (s *side) prepare(ctx context.Context, draft *nodeDraft) error {
	if err := errors.Join(os.MkdirAll(s.RootDir, 0o755), unix.Mount("tmpfs", s.RootDir, "tmpfs", 0, "mode=755,size="+diskSize)); err != nil {
		return err
	}
	if err := errors.Join(
		s.writeNetwork(draft.Families),
		s.writeConfig(draft),
		writeFile(filepath.Join(s.RootDir, "seccomp", seccompProfile), []byte(`{"defaultAction": "SCMP_ACT_ALLOW"}`)),
		s.Import(ctx, s.preloaded...),
		s.lab.AddNamespace(ctx, s.namespace),
		s.startDriver(ctx, draft.Driver),
	); err != nil {
		return err
	}
	for _, service := range draft.Services {
		made, err := s.lab.Client.CoreV1().Services(s.namespace).Create(ctx, service, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		if address, err := netip.ParseAddr(made.Spec.ClusterIP); err == nil {
			s.services[address] = made.Name
		}
	}
	return nil
}

func (s *side) writeNetwork(families []v1.IPFamily) error {
	var ranges [][]map[string]string
	for _, family := range families {
		subnet := fmt.Sprintf("10.%d.%d.0/24", 192+s.number/256%64, s.number%256)
		if family == v1.IPv6Protocol {
			subnet = fmt.Sprintf("fd00:88:%x::/64", s.number)
		}
		s.subnets = append(s.subnets, netip.MustParsePrefix(subnet))
		ranges = append(ranges, []map[string]string{{"subnet": subnet}})
	}
	text, err := json.Marshal(fields{"cniVersion": "1.0.0", "name": s.Name, "plugins": []fields{
		{"type": "bridge", "bridge": "cni-" + s.Name, "isGateway": true, "ipam": fields{"type": "host-local", "ranges": ranges}},
	}})
	return errors.Join(err, writeFile(filepath.Join(s.Dir, "cni", "10-lab.conflist"), text))
}

func (s *side) writeConfig(draft *nodeDraft) error {
	var config fields
	text, err := os.ReadFile(s.ConfigFile)
	if err := errors.Join(err, yaml.Unmarshal(text, &config)); err != nil {
		return err
	}
	// The disks are the node's own, so the default thresholds are safe.
	delete(config, "evictionHard")
	delete(config, "imageGCHighThresholdPercent")
	files := map[string]fields{s.ConfigFile: config}
	maps.Copy(config, draft.Main)
	if draft.ResolvConf != "" {
		// It is relative to the file that names it.
		config["resolvConf"] = "resolv.conf"
		if err := writeFile(filepath.Join(s.Dir, "resolv.conf"), []byte(draft.ResolvConf)); err != nil {
			return err
		}
	}
	dropIns := filepath.Join(s.Dir, "conf.d")
	for name, content := range draft.DropIns {
		file := fields{"apiVersion": config["apiVersion"], "kind": config["kind"]}
		maps.Copy(file, content)
		files[filepath.Join(dropIns, name)] = file
	}
	for path, content := range files {
		text, err := yaml.Marshal(content)
		if err := errors.Join(err, writeFile(path, text)); err != nil {
			return err
		}
	}
	if len(draft.DropIns) > 0 {
		s.Agent.Argv = append(s.Agent.Argv, "--config-dir="+dropIns)
	}
	// A drawn address takes the place of the lab's.
	isAddress := func(flag string) bool { return strings.HasPrefix(flag, "--node-ip=") }
	if slices.ContainsFunc(draft.Flags, isAddress) {
		s.Agent.Argv = slices.DeleteFunc(s.Agent.Argv, isAddress)
	}
	s.Agent.Argv = slices.Concat(s.Agent.Argv, draft.Flags)
	return nil
}

func writeFile(path string, text []byte) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, text, 0o644))
}

// remove takes the side out of the lab. Its pods go too, so that a long run does not slow down.
func (s *side) remove(ctx context.Context) error {
	core, now := s.lab.Client.CoreV1(), *metav1.NewDeleteOptions(0)
	if s.plugin != nil {
		s.plugin.Stop()
	}
	var driverErr error
	if s.driver != nil {
		driverErr = s.driver.Close(ctx)
	}
	return errors.Join(
		driverErr,
		s.Remove(ctx),
		unix.Unmount(s.RootDir, unix.MNT_DETACH),
		core.Pods(s.namespace).DeleteCollection(ctx, now, metav1.ListOptions{}),
	)
}
