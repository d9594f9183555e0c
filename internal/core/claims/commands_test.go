package claims_test

import (
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/claims"
)

// run carries out one command. testdata/README.md describes them.
func (w *world) run(command string) {
	w.Out.WriteString("> " + command + "\n")
	command, w.quiet = strings.CutPrefix(command, "quietly ")
	verb, rest, _ := strings.Cut(command, " ")
	args := append(strings.Fields(rest), "", "")
	if !w.runOnPods(verb, args) && !w.runOnNode(verb, args) {
		panic("no such command: " + command)
	}
	w.settle()
}

func (w *world) runOnPods(verb string, args []string) bool {
	uid := types.UID(args[0])
	p := w.pods[uid]
	switch {
	case verb == "pod":
		w.addPod(uid, args[1:len(args)-2])
	case verb != "stop" && verb != "force-delete" && verb != "vanish":
		return false
	case p == nil:
	case verb == "force-delete":
		p.inAPI = false
	case verb == "vanish":
		w.killAgent()
		delete(w.pods, uid)
	case !p.ended:
		p.running, p.ended, p.asked, p.told = false, true, false, ""
	}
	return true
}

func (w *world) runOnNode(verb string, args []string) bool {
	switch verb {
	case "wait":
		d, _ := time.ParseDuration(args[0])
		w.wait(d)
	case "answer":
		w.answers[args[0]] = args[1]
	case "land":
		w.landLate(part{})
	case "driver":
		if w.stopDriver(); args[0] == "up" {
			w.lastEndpoint++
			w.endpoint = w.lastEndpoint
			w.registerDrivers()
		}
	case "health":
		w.showsHealth = true
		report := claims.Report{Pool: "pool", Device: args[0], Health: v1.ResourceHealthStatus(args[1])}
		w.send(claims.Health{Endpoint: claims.Endpoint{ID: w.endpoint, Driver: mainDriver}, Reports: []claims.Report{report}})
	case "api":
		w.apiDown = args[0] == "down"
	case "kill-agent":
		w.killAgent()
	case "restart-agent":
		w.killAgent()
		w.startAgent()
	case "lose-checkpoint":
		w.killAgent()
		w.loseCheckpoint()
	case "reboot":
		w.killAgent()
		w.late = nil
		clear(w.prepared)
		for _, p := range w.pods {
			p.running = false
		}
	case "show":
		var stored []types.UID
		for _, s := range w.checkpoint {
			stored = append(stored, s.UID)
		}
		w.print("prepared %v, in the checkpoint %v", sortedParts(w.prepared), stored)
	default:
		return false
	}
	return true
}

// killAgent leaves the drivers working on the calls that they have.
func (w *world) killAgent() {
	for _, c := range w.pending {
		w.late = append(w.late, c.work...)
	}
	w.machine, w.pending = nil, nil
}
