package backendtest

import (
	"context"
	"time"

	"github.com/keelet/keelet/backend"
)

const killedCode = 137

// A deadline of an hour is one that a case must not wait for: Config.Patience ends it first.
func stopCases() []testCase {
	return []testCase{
		{"StopReturnsAtTheExit", stopReturnsAtTheExit},
		{"StopKillsAtTheDeadline", stopKillsAtTheDeadline},
		{"StopBroughtForward", stopBroughtForward},
		{"StopBeforeStart", stopBeforeStart},
		{"StopSandboxKills", stopSandboxKills},
		{"RemoveFences", removeFences},
	}
}

func stopReturnsAtTheExit(h *harness) {
	p, _ := h.running(Program{Code: 7})
	p.exitedWith(p.stop(time.Hour), 7, "Error")
	p.exitedWith(p.inspectOne(), 7, "Error")
}

func stopKillsAtTheDeadline(h *harness) {
	// Runtimes count whole seconds, so a little rounding is allowed.
	const wait, early, late = time.Second, 200 * time.Millisecond, 10 * time.Second
	p, _ := h.running(Program{Stubborn: true})
	began := time.Now()
	p.exitedWith(p.stop(wait), killedCode, "Error")
	took := time.Since(began)
	h.require(took > wait-early && took < wait+late, "a stop with a deadline of %v took %v", wait, took)
}

func stopBroughtForward(h *harness) {
	p, _ := h.running(Program{Stubborn: true})
	ctx, cancel := context.WithTimeout(h.ctx, 200*time.Millisecond)
	defer cancel()
	firstStop := h.async(func() error {
		_, err := h.b.StopContainer(ctx, p.key(0), time.Now().Add(time.Hour))
		return err
	})
	// A stop in progress holds up no other call.
	p.listed()
	p.inspect()
	h.failsWith(backend.ErrUnknown, "a cancelled StopContainer", firstStop())
	h.require(p.inspectOne().State == backend.Running, "cancelling a stop killed the container before its deadline")
	p.exitedWith(p.stop(-time.Second), killedCode, "Error")
}

func stopBeforeStart(h *harness) {
	p := h.newPod(Program{})
	p.runSandbox()
	created := p.create(0)
	got := p.stop(time.Hour)
	h.require(got.ID == created.ID && got.State == backend.Created, "StopContainer of a created container gave %+v", got)
}

func stopSandboxKills(h *harness) {
	p, _ := h.running(Program{Stubborn: true})
	neighbour, _ := h.running(Program{})
	p.stopSandbox()
	p.exitedWith(p.inspectOne(), killedCode, "Error")
	h.require(neighbour.inspectOne().State == backend.Running, "StopSandbox ended another pod's container")
}

func removeFences(h *harness) {
	p, _ := h.running(Program{Stubborn: true})
	p.create(1)
	racingStart := h.async(func() error {
		_, err := h.b.StartContainer(h.ctx, p.key(1))
		return err
	})
	h.succeeds("RemoveContainer of a running container", h.b.RemoveContainer(h.ctx, p.key(0)))
	h.eventually("RemoveContainer succeeds beside a start", func() bool { return h.b.RemoveContainer(h.ctx, p.key(1)) == nil })
	_ = racingStart() // It may have won or lost.
	for attempt := range uint32(2) {
		_, err := h.b.StartContainer(h.ctx, p.key(attempt))
		h.failsWith(backend.ErrAbsent, "StartContainer of a removed container", err)
	}
	left := p.inspect().Containers
	h.require(len(left) == 0, "Inspect shows removed containers: %+v", left)
}
