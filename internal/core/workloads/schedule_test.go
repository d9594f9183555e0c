package workloads_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
)

var (
	schedules = flag.Uint64("schedules", 100, "how many schedules to run")
	from      = flag.Uint64("from", 1, "the first seed")
	only      = flag.String("check", "", "pass over the failures of every other check")
)

// TestSchedules plays random commands. A failure is shrunk, and printed as a transcript.
func TestSchedules(t *testing.T) {
	for seed := *from; seed < *from+*schedules; seed++ {
		commands := schedule(seed)
		check := play(commands).broken
		if check == "" || *only != "" && check != *only {
			continue
		}
		for i := len(commands) - 1; i > 0; i-- {
			if fewer := slices.Delete(slices.Clone(commands), i, i+1); play(fewer).broken == check {
				commands = fewer
			}
		}
		w := play(commands)
		t.Fatalf("seed %d breaks %s: %s\n%s", seed, check, w.why, &w.out)
	}
}

func schedule(seed uint64) (commands []string) {
	random := rand.New(rand.NewPCG(seed, 0))
	pick := func(texts ...string) string { return texts[random.IntN(len(texts))] }
	rolling := pick("", "strategy: {type: Recreate}", "strategy: {rollingUpdate: {maxSurge: 0}}", "minReadySeconds: 5",
		"strategy: {rollingUpdate: {maxSurge: 2, maxUnavailable: 50%}}")
	ordered := pick("", "", "podManagementPolicy: Parallel", "minReadySeconds: 5", "updateStrategy: {rollingUpdate: {partition: 1, maxUnavailable: 2}}")
	batch := pick("completions: 3, parallelism: 2", "parallelism: 2", "completions: 2, activeDeadlineSeconds: 30", "backoffLimit: 1",
		"completions: 4, parallelism: 2, completionMode: Indexed", "completions: 3, parallelism: 3, completionMode: Indexed, backoffLimitPerIndex: 1")
	policy, replicas, jobs := pick("Allow", "Forbid", "Replace"), pick("1", "3", "4"), 0
	trait := pick("", "", "", "", "hostPort", "claim")
	edits := []func() string{
		func() string {
			if random.IntN(4) == 0 {
				replicas = pick("0", "1", "3", "4")
			}
			return fmt.Sprintf("Deployment web %s %s | replicas: %s, %s", pick("v1", "v2", "v3"), trait, replicas, rolling)
		},
		func() string {
			return fmt.Sprintf("StatefulSet db %s | replicas: %s, %s", pick("v1", "v2", "v3"), pick("1", "3", "3"), ordered)
		},
		func() string {
			jobs += random.IntN(2)
			return fmt.Sprintf("Job batch j%d | suspend: %s, %s", jobs, pick("false", "false", "false", "true"), batch)
		},
		func() string {
			return fmt.Sprintf(`CronJob tick %s | schedule: "* * * * *", concurrencyPolicy: %s`, pick("c1", "c2"), policy)
		},
	}
	// The first command is never shrunk away, so a hook is there from the start or not at all.
	commands = append(commands, pick("write Job pre h helm.sh/hook=pre-install,pre-upgrade | backoffLimit: 9", "drain 0s", "drain 1s"),
		"apply Service web web | type: NodePort, ports: [{port: 80, targetPort: http}]")
	for range 20 + random.IntN(50) {
		pod := pick("all", fmt.Sprint("#", random.IntN(12)), fmt.Sprint("#", random.IntN(12)))
		switch random.IntN(16) {
		case 0, 1, 2:
			commands = append(commands, "apply "+edits[random.IntN(len(edits))]())
		case 3, 4, 5, 6:
			commands = append(commands, "ready "+pod)
		case 7, 8:
			commands = append(commands, "exit "+pod+pick(" 0", " 0", " 1"))
		case 9, 10:
			commands = append(commands, "end "+pod)
		case 11:
			commands = append(commands, pick("unready "+pod, "waiting "+pod+" ErrImagePull", "evict "+pod, "report "+pod))
		case 12:
			commands = append(commands, "wait "+pick("1s", "10s", "70s"))
		case 13, 14:
			commands = append(commands, pick("crash", "crash", "crash slow", "crash unreadable", "die-before save", "die-before delivery"))
		case 15:
			commands = append(commands, pick("restart Deployment web", "restart StatefulSet db", "run-again Job batch", "delete Deployment web", "delete StatefulSet db"))
		}
	}
	return commands
}

// play runs commands, and then lets every pod do well, to see that all comes right.
func play(commands []string) *world {
	w := newWorld()
	run := func(commands ...string) {
		for _, command := range commands {
			if w.broken == "" {
				w.run(command)
			}
		}
	}
	run(commands...)
	run("crash", "delete CronJob tick")
	isSettled := func() bool {
		return !slices.ContainsFunc(w.pods, (*agentPod).stopping) && !slices.ContainsFunc(w.last.State.Workloads, func(s workloads.Status) bool {
			return !s.Condition.Settled() && (s.Kind != "Job" || s.Condition != workloads.Failed)
		})
	}
	for range 30 {
		if isSettled() {
			break
		}
		if slices.ContainsFunc(w.last.State.Failures(), func(s workloads.Status) bool { return s.Name == "pre" }) {
			run("run-again Job pre")
		}
		if slices.ContainsFunc(w.last.State.Failures(), func(s workloads.Status) bool { return s.Reason == "RolledBack" }) {
			run("restart Deployment web")
		}
		run("end all", "ready all", "exit all 0", "wait 6m")
	}
	w.require(isSettled(), "converges", "not every workload has settled")
	for _, s := range w.last.State.Workloads {
		if s.Kind != "Deployment" {
			continue
		}
		want := manifest.Template(w.objects[w.object(s.Kind, s.Name)].Value).Spec.Containers[0].Image
		pods := slices.DeleteFunc(w.podsOf(s.Key), func(p *agentPod) bool { return w.deleted[p.UID] })
		isOld := func(p *agentPod) bool { return p.version() != want }
		w.require(len(pods) == int(s.Wanted) && !slices.ContainsFunc(pods, isOld), "converges", "%s lacks its pods", s.Key)
	}
	run("interrupt", "end all")
	w.require(w.last.Finished, "converges", "the run does not end")
	return w
}
