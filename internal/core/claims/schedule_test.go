package claims_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/keelet/keelet/internal/testing/transcript"
)

func TestSchedules(t *testing.T) {
	transcript.Schedules{Count: 2000, Generate: schedule, Play: play}.Run(t)
}

func schedule(seed uint64) (commands []string) {
	random := rand.New(rand.NewPCG(seed, 0))
	pick := func(texts ...string) string { return texts[random.IntN(len(texts))] }
	// Few claims and devices, so that pods meet on them.
	var kinds []string
	for range 4 {
		kinds = append(kinds, pick("a", "a", "a2", "b", "c")+"="+pick("d0", "d0", "d1", "d0,d1", "d1,other0", "other0", "shared0"))
	}
	pods := 0
	for range 10 + random.IntN(40) {
		pod := fmt.Sprintf("p%02d", pods-1-random.IntN(min(pods, 3)+1))
		switch random.IntN(12) {
		case 0, 1, 2:
			commands = append(commands, fmt.Sprintf("pod p%02d %s %s", pods, pick(kinds...), pick("", "", pick(kinds...))))
			pods++
		case 3, 4, 5:
			commands = append(commands, pick("stop ", "stop ", "stop ", "force-delete ", "force-delete ", "force-delete ", "vanish ")+pod)
		case 6, 7:
			commands = append(commands, "answer "+pick("prepare", "unprepare")+" "+pick("", "", "hang", "refuse", "omit", "fail", "fail-after", "time-out"))
		case 8:
			commands = append(commands, "wait "+pick("1s", "10s", "40s"))
		case 9, 10:
			commands = append(commands, pick("restart-agent", "restart-agent", "restart-agent", "restart-agent", "kill-agent", "reboot", "lose-checkpoint", "land"))
		case 11:
			commands = append(commands, pick("driver down", "driver up", "api down", "api up", "answer save", "answer save "+pick("hang", "fail", "fail-after")))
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
	run("api up", "answer save")
	for _, uid := range w.sortedPods() {
		// The stop of one pod can complete the release of another.
		if p := w.pods[uid]; p != nil && !p.inAPI {
			run("stop " + string(uid))
		}
	}
	run("pod last last=other-last", "wait 10s")
	if w.Broken == "" {
		w.Require(w.pods["last"].running, "plugin-only-delays", "a pod waits for a driver that it does not need")
	}

	clear(w.answers)
	run("land", "driver up", "wait 1m")
	for _, uid := range w.sortedPods() {
		w.Require(w.pods[uid].told == "ready", "converges", "%s still waits: %s", uid, w.pods[uid].told)
	}
	for _, uid := range w.sortedPods() {
		run("stop " + string(uid))
	}
	run("wait 1m", "show")
	w.Require(len(w.pods)+len(w.prepared)+len(w.owed)+len(w.checkpoint) == 0, "undone-in-order", "something is left of pods that have gone")
	return &w.Log
}
