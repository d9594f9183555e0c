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
	"sync"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/test/lab"
)

const (
	burstPods  = 50
	idleSettle = 10 * time.Second
	idleWindow = time.Minute
)

// The names of the idle measures.
const (
	agentCPU   = "Agent CPU, %d idle pods, millicores"
	agentRSS   = "Agent RSS, %d idle pods, MiB"
	runtimeCPU = "containerd CPU, %d idle pods, millicores"
	wholeCPU   = "All but the containers, %d idle pods, millicores"
	wholePSS   = "All but the containers, %d idle pods, MiB of PSS"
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
	finish := r.profile.begin(measure, c, len(pods))
	began := time.Now()
	ended, err := all(ctx, c, take, pods)
	r.results.addDuration(measure, c.name(), ended.Sub(began))
	return errors.Join(err, finish(began, ended), c.settle(ctx))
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
	for _, name := range numbered("exit", r.rounds/6) {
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
	for _, name := range numbered("init", r.rounds/10) {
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
	for _, round := range numbered("burst", r.rounds/10) {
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

// measureIdle fills one node at a time and then removes it, so that none slows another.
func (r *run) measureIdle(ctx context.Context) error {
	pods := numbered("idle", slices.Max(r.idlePods))
	// Whoever goes first, the rows come in one order.
	for _, count := range r.idlePods {
		for _, row := range []string{agentCPU, agentRSS, runtimeCPU, wholeCPU, wholePSS} {
			r.results.row(fmt.Sprintf(row, count))
		}
	}
	nodes := r.onNodes()
	if r.bare != nil {
		nodes = nodes[1:] // An idle containerd with no agent is no floor for a node that has none.
	}
	return inTurn(nodes, func(c contestant) error {
		running := 0
		for _, count := range r.idlePods {
			for batch := range slices.Chunk(pods[running:count], burstPods) {
				if _, err := all(ctx, c, contestant.start, batch); err != nil {
					return err
				}
			}
			running = count
			time.Sleep(idleSettle)
			if err := r.sampleIdle(c, count); err != nil {
				return err
			}
		}
		return c.node().Remove(ctx)
	})
}

func (r *run) sampleIdle(c contestant, pods int) error {
	runtime, agent := c.node().Runtime, c.node().Agent
	runtimeBefore, err1 := usageOf(runtime)
	agentBefore, err2 := usageOf(agent)
	helpers := c.node().Overhead()
	wholeBefore, err5 := usageOfAll(helpers)
	time.Sleep(idleWindow)
	runtimeAfter, err3 := usageOf(runtime)
	agentAfter, err4 := usageOf(agent)
	wholeAfter, err6 := usageOfAll(helpers)
	shares, err7 := proportionalSize(helpers)
	if err := errors.Join(err1, err2, err3, err4, err5, err6, err7); err != nil {
		return err
	}
	add := func(format string, value float64) { r.results.add(fmt.Sprintf(format, pods), c.name(), value) }
	if c.name() != floorName {
		if !agent.Running() {
			return errors.New("the agent has exited")
		}
		add(agentCPU, agentAfter.millicoresSince(agentBefore))
		add(agentRSS, float64(agentAfter.resident)/(1<<20))
	}
	if runtime != nil {
		add(runtimeCPU, runtimeAfter.millicoresSince(runtimeBefore))
	}
	add(wholeCPU, wholeAfter.millicoresSince(wholeBefore))
	add(wholePSS, float64(shares)/(1<<20))
	return nil
}
