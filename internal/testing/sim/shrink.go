package sim

import (
	"fmt"
	"slices"
	"strings"
)

// Shrink returns the simplest schedule that it finds to break the same check.
func (s Schedule) Shrink() Schedule {
	result := s.Run()
	if result.Broken == "" {
		return s
	}
	// From here on, no random fault can happen that did not the first time.
	s.only = append([]uint64{}, result.faultIDs...)
	for shrunk := true; shrunk; {
		shrunk = false
		for i := 0; ; i++ {
			simpler := s.simplifications()
			if i >= len(simpler) {
				break
			}
			candidate := s.clone()
			simpler[i](&candidate)
			if candidate.Run().Broken == result.Broken {
				s, shrunk = candidate, true
				i--
			}
		}
	}
	return s
}

func (s Schedule) clone() Schedule {
	s.script, s.only, s.pods = slices.Clone(s.script), slices.Clone(s.only), slices.Clone(s.pods)
	for i := range s.pods {
		s.pods[i].containers = slices.Clone(s.pods[i].containers)
	}
	return s
}

// simplifications lists the changes that each take one thing out of a copy of s.
func (s Schedule) simplifications() (all []func(*Schedule)) {
	offer := func(applies bool, change func(*Schedule)) {
		if applies {
			all = append(all, change)
		}
	}
	for kind, rate := range s.rates {
		offer(rate != 0, func(s *Schedule) { s.rates[kind] = 0 })
	}
	for i := range s.script {
		offer(true, func(s *Schedule) { s.script = slices.Delete(s.script, i, i+1) })
	}
	for i, c := range s.script {
		offer(c.effects != 0, func(s *Schedule) { s.script[i].at, s.script[i].effects = s.run(false).performedAt[i], 0 })
	}
	for i := range s.only {
		offer(true, func(s *Schedule) { s.only = slices.Delete(s.only, i, i+1) })
	}
	offer(s.node.polled, func(s *Schedule) { s.node.polled = false })
	offer(s.node.noEarlyProbes, func(s *Schedule) { s.node.noEarlyProbes = false })
	offer(s.node.managers.advises, func(s *Schedule) { s.node.managers.advises = false })
	offer(s.node.managers.preStarts, func(s *Schedule) { s.node.managers.preStarts = false })
	for i, p := range s.pods {
		offer(p.claim, func(s *Schedule) { s.pods[i].claim = false })
		offer(p.deadline != 0, func(s *Schedule) { s.pods[i].deadline = 0 })
		offer(p.hostPort, func(s *Schedule) { s.pods[i].hostPort = false })
		offer(p.volumes.pullPolicy != "", func(s *Schedule) { s.pods[i].volumes.pullPolicy = "" })
		offer(p.volumes.changeEvery != 0, func(s *Schedule) { s.pods[i].volumes.changeEvery = 0 })
		offer(p.gate, func(s *Schedule) { s.pods[i].gate = false })
		for j, c := range p.containers {
			offer(c.role != regular || slices.ContainsFunc(p.containers, func(other containerScenario) bool { return other.role == regular && other != c }),
				func(s *Schedule) { s.pods[i].containers = slices.Delete(s.pods[i].containers, j, j+1) })
			for _, simpler := range c.simplifications() {
				offer(simpler != c, func(s *Schedule) { s.pods[i].containers[j] = simpler })
			}
		}
	}
	return all
}

func (c containerScenario) simplifications() (all []containerScenario) {
	for _, change := range []func(*containerScenario){
		func(c *containerScenario) { c.rule = "" },
		func(c *containerScenario) { c.postStart = "" },
		func(c *containerScenario) { c.preStop = "" },
		func(c *containerScenario) { c.startup = false },
		func(c *containerScenario) { c.liveness = false },
		func(c *containerScenario) { c.readiness = false },
		func(c *containerScenario) { c.resizeRestarts = false },
		func(c *containerScenario) { c.alwaysPull = false },
		func(c *containerScenario) { c.stubborn = false },
		func(c *containerScenario) { c.devices = max(c.devices-1, 0) },
		func(c *containerScenario) {
			if c.role != initial {
				c.lifetime = 0
			}
		},
	} {
		simpler := c
		change(&simpler)
		all = append(all, simpler)
	}
	return all
}

// maxTranscript bounds the lines shown of a run that never converges.
const maxTranscript = 300

// Transcript plays the schedule and returns all that happened, in words.
func (s Schedule) Transcript() string {
	lines := s.run(true).transcript
	if n := len(lines); n > maxTranscript {
		// The end is where a check breaks.
		half := maxTranscript / 2
		lines = slices.Concat(lines[:half], []string{fmt.Sprintf("(%d more lines)", n-maxTranscript)}, lines[n-half:])
	}
	return s.describe() + strings.Join(lines, "\n")
}
