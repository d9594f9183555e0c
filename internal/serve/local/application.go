package local

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"

	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
)

// Application is how the workloads and Services of `keelet run` stand.
type Application struct {
	workloads.State
	// URLs has where each Service answers on this machine, by NAMESPACE/NAME.
	URLs map[string][]string `json:"urls,omitzero"`
	// Labels has the objects' own, by [manifest.Key.String].
	Labels map[string]map[string]string `json:"labels,omitzero"`
	// Started is set once the manifests have been read and accepted.
	Started bool `json:"started,omitzero"`
	// PID is the agent's.
	PID int `json:"pid"`
}

// URLsOf returns where a Service answers on this machine.
func (a Application) URLsOf(s workloads.Service) []string { return a.URLs[s.Namespace+"/"+s.Name] }

// Run is what `keelet run` offers beside its pods.
type Run interface {
	// Application also returns a channel that is closed when there may be a newer one.
	Application() (Application, <-chan struct{})
	Restart(ctx context.Context, key manifest.Key) error
	RunAgain(ctx context.Context, key manifest.Key) error
	// Stop begins the end of the run. With kill the pods get no grace period.
	Stop(ctx context.Context, kill bool) error
	// Output writes the latest of what the run has shown, and with follow all that comes after.
	Output(ctx context.Context, follow bool, out io.Writer) error
}

// Offer makes the server answer for a run. It must precede [Server.Run].
func (s *Server) Offer(run Run) { s.run = run }

const (
	verbApplication     verb = "application"
	verbRestartWorkload verb = "restart-workload"
	verbRunAgain        verb = "run-again"
	verbStop            verb = "stop"
	verbKill            verb = "kill"
	verbOutput          verb = "output"
)

// runVerbs answer the requests that only `keelet run` takes.
var runVerbs = map[verb]func(*session, context.Context) error{
	verbApplication:     (*session).sendApplication,
	verbRestartWorkload: func(s *session, ctx context.Context) error { return s.run.Restart(ctx, s.request.Workload) },
	verbRunAgain:        func(s *session, ctx context.Context) error { return s.run.RunAgain(ctx, s.request.Workload) },
	verbStop:            func(s *session, ctx context.Context) error { return s.stop(ctx, false) },
	verbKill:            func(s *session, ctx context.Context) error { return s.stop(ctx, true) },
	verbOutput: func(s *session, ctx context.Context) error {
		return s.run.Output(ctx, s.request.Watch, stream{s.wire, frameStdout})
	},
}

var errNoRun = errors.New("this agent is a cluster's node, and knows only its pods")

func (s *session) sendApplication(ctx context.Context) error {
	for {
		application, changed := s.run.Application()
		if err := s.wire.sendJSON(frameWorkloads, application); err != nil || !s.request.Watch {
			return err
		}
		// A watch is complete when the agent stops.
		if !wait.For(ctx, watchPace) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// stop answers when the run has ended.
func (s *session) stop(ctx context.Context, kill bool) error {
	if err := s.run.Stop(ctx, kill); err != nil && ctx.Err() == nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// Application returns the workloads and Services.
func (c Client) Application(ctx context.Context) (application Application, err error) {
	var text bytes.Buffer
	if err := c.ask(ctx, request{Verb: verbApplication}, &text); err != nil {
		return application, err
	}
	err = json.Unmarshal(text.Bytes(), &application)
	return application, err
}

// WatchApplication gives what Application would, now and after changes, until the agent stops.
func (c Client) WatchApplication(ctx context.Context, changed func(Application) error) error {
	_, err := c.call(ctx, request{Verb: verbApplication, Watch: true}, nil, func(_ frameKind, payload []byte) error {
		var application Application
		if err := json.Unmarshal(payload, &application); err != nil {
			return err
		}
		return changed(application)
	})
	return err
}

// RestartWorkload replaces a workload's pods by a rollout.
func (c Client) RestartWorkload(ctx context.Context, key manifest.Key) error {
	return c.ask(ctx, request{Verb: verbRestartWorkload, Workload: key}, io.Discard)
}

// RunAgain starts a Job anew, or makes a Job of a CronJob.
func (c Client) RunAgain(ctx context.Context, key manifest.Key) error {
	return c.ask(ctx, request{Verb: verbRunAgain, Workload: key}, io.Discard)
}

// Stop ends a run, and returns when its pods have gone. With kill they get no grace period.
func (c Client) Stop(ctx context.Context, kill bool) error {
	if kill {
		return c.ask(ctx, request{Verb: verbKill}, io.Discard)
	}
	return c.ask(ctx, request{Verb: verbStop}, io.Discard)
}

// Output writes the latest of what a run has shown, and with follow all that comes after.
func (c Client) Output(ctx context.Context, follow bool, out io.Writer) error {
	return c.ask(ctx, request{Verb: verbOutput, Watch: follow}, out)
}

func (c Client) ask(ctx context.Context, req request, out io.Writer) error {
	_, err := c.call(ctx, req, nil, copyTo(out, out))
	// An agent from before these requests takes each for one about a pod.
	if err != nil && err.Error() == podGone {
		return errEarlierRelease
	}
	return err
}

var errEarlierRelease = errors.New("the agent is of an earlier release, which does not know this request: end it with Ctrl-C, or with kill -9 to keep its pods")

// Answers reports whether there is an agent.
func (c Client) Answers(ctx context.Context) bool {
	conn, err := c.dial(ctx)
	return err == nil && conn.Close() == nil
}
