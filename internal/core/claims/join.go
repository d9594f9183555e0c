package claims

import (
	"fmt"
	"slices"
)

// joinClaims makes a pod a holder of all its claims, or of none while one of them must wait. Two
// pods can then never wait for each other.
func (m *Machine) joinClaims(p *pod) {
	if p.released || len(p.wanted) == 0 {
		return
	}
	for _, wanted := range p.wanted {
		if c := m.claim(wanted.UID); c != nil && slices.Contains(c.holders, p) {
			// A holder that asks again was not released, so no unprepare was under way.
			c.undoMayLand = false
			c.setAllocation(wanted)
		}
	}
	if m.obstacle(p) != "" {
		return
	}
	for _, wanted := range p.wanted {
		c := m.claim(wanted.UID)
		if c == nil {
			c = &claim{Ref: Ref{wanted.UID, wanted.Namespace, wanted.Name}}
			c.setAllocation(wanted)
			m.claims = append(m.claims, c)
		}
		for _, d := range wanted.Status.Allocation.Devices.Results {
			if !slices.ContainsFunc(c.parts, func(part *part) bool { return part.driver == d.Driver }) {
				c.parts = append(c.parts, &part{driver: d.Driver})
				m.noteChange(c)
			}
		}
		if !slices.Contains(c.holders, p) {
			c.holders = append(c.holders, p)
			m.noteChange(c)
		}
	}
	p.wanted = nil
}

func (c *claim) setAllocation(from *Object) {
	c.allocated, c.exclusive = from.Status.Allocation.Devices.Results, exclusiveDevices(from)
}

func exclusiveDevices(claim *Object) (devices []deviceID) {
	for _, d := range claim.Status.Allocation.Devices.Results {
		if !d.AdminAccess && d.ShareID == "" {
			devices = append(devices, deviceID{d.Driver, d.Pool, d.Device})
		}
	}
	return devices
}

// obstacle says why a pod cannot join its claims yet, or returns "".
func (m *Machine) obstacle(p *pod) string {
	for _, wanted := range p.wanted {
		if c := m.claim(wanted.UID); c != nil {
			if c.undoMayLand || slices.ContainsFunc(c.parts, func(part *part) bool { return part.undoMayLand }) {
				return fmt.Sprintf("ResourceClaim %s may still be being unprepared for the pods that had it", c.Name)
			}
			// A claim keeps its UID when the control plane frees it and allocates it again.
			if !slices.Equal(c.allocated, wanted.Status.Allocation.Devices.Results) {
				return fmt.Sprintf("ResourceClaim %s is still prepared with the devices that it had before", c.Name)
			}
			continue
		}
		// The control plane takes a force-deleted pod's claims and devices to be free at once.
		devices := exclusiveDevices(wanted)
		for _, old := range m.claims {
			if slices.Contains(old.holders, p) {
				continue
			}
			if old.Namespace == wanted.Namespace && old.Name == wanted.Name {
				return fmt.Sprintf("old ResourceClaim with same name %s and different UID %s still exists", old.Name, old.UID)
			}
			if i := slices.IndexFunc(devices, func(d deviceID) bool { return slices.Contains(old.exclusive, d) }); i >= 0 {
				return fmt.Sprintf("the device %s is still prepared for another ResourceClaim, %s", devices[i], old.UID)
			}
			if i := slices.IndexFunc(devices, old.mayHave); i >= 0 {
				return fmt.Sprintf("the device %s may be prepared for another ResourceClaim, %s, whose devices were not recorded", devices[i], old.UID)
			}
		}
	}
	return ""
}

// mayHave reports whether a claim that was found has devices of a device's driver, and nothing says
// which. The earlier agent had no answer yet, or its checkpoint was lost.
func (c *claim) mayHave(d deviceID) bool {
	return c.allocated == nil && slices.ContainsFunc(c.parts, func(part *part) bool {
		return part.driver == d.driver && part.state != down && len(part.devices) == 0
	})
}

func (d deviceID) String() string { return d.driver + "/" + d.pool + "/" + d.name }

// dropUndone forgets each claim that no pod uses and no driver has.
func (m *Machine) dropUndone() {
	m.claims = slices.DeleteFunc(m.claims, func(c *claim) bool {
		undone := !c.inUse() && !slices.ContainsFunc(c.parts, func(part *part) bool { return part.state != down })
		if undone {
			m.revision++
		}
		return undone
	})
}

// dropReleasedHolders lets a pod go unless it is among a claim's last. Nothing waits for that to
// be saved: a holder that comes back after a crash is released again.
func (m *Machine) dropReleasedHolders() {
	released := func(p *pod) bool { return p.released }
	for _, c := range m.claims {
		if c.inUse() && slices.ContainsFunc(c.holders, released) {
			c.holders = slices.DeleteFunc(c.holders, released)
			m.revision++
		}
	}
}
