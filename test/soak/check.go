package soak

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// checker checks the evidence of one soak. It reports each broken rule once a pod.
type checker struct {
	observations []observation
	notes        []note
	// byPod holds the notes by UID. A mirror has none, since its UID is its own.
	byPod    map[string][]note
	reported map[string]bool
	faults   []error
}

// checkAll returns the guarantees that were broken.
func checkAll(observations []observation, notes []note) []error {
	k := &checker{notes: notes, byPod: map[string][]note{}, reported: map[string]bool{}}
	for _, n := range notes {
		k.byPod[n.uid] = append(k.byPod[n.uid], n)
	}
	k.observations = slices.DeleteFunc(slices.Clone(observations), observation.forged)
	k.oneInstance()
	k.startsAreDue()
	k.historyOnlyGrows()
	k.outcomesAreTrue()
	k.dataIsKept()
	k.devicesHaveOneOwner()
	k.steadyPodsStayReady(observations)
	return k.faults
}

func (s observation) forged() bool { return s.Status.Message == forgedMessage }

func (k *checker) require(holds bool, pod, rule string, evidence any) {
	if !holds && !k.reported[pod+rule] {
		k.reported[pod+rule] = true
		k.faults = append(k.faults, fmt.Errorf("%s: %s: %+v", pod, rule, evidence))
	}
}

// oneInstance requires that nothing writes once its successor has begun.
func (k *checker) oneInstance() {
	current, replaced := map[string]string{}, map[string]bool{}
	for _, n := range k.notes {
		// The containers of a static pod or a database take turns, over all its UIDs.
		seat := n.uid + "/" + n.container
		if strings.HasPrefix(n.pod, staticKind) || strings.HasPrefix(n.pod, databaseKind) {
			seat = n.pod
		}
		k.require(!replaced[n.run], n.pod, "two instances were alive at once", n)
		if current[seat] != n.run && !replaced[n.run] {
			replaced[current[seat]], current[seat] = true, n.run
		}
	}
}

// startsAreDue requires a reason for each start.
func (k *checker) startsAreDue() {
	policies := map[string]v1.RestartPolicy{}
	for _, s := range k.observations {
		policies[string(s.UID)] = s.Spec.RestartPolicy
	}
	for uid, notes := range k.byPod {
		started, initialized := map[string]bool{}, false
		for _, n := range notes {
			initialized = initialized || n.container == "init" && n.event == "exit0"
			if n.event != "start" {
				continue
			}
			k.require(n.container == "init" || initialized, n.pod, "a container ran before the init container had succeeded", n)
			k.require(!started[n.container] || policies[uid] != v1.RestartPolicyNever, n.pod, "a container that may not restart ran twice", n)
			k.require(!started[n.container] || !strings.HasPrefix(n.pod, steadyKind), n.pod, "a container that nothing touched was restarted", n)
			started[n.container] = true
		}
	}
}

func (k *checker) historyOnlyGrows() {
	ends, counts, codes := map[string]v1.PodPhase{}, map[string]int32{}, map[string]int32{}
	for _, s := range k.observations {
		uid := string(s.UID)
		k.require(ends[uid] == "" || ends[uid] == s.Status.Phase, s.Name, "a terminal phase was rewritten", s)
		if s.Terminal() {
			ends[uid] = s.Status.Phase
		}
		for _, c := range s.containers() {
			k.require(c.RestartCount >= counts[uid+c.Name], s.Name, "a restart count fell", s)
			counts[uid+c.Name] = c.RestartCount
			for _, end := range []*v1.ContainerStateTerminated{c.State.Terminated, c.LastTerminationState.Terminated} {
				if end != nil && end.ContainerID != "" {
					code, known := codes[end.ContainerID]
					k.require(!known || code == end.ExitCode, s.Name, "an exit code was rewritten", s)
					codes[end.ContainerID] = end.ExitCode
				}
			}
		}
	}
}

// outcomesAreTrue compares what statuses claim with what the containers did.
func (k *checker) outcomesAreTrue() {
	for _, s := range k.observations {
		if s.Labels[kindLabel] == staticKind {
			continue
		}
		notes := k.byPod[string(s.UID)]
		exited := func(container string, code int32) bool {
			return slices.ContainsFunc(notes, func(n note) bool { return n.container == container && n.event == fmt.Sprint("exit", code) })
		}
		for _, c := range s.containers() {
			// Higher codes are those of a signal, or of a runtime that does not know.
			if end := c.State.Terminated; end != nil && end.ExitCode < 128 {
				k.require(exited(c.Name, end.ExitCode), s.Name, "an exit code was made up", s)
			}
			k.require(!s.Terminal() || c.State.Running == nil, s.Name, "a container is running in a terminal phase", s)
		}
		k.require(s.Status.Phase != v1.PodSucceeded || exited("app", 0), s.Name, "a success was made up", s)
		k.require(!s.Terminal() || len(notes) == 0 || notes[len(notes)-1].offset < s.journalSize, s.Name, "a container was alive after the terminal phase", s)
	}
}

// steadyPodsStayReady needs the forged versions too: the agent may inherit from them.
func (k *checker) steadyPodsStayReady(all []observation) {
	ready := map[string]bool{}
	for _, s := range all {
		if s.Labels[kindLabel] == steadyKind && s.DeletionTimestamp == nil {
			k.require(s.Ready() || s.forged() || !ready[string(s.UID)], s.Name, "a healthy pod turned unready", s)
			ready[string(s.UID)] = s.Ready() && !s.forged()
		}
	}
}
