// Package handback readies a node for a kubelet. It stops the static pods that the
// kubelet would kill, with their hooks and grace periods, and touches no other pod.
package handback

import (
	"context"
	"errors"
	"log/slog"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/agent/source"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Stop ends the recorded pods as if their manifests had been removed, and returns once
// nothing is left of them. The caller holds the root directory's lock.
func Stop(ctx context.Context, runtime backend.Backend, storage podenv.Storage, store record.Store, pods []*lifecycle.Record, log *slog.Logger) error {
	stopper, err := agent.New(agent.Config{
		Backends: map[string]backend.Backend{"": runtime},
		Sources:  []source.Source{dropAll(podspec.SourceFile), dropAll(podspec.SourceURL)},
		Env:      podenv.New(podenv.Config{Storage: storage, Log: log}),
		Store:    chosen{store, pods},
		Log:      log,
	})
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	changes, ended := stopper.Changes(running), make(chan error, 1)
	go func() { ended <- stopper.Run(running) }()
	for !stopper.Idle() {
		select {
		case <-changes:
		case err := <-ended:
			return errors.Join(err, ctx.Err())
		}
	}
	stop()
	return <-ended
}

// chosen hides the other pods' records from the agent.
type chosen struct {
	record.Store
	records []*lifecycle.Record
}

func (c chosen) Load() ([]*lifecycle.Record, []error) { return c.records, nil }

// dropAll is a source that drops its recorded pods. It never gives a whole list, so
// the agent takes no other pod of the runtime for an orphan.
type dropAll podspec.Source

func (d dropAll) Kind() podspec.Source { return podspec.Source(d) }

func (dropAll) Run(ctx context.Context, sink source.Sink) error {
	for _, pod := range sink.Known() {
		sink.Gone(pod.UID)
	}
	<-ctx.Done()
	return nil
}
