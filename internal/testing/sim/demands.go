package sim

import (
	"maps"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// deviceResource is the one that the node's device plugin serves.
const deviceResource v1.ResourceName = "example.com/gpu"

// managerScenario says how a node gives out devices, exclusive CPUs and claims.
type managerScenario struct {
	// on is false for a node that gives out none.
	on bool
	// advises and preStarts are the plugin's options.
	advises, preStarts bool
}

// addDemands turns the managers on, and gives the pods something to compete for.
func (s *Schedule) addDemands(d *dice) {
	s.node.managers = managerScenario{on: true, advises: d.oneIn(3), preStarts: d.oneIn(3)}
	s.node.milliCPU = pick(d, 8000, 8000, 8000, s.node.milliCPU)
	if len(s.pods) < 3 {
		s.pods = append(s.pods, generatePod(d))
	}
	for i := range s.pods {
		p := &s.pods[i]
		guaranteed, devices := d.oneIn(3), !d.oneIn(3)
		p.claim = !p.static && d.oneIn(3)
		for j := range p.containers {
			c := &p.containers[j]
			if devices {
				c.devices = pick(d, 0, 1, 1, 1, 2)
			}
			if guaranteed {
				c.guaranteed, c.milliCPU = true, pick[int64](d, 400, 1000, 1000, 1000, 2000)
			}
			// A pod that ends at once competes for nothing.
			if c.role != initial && d.oneIn(2) {
				c.lifetime = 0
			}
		}
	}
}

// resources returns what a container's spec asks for, with some CPU.
func (c *containerScenario) resources(milliCPU int64) v1.ResourceRequirements {
	r := resourcesOf(milliCPU)
	if !c.guaranteed && c.devices == 0 {
		return r
	}
	r.Limits = v1.ResourceList{}
	if c.guaranteed {
		r.Limits[v1.ResourceCPU], r.Limits[v1.ResourceMemory] = r.Requests[v1.ResourceCPU], resource.MustParse("1")
	}
	if c.devices > 0 {
		r.Limits[deviceResource] = *resource.NewQuantity(int64(c.devices), resource.DecimalSI)
	}
	if r.Requests == nil {
		r.Requests = v1.ResourceList{}
	}
	maps.Copy(r.Requests, r.Limits)
	return r
}

func (c *containerScenario) ownDevices() int { return c.devices }

func (c *containerScenario) ownCPUs() int {
	if !c.guaranteed || c.milliCPU%1000 != 0 {
		return 0
	}
	return int(c.milliCPU / 1000)
}

// demand returns the most that a pod's containers need at one time, which is what a scheduler counts.
func (p *podScenario) demand(of func(*containerScenario) int) (most int) {
	lasting := 0
	for i := range p.containers {
		c := &p.containers[i]
		most = max(most, lasting+of(c))
		if c.role != initial {
			lasting += of(c)
		}
	}
	return most
}
