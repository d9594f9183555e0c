package volumes_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/keelet/keelet/internal/testing/transcript"
)

func TestSchedules(t *testing.T) {
	transcript.Schedules{Count: 2000, Generate: schedule, Play: play}.Run(t)
}

func schedule(seed uint64) (commands []string) {
	random := rand.New(rand.NewPCG(seed, 0))
	pick := func(texts ...string) string { return texts[random.IntN(len(texts))] }
	commands = append(commands, pick("driver locks", "driver up"), "policy "+pick("{}", "{attachRequired: false}", "{requiresRepublish: true}", "{seLinuxMount: true}"))
	// Few volumes, so that pods meet on them.
	kinds := []string{pick("data", "block", "many"), pick("data", "single", "other")}
	var places []string
	for range 10 + random.IntN(40) {
		pod := fmt.Sprint("p", random.IntN(len(places)/2+1))
		switch random.IntN(12) {
		case 0, 1, 2:
			pod, name := fmt.Sprint("p", len(places)/2), pick(kinds...)
			if random.IntN(6) == 0 {
				name = "inline-" + pod
			}
			commands, places = append(commands, fmt.Sprint("pod ", pod, " ", name, " ", pick("", "", "fsGroup", "read-only", "label=a"))), append(places, name, pod+"/"+name)
		case 3, 4:
			commands = append(commands, pick("delete ", "delete ", "force-delete ")+pod)
		case 5, 6, 7:
			verb := pick("stage", "publish", "unpublish", "unstage", "expand")
			commands = append(commands, "answer "+verb+" "+pick("", "", "hang", "unreachable", "refuse", "fail", "fail-after", "time-out"))
		case 8:
			commands = append(commands, "wait "+pick("1s", "10s", "2m"))
		case 9:
			commands = append(commands, pick("restart-agent", "restart-agent", "restart-agent", "kill-agent", "reboot", "land", "land"))
		case 10:
			commands = append(commands, pick("driver down", "driver up", "api down", "api up", "writes lag", "writes flow", "controller off", "controller on"))
		case 11:
			commands = append(commands, pick("damage "+pick(append(places, "none")...), "grow "+pick(kinds...)+" 2Gi", "answer identify "+pick("", "fail", "unreachable"), "answer group "+pick("", "hang", "fail")))
		}
	}
	return commands
}

// play runs commands, and then ends the faults one by one, to see that all comes right.
func play(commands []string) *transcript.Log {
	w := newWorld()
	run := w.UntilBroken(w.run)
	run(commands...)
	if w.machine == nil {
		run("restart-agent")
	}
	run("api up", "writes flow", "controller on", "pod last other-last")
	if w.Broken == "" {
		w.Require(w.pods["last"].running, "plugin-only-delays", "a pod waits for a driver that it does not need")
	}

	clear(w.answers)
	run("land", "driver up", "wait 3m")
	for _, uid := range w.sortedPods() {
		// A pod may have to wait for another, and the control plane attaches nothing for one that it has forgotten.
		p := w.pods[uid]
		mayWait := strings.Contains(p.told, "another pod") || strings.Contains(p.told, "SELinux") || !p.inAPI && !p.ended
		w.Require(p.told == "ready" || mayWait, "converges", "%s is still %s", uid, p.told)
	}
	for _, uid := range w.sortedPods() {
		run("delete " + string(uid))
	}
	run("wait 3m")
	left := len(w.pods) + len(w.mounted) + len(w.files) + len(w.inUse) + len(w.attached)
	run("show")
	w.Require(left == 0, "undone-in-order", "something is left of pods that have gone")
	return &w.Log
}
