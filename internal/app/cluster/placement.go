package cluster

import (
	"fmt"
	"os"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/internal/agent/checkpoint"
	"github.com/keelet/keelet/internal/agent/deviceplugin"
	"github.com/keelet/keelet/internal/config"
	"github.com/keelet/keelet/internal/core/eviction"
	"github.com/keelet/keelet/internal/core/placement"
	"github.com/keelet/keelet/internal/sys/machine"
)

// CheckDevices fails if the resource managers' policies do not fit this machine, and returns an error for each checkpoint that is damaged.
func CheckDevices(cfg *config.Config) (damage []error, _ error) {
	_, err := newPlacer(cfg, machine.Machine{Root: os.DirFS("/")})
	return checkpoint.Files{RootDir: cfg.RootDir, DevicePluginDir: deviceplugin.Dir}.Read().Damage, err
}

// newPlacer checks the policies of the CPU, memory and topology managers against a machine.
func newPlacer(cfg *config.Config, host machine.Machine) (*placement.Placer, error) {
	layout, err := host.Topology()
	if err != nil {
		return nil, err
	}
	policy := cfg.Placement()
	if policy.StaticMemory {
		total, err := host.Memory()
		if err != nil {
			return nil, err
		}
		// Otherwise the NUMA nodes would not add up to what the scheduler is told.
		withheld := resource.NewQuantity(cfg.EvictionHard[eviction.MemoryAvailable].Of(total), resource.BinarySI)
		withheld.Add(*cfg.SystemReserved.Memory())
		withheld.Add(*cfg.KubeReserved.Memory())
		var reserved int64
		for _, node := range policy.ReservedMemory {
			reserved += int64(node[v1.ResourceMemory])
		}
		if reserved != withheld.Value() {
			return nil, fmt.Errorf("reservedMemory adds up to %v, and must be %v: systemReserved, kubeReserved and evictionHard's memory.available together",
				resource.NewQuantity(reserved, resource.BinarySI), withheld)
		}
	}
	return placement.New(policy, layout)
}
