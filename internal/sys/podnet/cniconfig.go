package podnet

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
)

// current reads the node's configuration, and checks that its plugins are installed. A file
// that is broken is an error, since the next one would put pods on another network.
func (c *cni) current() (*libcni.NetworkConfigList, error) {
	files, err := libcni.ConfFiles(c.ConfDir, []string{".conf", ".conflist", ".json"})
	if err != nil {
		return nil, fmt.Errorf("reading the CNI configuration: %w", err)
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("there is no CNI configuration in %s", c.ConfDir)
	}
	file := slices.Min(files)
	network, err := readConfig(file)
	if err != nil {
		return nil, fmt.Errorf("the CNI configuration %s: %w", file, err)
	}
	for _, plugin := range network.Plugins {
		if _, err := invoke.FindInPath(plugin.Network.Type, c.BinDirs); err != nil {
			return nil, fmt.Errorf("the CNI configuration %s needs the plugin %q, which is not in %s",
				file, plugin.Network.Type, strings.Join(c.BinDirs, " or "))
		}
	}
	return network, nil
}

func readConfig(file string) (*libcni.NetworkConfigList, error) {
	if filepath.Ext(file) == ".conflist" {
		return libcni.NetworkConfFromFile(file)
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	plugin, err := libcni.NetworkPluginConfFromBytes(text)
	if err != nil {
		return nil, err
	}
	return saved{plugin.Network.Name, plugin.Network.CNIVersion, []json.RawMessage{text}}.network()
}

// withoutIdlePlugins leaves out the standard plugins that would do nothing for a pod. Each
// would cost a process at the start and another at the end.
func withoutIdlePlugins(network *libcni.NetworkConfigList, call *libcni.RuntimeConf) *libcni.NetworkConfigList {
	capabilityOf := map[string]string{"portmap": "portMappings", "bandwidth": "bandwidth"}
	rest := slices.DeleteFunc(slices.Clone(network.Plugins[1:]), func(plugin *libcni.PluginConfig) bool {
		capability, standard := capabilityOf[plugin.Network.Type]
		if !standard || call.CapabilityArgs[capability] != nil {
			return false
		}
		// The configuration may itself give every pod work for the plugin.
		var fixed struct{ IngressRate, EgressRate, RuntimeConfig any }
		return json.Unmarshal(plugin.Bytes, &fixed) == nil && fixed.IngressRate == nil && fixed.EgressRate == nil && fixed.RuntimeConfig == nil
	})
	needed := *network
	needed.Plugins = slices.Concat(network.Plugins[:1], rest)
	return &needed
}

// saved is a configuration list that needs no other file.
type saved struct {
	Name       string            `json:"name"`
	CNIVersion string            `json:"cniVersion"`
	Plugins    []json.RawMessage `json:"plugins"`
}

func savedFrom(network *libcni.NetworkConfigList) saved {
	s := saved{Name: network.Name, CNIVersion: network.CNIVersion}
	for _, plugin := range network.Plugins {
		s.Plugins = append(s.Plugins, plugin.Bytes)
	}
	return s
}

func (s saved) network() (*libcni.NetworkConfigList, error) {
	text, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	return libcni.NetworkConfFromBytes(text)
}

func readSaved(file string) (*libcni.NetworkConfigList, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	network, err := libcni.NetworkConfFromBytes(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return network, nil
}
