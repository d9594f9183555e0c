package backendtest

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

func optionalCases() []testCase {
	return []testCase{
		{"Admitter", admitter},
		{"Watcher", watcher},
		{"Imager", imager},
		{"Logger", logger},
		{"LoggerFollows", loggerFollows},
		{"Commander", commander},
		{"Execer", execer},
		{"StreamServer", streamServer},
		{"Prober", prober},
		{"Meter", meter},
	}
}

func admitter(h *harness) {
	if admitter, ok := optional[backend.Admitter](h); ok {
		p := h.newPod(Program{})
		h.succeeds("Admit of a plain pod", admitter.Admit(p.spec))
		p.requireGone()
	}
}

// watcher allows no lost change: nothing here is under load.
func watcher(h *harness) {
	p, c := h.running(Program{Code: 4})
	h.restart()
	watcher, ok := optional[backend.Watcher](h)
	if !ok {
		return
	}
	ctx, cancel := context.WithCancel(h.ctx)
	defer cancel()
	var subscribed, ended, heard, wrong atomic.Bool
	watch := h.async(func() error {
		defer ended.Store(true)
		return watcher.Watch(ctx, func() { subscribed.Store(true) }, func(change backend.Change) {
			// A suspect's ID may come without its runtime's name.
			if change.Suspect != "" && strings.HasSuffix(c.ID, change.Suspect) {
				heard.Store(true)
			}
			for _, news := range change.Pod.Containers {
				if news.ID == c.ID && news.State == backend.Exited {
					wrong.CompareAndSwap(false, change.Pod.Ref.UID != p.ref.UID || news.Exit == nil || news.Exit.Code != 4)
					heard.Store(true)
				}
			}
		})
	})
	h.eventually("Watch has subscribed", func() bool { return subscribed.Load() || ended.Load() })
	p.inspect()
	p.stop(time.Hour)
	h.eventually("Watch reports the exit", func() bool { return heard.Load() || ended.Load() })
	if ended.Load() {
		h.failsWith(backend.ErrUnsupported, "a Watch that ended by itself", watch())
		return
	}
	h.require(!wrong.Load(), "Watch reported the exit without its pod or its code")
	cancel()
	h.eventually("Watch returns, as its context has ended", ended.Load)
}

func imager(h *harness) {
	images, ok := optional[backend.Imager](h)
	if !ok {
		return
	}
	spec := h.newPod(Program{}).containerSpec(0)
	found, err := images.FindImage(h.ctx, backend.ImageSpec{Name: h.cfg.Image, Sandbox: spec.Sandbox})
	h.succeeds("FindImage of an image that is present", err)
	h.require(found.ID != "" && found.ID == spec.Image.ID, "the image's ID was %q and is %q", spec.Image.ID, found.ID)
	_, err = images.FindImage(h.ctx, backend.ImageSpec{Name: "backendtest.invalid/never-pulled:1", Sandbox: spec.Sandbox})
	h.failsWith(backend.ErrAbsent, "FindImage of an absent image", err)
}

func logger(h *harness) {
	logger, ok := optional[backend.Logger](h)
	if !ok {
		return
	}
	both := h.newPod(Program{Exits: true, Stdout: "out\n", Stderr: "err\n"})
	p := h.newPod(Program{Exits: true, Stdout: "one\ntwo\nthree\n"})
	for _, each := range []*pod{both, p} {
		each.launch()
		each.awaitExit()
		each.stopSandbox()
		h.succeeds("ReleasePod", h.b.ReleasePod(h.ctx, each.ref))
	}
	stdout, stderr := both.logs(backend.LogOptions{})
	h.require(stdout == "out\n" && stderr == "err\n", "Logs gave %q and %q, want each stream's line", stdout, stderr)

	for option, c := range map[string]struct {
		opts backend.LogOptions
		want string
	}{
		"TailLines 2":    {backend.LogOptions{TailLines: new(int64(2))}, "two\nthree\n"},
		"TailLines 0":    {backend.LogOptions{TailLines: new(int64(0))}, ""},
		"LimitBytes":     {backend.LogOptions{LimitBytes: new(int64(5))}, "one\nt"},
		"a past Since":   {backend.LogOptions{Since: time.Now().Add(-time.Hour)}, "one\ntwo\nthree\n"},
		"a future Since": {backend.LogOptions{Since: time.Now().Add(time.Hour)}, ""},
		"Follow":         {backend.LogOptions{Follow: true}, "one\ntwo\nthree\n"},
	} {
		got, _ := p.logs(c.opts)
		h.require(got == c.want, "Logs with %s gave %q, want %q", option, got, c.want)
	}
	stdout, _ = both.logs(backend.LogOptions{Timestamps: true})
	stamp, text, _ := strings.Cut(stdout, " ")
	_, err := time.Parse(time.RFC3339Nano, stamp)
	h.require(err == nil && text == "out\n", "Logs with Timestamps gave %q", stdout)

	h.succeeds("RemoveContainer", h.b.RemoveContainer(h.ctx, p.key(0)))
	h.failsWith(backend.ErrAbsent, "Logs of a removed container", logger.Logs(h.ctx, p.key(0), backend.LogOptions{}, io.Discard, io.Discard))
}

