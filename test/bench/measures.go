package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/test/lab"
)

const (
	burstPods  = 50
	idleSettle = 5 * time.Second
	idleWindow = 20 * time.Second
)

// step is contestant.start or contestant.remove.
type step func(contestant, context.Context, string) (time.Time, error)

// all takes a step with every pod at once, and returns when the last one got there.
func all(ctx context.Context, c contestant, take step, pods []string) (time.Time, error) {
	times, errs := make([]time.Time, len(pods)), make([]error, len(pods))
	var steps sync.WaitGroup
	for i, pod := range pods {
		steps.Go(func() { times[i], errs[i] = take(c, ctx, pod) })
	}
	steps.Wait()
	return slices.MaxFunc(times, time.Time.Compare), errors.Join(errs...)
}

// time records how long a step takes with some pods.
func (r *run) time(ctx context.Context, measure string, c contestant, take step, pods ...string) error {
	began := time.Now()
	ended, err := all(ctx, c, take, pods)
	r.results.addDuration(measure, c.name(), ended.Sub(began))
	return err
}

func numbered(prefix string, count int) (names []string) {
	for i := range max(count, 1) {
		names = append(names, prefix+"-"+strconv.Itoa(i))
	}
	return names
}

func (r *run) measurePod(ctx context.Context) error {
	pods := numbered("pod", r.rounds)
	for _, pod := range pods {
		if err := inTurn(r.everyone(), func(c contestant) error { return r.time(ctx, "Create to Ready, ms", c, contestant.start, pod) }); err != nil {
			return err
		}
		if err := inTurn(r.everyone(), func(c contestant) error { return r.time(ctx, "Delete to gone, ms", c, contestant.remove, pod) }); err != nil {
			return err
		}
	}
	// The audit log trails the watch.
	time.Sleep(time.Second)
	for _, a := range r.agents {
		writes, err := a.node().PodWrites()
		if err != nil {
			return err
		}
		counts := map[string]float64{}
		for _, write := range writes {
			counts[write.Object.Name]++
		}
		for _, pod := range pods {
			r.results.add("Pod writes, create to gone", a.name(), counts[pod])
		}
	}
	return nil
}

// measureExit has a container read a FIFO, so that closing it is the moment of the exit.
func (r *run) measureExit(ctx context.Context) error {
	for _, name := range numbered("exit", r.rounds/3) {
		err := inTurn(r.agents, func(a *agent) error {
			path := filepath.Join(hostDir(a.node()), name)
			if err := unix.Mkfifo(path, 0o600); err != nil {
				return err
			}
			fifo, err := os.OpenFile(path, os.O_RDWR, 0)
			if err != nil {
				return err
			}
			defer fifo.Close()
			pod := a.pod(name)
			pod.Spec.RestartPolicy, pod.Spec.Containers[0].Command = v1.RestartPolicyNever, []string{"cat", hostMount + "/" + name}
			if _, err := a.create(ctx, pod); err != nil {
				return err
			}
			time.Sleep(100*time.Millisecond + rand.N(time.Second))
			began := time.Now()
			if err := fifo.Close(); err != nil {
				return err
			}
			ended, err := a.await(ctx, name, lab.Version.Terminal)
			if err != nil {
				return err
			}
			r.results.addDuration("Exit to terminal phase, ms", a.name(), ended.Sub(began))
			_, err = a.remove(ctx, name)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) measureInit(ctx context.Context) error {
	for _, name := range numbered("init", r.rounds/5) {
		err := inTurn(r.agents, func(a *agent) error {
			pod := a.pod(name)
			for _, step := range numbered("step", 5) {
				pod.Spec.InitContainers = append(pod.Spec.InitContainers, v1.Container{Name: step, Image: lab.BusyboxImage, Command: []string{"true"}})
			}
			began := time.Now()
			ready, err := a.create(ctx, pod)
			if err != nil {
				return err
			}
			r.results.addDuration("Five init containers, create to Ready, ms", a.name(), ready.Sub(began))
			_, err = a.remove(ctx, name)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) measureBurst(ctx context.Context) error {
	for _, round := range numbered("burst", r.rounds/15) {
		pods := numbered(round, burstPods)
		err := inTurn(r.everyone(), func(c contestant) error {
			if err := r.time(ctx, fmt.Sprint(burstPods, " pods at once, all Ready, ms"), c, contestant.start, pods...); err != nil {
				return err
			}
			time.Sleep(time.Second + rand.N(time.Second))
			return r.time(ctx, fmt.Sprint(burstPods, " pods at once, all gone, ms"), c, contestant.remove, pods...)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// measureIdle fills one node at a time, so that no agent spends time on another's cgroups.
func (r *run) measureIdle(ctx context.Context) error {
	pods := numbered("idle", r.idlePods)
	suffix := fmt.Sprintf(", %d idle pods, ", len(pods))
	return inTurn(r.everyone(), func(c contestant) error {
		if _, err := all(ctx, c, contestant.start, pods); err != nil {
			return err
		}
		time.Sleep(idleSettle)
		runtime, agent := c.node().Runtime, c.node().Agent
		runtimeBefore, runtimeErr := usageOf(runtime)
		agentBefore, agentErr := usageOf(agent)
		time.Sleep(idleWindow)
		runtimeAfter, runtimeAfterErr := usageOf(runtime)
		agentAfter, agentAfterErr := usageOf(agent)
		if err := errors.Join(runtimeErr, agentErr, runtimeAfterErr, agentAfterErr); err != nil {
			return err
		}
		r.results.add("containerd's CPU"+suffix+"millicores", c.name(), runtimeAfter.millicoresSince(runtimeBefore))
		if agent.Running() {
			r.results.add("Agent's CPU"+suffix+"millicores", c.name(), agentAfter.millicoresSince(agentBefore))
			r.results.add("Agent's RSS"+suffix+"MiB", c.name(), float64(agentAfter.resident)/(1<<20))
		}
		_, err := all(ctx, c, contestant.remove, pods)
		return err
	})
}

// usage is what one process has used, without its children.
type usage struct {
	at       time.Time
	cpu      time.Duration
	resident int
}

func (u usage) millicoresSince(before usage) float64 {
	return 1000 * float64(u.cpu-before.cpu) / float64(u.at.Sub(before.at))
}

// usageOf returns nothing for a process that does not run.
func usageOf(p *lab.Process) (usage, error) {
	if !p.Running() {
		return usage{}, nil
	}
	// This is clock_getcpuclockid(3). The ticks in /proc are too coarse for an idle process.
	var cpu unix.Timespec
	if err := unix.ClockGettime(int32(^p.PID()<<3|2), &cpu); err != nil {
		return usage{}, err
	}
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.PID()))
	if err != nil {
		return usage{}, err
	}
	pages, err := strconv.Atoi(strings.Fields(string(statm))[1])
	return usage{time.Now(), time.Duration(cpu.Nano()), pages * os.Getpagesize()}, err
}
