package bench

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/keelet/keelet/test/lab"
)

// profile says where the time of the timed steps goes: to which calls for one pod,
// and to whose use of the processors. A nil profile records nothing.
type profile struct {
	controlPlane []*lab.Process
	series       []*series
}

// series is one contestant's samples of one measure.
type series struct {
	measure, contestant string
	pods                int
	spans               []span
	// used is the sum over the spans.
	used cpuTimes
}

type span struct{ began, ended time.Time }

// call is something that a contestant did.
type call struct {
	name         string
	began, ended time.Time
}

// cpuTimes is the processor time of the whole machine and of some of its processes.
type cpuTimes struct{ machine, agent, controlPlane, runtime time.Duration }

func (p *profile) read(n *lab.Node) (t cpuTimes, err error) {
	t.machine, err = machineCPU()
	add := func(sum *time.Duration, processes ...*lab.Process) {
		for _, process := range processes {
			used, usageErr := usageOf(process)
			*sum, err = *sum+used.cpu, errors.Join(err, usageErr)
		}
	}
	add(&t.agent, n.Agent)
	add(&t.controlPlane, p.controlPlane...)
	add(&t.runtime, n.Runtime)
	return t, err
}

// begin begins a sample, and returns the function that ends it.
func (p *profile) begin(measure string, c contestant, pods int) (finish func(began, ended time.Time) error) {
	if p == nil {
		return func(_, _ time.Time) error { return nil }
	}
	i := slices.IndexFunc(p.series, func(s *series) bool { return s.measure == measure && s.contestant == c.name() })
	if i < 0 {
		i, p.series = len(p.series), append(p.series, &series{measure: measure, contestant: c.name(), pods: pods})
	}
	s := p.series[i]
	before, beforeErr := p.read(c.node())
	return func(began, ended time.Time) error {
		after, afterErr := p.read(c.node())
		s.spans = append(s.spans, span{began, ended})
		s.used.machine += after.machine - before.machine
		s.used.agent += after.agent - before.agent
		s.used.controlPlane += after.controlPlane - before.controlPlane
		s.used.runtime += after.runtime - before.runtime
		return errors.Join(beforeErr, afterErr)
	}
}

// print takes the calls of each contestant whose calls are known.
func (p *profile) print(w io.Writer, calls map[string][]call) error {
	slices.SortFunc(p.series, func(a, b *series) int {
		return cmp.Or(cmp.Compare(a.pods, b.pods), cmp.Compare(a.measure, b.measure), cmp.Compare(a.contestant, b.contestant))
	})
	processors := [][]string{{"CPU for each pod: mean", "", "Elapsed", "Whole machine", "Agent", "Control plane", "containerd"}}
	for _, s := range p.series {
		processors = append(processors, s.processorRow())
		if s.pods == 1 && calls[s.contestant] != nil {
			fmt.Fprintln(w)
			if err := printTable(w, s.timeline(calls[s.contestant])); err != nil {
				return err
			}
		}
	}
	fmt.Fprintln(w)
	return printTable(w, processors)
}

func (s *series) processorRow() []string {
	var elapsed time.Duration
	for _, span := range s.spans {
		elapsed += span.ended.Sub(span.began)
	}
	row := []string{s.measure, s.contestant}
	for _, sum := range []time.Duration{elapsed, s.used.machine, s.used.agent, s.used.controlPlane, s.used.runtime} {
		row = append(row, figure(milliseconds(sum)/float64(s.pods*len(s.spans))))
	}
	return row
}

// timeline returns the median start and length of each call that began within at
// least half of the spans. What is rarer belongs to no pod: a heartbeat, say.
func (s *series) timeline(calls []call) [][]string {
	type step struct {
		name           string
		starts, length []float64
	}
	var steps []*step
	for _, span := range s.spans {
		seen := map[string]int{}
		for _, c := range calls {
			if c.began.Before(span.began) || c.began.After(span.ended) {
				continue
			}
			name := c.name
			if seen[name]++; seen[name] > 1 {
				name = fmt.Sprint(name, ", ", seen[name])
			}
			i := slices.IndexFunc(steps, func(other *step) bool { return other.name == name })
			if i < 0 {
				i, steps = len(steps), append(steps, &step{name: name})
			}
			steps[i].starts = append(steps[i].starts, milliseconds(c.began.Sub(span.began)))
			steps[i].length = append(steps[i].length, milliseconds(c.ended.Sub(c.began)))
		}
	}
	slices.SortStableFunc(steps, func(a, b *step) int { return cmp.Compare(quantile(a.starts, 0.5), quantile(b.starts, 0.5)) })
	rows := [][]string{{s.measure + ": " + s.contestant, "Begins", "Takes"}}
	for _, step := range steps {
		if 2*len(step.starts) >= len(s.spans) {
			rows = append(rows, []string{step.name, figure(quantile(step.starts, 0.5)), figure(quantile(step.length, 0.5))})
		}
	}
	return rows
}
