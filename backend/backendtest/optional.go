package backendtest

import (
	"context"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

func optionalCases() []testCase {
	return []testCase{
		{"Admitter", admitter},
		{"ClaimMounter", claimMounter},
		{"Watcher", watcher},
		{"Imager", imager},
		{"Commander", commander},
		{"Prober", prober},
		{"Checkpointer", checkpointer},
	}
}

func admitter(h *harness) {
	admitter := need[backend.Admitter](h)
	p := h.newPod(Program{})
	h.succeeds("Admit of a plain pod", admitter.Admit(p.spec))
	p.requireGone()
}

// claimMounter mounts nothing, since only the backend knows a volume that it can reach.
func claimMounter(h *harness) {
	need[backend.ClaimMounter](h)
	claim := &v1.PersistentVolumeClaim{Spec: v1.PersistentVolumeClaimSpec{VolumeName: "pv"}}
	for _, source := range []v1.PersistentVolumeSource{
		{CSI: &v1.CSIPersistentVolumeSource{Driver: "absent.test", VolumeHandle: "h"}}, {NFS: &v1.NFSVolumeSource{}}, {Local: &v1.LocalVolumeSource{}},
	} {
		volume := &v1.PersistentVolume{Spec: v1.PersistentVolumeSpec{PersistentVolumeSource: source}}
		claimBefore, volumeBefore := claim.DeepCopy(), volume.DeepCopy()
		first := need[backend.ClaimMounter](h).MountsClaim(claim, volume)
		h.require(reflect.DeepEqual(claim, claimBefore) && reflect.DeepEqual(volume, volumeBefore), "MountsClaim has modified its arguments")
		// Otherwise a running pod's volume would change hands when the agent restarts.
		h.restart()
		h.require(need[backend.ClaimMounter](h).MountsClaim(claim, volume) == first, "MountsClaim gave %t, and %t in a new instance", first, !first)
	}
}

// watcher allows no lost change: nothing here is under load.
func watcher(h *harness) {
	need[backend.Watcher](h)
	p, c := h.running(Program{Code: 4})
	h.restart()
	watcher := need[backend.Watcher](h)
	ctx, cancel := context.WithCancel(h.ctx)
	defer cancel()
	var subscribed, ended, reported, wrong atomic.Bool
	watch := h.async(func() error {
		defer ended.Store(true)
		return watcher.Watch(ctx, func() { subscribed.Store(true) }, func(change backend.Change) {
			// A suspect's ID may come without its runtime's name.
			if change.Suspect != "" && strings.HasSuffix(c.ID, change.Suspect) {
				reported.Store(true)
			}
			for _, changed := range change.Pod.Containers {
				if changed.ID == c.ID && changed.State == backend.Exited {
					wrong.CompareAndSwap(false, change.Pod.Ref.UID != p.ref.UID || changed.Exit == nil || changed.Exit.Code != 4)
					reported.Store(true)
				}
			}
		})
	})
	h.eventually("Watch has subscribed", func() bool { return subscribed.Load() || ended.Load() })
	p.inspect()
	p.stop(time.Hour)
	h.eventually("Watch reports the exit", func() bool { return reported.Load() || ended.Load() })
	if ended.Load() {
		h.failsWith(backend.ErrUnsupported, "a Watch that ended by itself", watch())
		return
	}
	h.require(!wrong.Load(), "Watch reported the exit without its pod or its code")
	cancel()
	h.eventually("Watch returns, as its context has ended", ended.Load)
}

func imager(h *harness) {
	images := need[backend.Imager](h)
	spec := h.newPod(Program{}).containerSpec(0)
	found, err := images.FindImage(h.ctx, backend.ImageSpec{Name: h.cfg.Image, Sandbox: spec.Sandbox})
	h.succeeds("FindImage of an image that is present", err)
	h.require(found.ID != "" && found.ID == spec.Image.ID, "the image's ID was %q and is %q", spec.Image.ID, found.ID)
	_, err = images.FindImage(h.ctx, backend.ImageSpec{Name: "backendtest.invalid/never-pulled:1", Sandbox: spec.Sandbox})
	h.failsWith(backend.ErrAbsent, "FindImage of an absent image", err)
}

func commander(h *harness) {
	commander := need[backend.Commander](h)
	p, _ := h.running(Program{})
	run := func(timeout time.Duration, argv ...string) backend.CommandResult {
		result, err := commander.Command(h.ctx, p.key(0), argv, timeout)
		h.succeeds("Command "+argv[0], err)
		return result
	}
	got := run(0, "echo", "$a  b")
	h.require(got.Code == 0 && !got.TimedOut && string(got.Output) == "$a  b\n", "echo gave %+v", got)
	got = run(time.Hour, "false")
	h.require(got.Code == 1 && !got.TimedOut, "false gave %+v", got)
	got = run(200*time.Millisecond, "sleep", "600")
	h.require(got.TimedOut, "a command that outlasted its timeout gave %+v", got)
	_, err := commander.Command(h.ctx, p.key(0), []string{"/no/such/command"}, time.Hour)
	h.failsWith(backend.ErrPermanent, "a Command that cannot start", err)

	h.require(p.stop(time.Hour).Exit.Code == 0, "commands disturbed the container")
	for attempt, what := range []string{"an exited", "an absent"} {
		_, err = commander.Command(h.ctx, p.key(uint32(attempt)), []string{"false"}, time.Hour)
		h.require(err != nil, "Command in %s container gave a result", what)
	}
}

func prober(h *harness) {
	prober := need[backend.Prober](h)
	p, _ := h.running(Program{})
	action := &v1.ExecAction{Command: []string{"echo"}}
	probe := &v1.Probe{ProbeHandler: v1.ProbeHandler{Exec: action}, TimeoutSeconds: 30}
	result, err := prober.Probe(h.ctx, p.key(0), backend.Readiness, probe)
	h.require(err == nil && result.Passed, "a probe that must pass gave %+v and %v", result, err)
	h.succeeds("Hook", prober.Hook(h.ctx, p.key(0), backend.PostStart, &v1.LifecycleHandler{Exec: action}))
	p.stop(time.Hour)
	result, err = prober.Probe(h.ctx, p.key(0), backend.Readiness, probe)
	h.require(err != nil || !result.Passed, "a probe of an exited container passed")
}

// checkpointer lets a checkpoint fail, since it needs tools that a machine may lack.
func checkpointer(h *harness) {
	checkpointer := need[backend.Checkpointer](h)
	p, before := h.running(Program{})
	if path, err := checkpointer.Checkpoint(h.ctx, p.key(0), 0); err != nil {
		h.t.Logf("no archive is checked, since Checkpoint failed: %v", err)
	} else {
		archive, err := os.Stat(path)
		h.require(err == nil && archive.Size() > 0, "Checkpoint gave the path %q, which holds no archive: %v", path, err)
		h.succeeds("removing the archive", os.Remove(path))
	}
	now := p.inspectOne()
	h.require(now.ID == before.ID && now.State == backend.Running, "Checkpoint left %+v, want %s running", now, before.ID)
	_, err := checkpointer.Checkpoint(h.ctx, p.key(1), 0)
	h.failsWith(backend.ErrAbsent, "Checkpoint of an absent container", err)
}