func loggerFollows(h *harness) {
	logger, ok := optional[backend.Logger](h)
	if !ok {
		return
	}
	p, _ := h.running(Program{})
	follow := func(ctx context.Context, stdout io.Writer) error {
		return logger.Logs(ctx, p.key(0), backend.LogOptions{Follow: true}, stdout, io.Discard)
	}
	var stdout strings.Builder
	untilTheExit := h.async(func() error { return follow(h.ctx, &stdout) })

	brief, cancel := context.WithTimeout(h.ctx, 100*time.Millisecond)
	defer cancel()
	err := follow(brief, io.Discard)
	h.require(brief.Err() != nil, "following a running container ended by itself: %v", err)

	p.stop(time.Hour)
	h.succeeds("following until the exit", untilTheExit())
	h.require(stdout.String() == startedLine, "following gave %q, want %q", &stdout, startedLine)
}

func commander(h *harness) {
	commander, ok := optional[backend.Commander](h)
	if !ok {
		return
	}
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

func execer(h *harness) {
	execer, ok := optional[backend.Execer](h)
	if !ok {
		return
	}
	p, _ := h.running(Program{})
	input := strings.Repeat("binary \x00\xff\r\n", 20000)
	var stdout strings.Builder
	code, err := execer.Exec(h.ctx, p.key(0), []string{"cat"}, backend.Streams{Stdin: strings.NewReader(input), Stdout: &stdout, Stderr: io.Discard})
	h.succeeds("Exec", err)
	h.require(code == 0 && stdout.String() == input, "cat of %d bytes gave code %d and %d bytes", len(input), code, stdout.Len())
	code, err = execer.Exec(h.ctx, p.key(0), []string{"false"}, backend.Streams{Stdout: io.Discard})
	h.require(err == nil && code == 1, "false gave code %d and %v", code, err)

	brief, cancel := context.WithTimeout(h.ctx, 100*time.Millisecond)
	defer cancel()
	_, err = execer.Exec(brief, p.key(0), []string{"sleep", "600"}, backend.Streams{Stdout: io.Discard})
	h.require(err != nil && h.ctx.Err() == nil, "Exec did not end with its context")
	_, err = execer.Exec(h.ctx, p.key(1), []string{"false"}, backend.Streams{Stdout: io.Discard})
	h.failsWith(backend.ErrAbsent, "Exec in an absent container", err)
}

func streamServer(h *harness) {
	server, ok := optional[backend.StreamServer](h)
	if !ok {
		return
	}
	p, _ := h.running(Program{})
	opts := backend.StreamOptions{Stdout: true}
	exec, execErr := server.ExecURL(h.ctx, p.key(0), []string{"false"}, opts)
	attach, attachErr := server.AttachURL(h.ctx, p.key(0), opts)
	forward, forwardErr := server.PortForwardURL(h.ctx, p.sandboxSpec().Key, []int32{80})
	h.succeeds("asking for a stream", errors.Join(execErr, attachErr, forwardErr))
	h.require(exec.IsAbs() && attach.IsAbs() && forward.IsAbs(), "want absolute URLs, got %v, %v and %v", exec, attach, forward)
	_, err := server.ExecURL(h.ctx, p.key(1), []string{"false"}, opts)
	h.failsWith(backend.ErrAbsent, "ExecURL of an absent container", err)
}

func prober(h *harness) {
	prober, ok := optional[backend.Prober](h)
	if !ok {
		return
	}
	p, _ := h.running(Program{})
	action := &v1.ExecAction{Command: []string{"echo"}}
	probe := &v1.Probe{ProbeHandler: v1.ProbeHandler{Exec: action}, TimeoutSeconds: 30}
	result, err := prober.Probe(h.ctx, p.key(0), backend.Readiness, probe)
	h.require(err == nil && result.Passed, "a probe that must pass gave %+v and %v", result, err)
	h.succeeds("Hook", prober.Hook(h.ctx, p.key(0), &v1.LifecycleHandler{Exec: action}))
	p.stop(time.Hour)
	result, err = prober.Probe(h.ctx, p.key(0), backend.Readiness, probe)
	h.require(err != nil || !result.Passed, "a probe of an exited container passed")
}

func meter(h *harness) {
	meter, ok := optional[backend.Meter](h)
	if !ok {
		return
	}
	p, c := h.running(Program{})
	h.eventually("Stats shows the container's CPU and memory", func() bool {
		stats, err := meter.Stats(h.ctx, backend.StatsOptions{OnlyCPUAndMemory: true})
		h.succeeds("Stats", err)
		return slices.ContainsFunc(stats.Pods, func(pod backend.PodStats) bool {
			return pod.Ref == p.ref && slices.ContainsFunc(pod.Containers, func(s backend.ContainerStats) bool {
				return s.ID == c.ID && s.Name == c.Name && !s.Time.IsZero() && s.CPU != nil && s.Memory != nil && s.Memory.WorkingSet > 0
			})
		})
	})
}
