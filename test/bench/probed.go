package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	probedPods  = 110
	scrapeEvery = 15 * time.Second
)

// measureProbed gives each agent in turn a full node of pods that are probed each second.
func (r *run) measureProbed(ctx context.Context) error {
	return inTurn(r.agents, func(a *agent) error {
		pods := numbered("probed", probedPods)
		start := func(_ contestant, ctx context.Context, name string) (time.Time, error) {
			return a.create(ctx, a.probedPod(name))
		}
		for batch := range slices.Chunk(pods, burstPods) {
			if _, err := all(ctx, a, start, batch); err != nil {
				return err
			}
		}
		time.Sleep(idleSettle)
		if err := r.sampleProbed(ctx, a); err != nil {
			return err
		}
		_, err := all(ctx, a, contestant.remove, pods)
		return errors.Join(err, a.settle(ctx))
	})
}

func (a *agent) probedPod(name string) *v1.Pod {
	pod := a.pod(name)
	app := &pod.Spec.Containers[0]
	app.Command = []string{"sh", "-c", "trap 'exit 0' TERM; echo ok >/tmp/index.html; httpd -f -p 8080 -h /tmp & wait"}
	app.ReadinessProbe = &v1.Probe{PeriodSeconds: 1, ProbeHandler: v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Port: intstr.FromInt32(8080)}}}
	return pod
}

func (r *run) sampleProbed(ctx context.Context, a *agent) error {
	agentBefore, err1 := usageOf(a.host.Agent)
	runtimeBefore, err2 := usageOf(a.host.Runtime)
	for next := scrapeEvery; next <= idleWindow; next += scrapeEvery {
		if err := a.scrape(ctx); err != nil {
			return err
		}
		time.Sleep(time.Until(agentBefore.at.Add(next)))
	}
	agentAfter, err3 := usageOf(a.host.Agent)
	runtimeAfter, err4 := usageOf(a.host.Runtime)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	r.results.add(fmt.Sprintf("Agent CPU, %d pods that are probed and scraped, millicores", probedPods), a.name(), agentAfter.millicoresSince(agentBefore))
	if a.host.Runtime != nil {
		r.results.add("  containerd's CPU meanwhile", a.name(), runtimeAfter.millicoresSince(runtimeBefore))
	}
	return nil
}

// scrape reads what metrics-server and a usual Prometheus read.
func (a *agent) scrape(ctx context.Context) error {
	for _, route := range []string{"metrics", "metrics/resource", "metrics/cadvisor", "metrics/probes"} {
		request := a.lab.Client.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", a.host.Name, "proxy", route)
		if _, err := request.SetHeader("Accept", "text/plain").DoRaw(ctx); err != nil {
			return fmt.Errorf("/%s: %w", route, err)
		}
	}
	return nil
}
