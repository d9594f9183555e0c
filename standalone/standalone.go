// Package standalone runs manifests on a backend of your own, with no cluster, as the command
// `keelet run` does on containers. It is the quickest way to try a backend, and to test one
// with real workloads.
//
//	result, err := standalone.Run(ctx, standalone.Config{Backend: mine, Paths: []string{"pod.yaml"}, Output: os.Stdout})
//
// It runs Pods and the workloads that make them, with their ConfigMaps, Secrets, probes and hooks.
// It handles no signal and needs no root.
package standalone

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/source/files"
	run "github.com/keelet/keelet/internal/app/standalone"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/serve/local"
)

// Config describes a run. Backend is required, and so is one of Paths and Input.
type Config struct {
	// Backend runs every pod, whatever its runtime class. It stays the caller's to close.
	// Pods that another run left in it are adopted or removed. A cluster's are left alone.
	Backend backend.Backend
	// Paths are files or directories of manifests. Changes to them apply while the pods run.
	Paths []string
	// Input holds manifests too, and is read to its end first. Messages call it <stdin>.
	Input io.Reader
	// Namespace is that of objects which name none. The default is "default".
	Namespace string

	// Output, if set, gets what `keelet run` prints: the pods' changes of state, the backend's
	// events, and the containers' output if it is a [backend.Logger]. A failed write stops the run.
	Output io.Writer
	// Changed, if set, is given the state whenever that may have changed, one call at a time. The
	// pods do not wait for it, so a slow one misses states. Run does wait for it.
	Changed func(State)

	// StateDir is a directory for this run alone, as the root directory of `keelet run`. It
	// keeps the claims' data, and lets the next run adopt the pods if the program dies.
	// The default is a temporary one, which is removed at the end.
	StateDir string
	// StopTimeout is how long the pods may take to stop once the context has ended. They are then
	// killed, and Run fails if that takes as long again. The default is one minute.
	StopTimeout time.Duration
	// Log is the agent's own. It defaults to no logging.
	Log *slog.Logger
}

// Result is how a run ended.
type Result struct {
	// Succeeded means that every workload did. One that was stopped has if its containers exited with 0.
	Succeeded bool
	// Pods are the workloads' last ones, with their final statuses, by namespace and name.
	Pods []*v1.Pod
}

// Run runs the manifests until every pod has finished, or until the context ends, which stops the
// pods gracefully. It then removes them from the backend.
//
// A pod that fails is no error, but a [Result]. Run fails on a wrong Config or manifest, a directory
// that it cannot use, and pods that it cannot remove within StopTimeout.
func Run(ctx context.Context, config Config) (_ Result, err error) {
	if err := config.validate(); err != nil {
		return Result{}, err
	}
	if config.StateDir == "" {
		if config.StateDir, err = os.MkdirTemp("", "keelet-run-"); err != nil {
			return Result{}, fmt.Errorf("making a state directory: %w", err)
		}
		defer func() {
			if !errors.Is(err, errNotRemoved) { // Otherwise pods may still use its claims.
				err = errors.Join(err, run.RemoveRoot(config.StateDir))
			}
		}()
	}
	manifests, err := config.loader()
	if err != nil {
		return Result{}, err
	}
	root, err := local.Lock(config.StateDir)
	if _, inUse := errors.AsType[*local.InUseError](err); inUse {
		return Result{}, fmt.Errorf("StateDir: another run is using %s", config.StateDir)
	} else if err != nil {
		return Result{}, fmt.Errorf("StateDir: %w", err)
	}
	defer root.Close()
	return config.run(ctx, manifests, root)
}

func (c *Config) validate() error {
	var errs []error
	if c.Backend == nil {
		errs = append(errs, errors.New("no Backend is given"))
	}
	if len(c.Paths) == 0 && c.Input == nil {
		errs = append(errs, errors.New("no manifests are given: set Paths or Input"))
	}
	if slices.Contains(c.Paths, files.Stdin) {
		errs = append(errs, errors.New(`a path is "-": give standard input as Input`))
	}
	// The command waits for a directory to appear, and says so. A program may show no output.
	for _, path := range c.Paths {
		if _, err := os.Stat(path); err != nil && path != files.Stdin {
			errs = append(errs, fmt.Errorf("a path of the manifests: %w", err))
		}
	}
	if c.Namespace != "" {
		for _, cause := range content.IsDNS1123Label(c.Namespace) {
			errs = append(errs, fmt.Errorf("the Namespace %q: %s", c.Namespace, cause))
		}
	}
	if c.StopTimeout < 0 {
		errs = append(errs, errors.New("StopTimeout: must not be negative"))
	}
	return errors.Join(errs...)
}

func (c *Config) loader() (*files.Loader, error) {
	loader := &files.Loader{Paths: c.Paths, Options: manifest.Options{Namespace: cmp.Or(c.Namespace, metav1.NamespaceDefault)}}
	if c.Input == nil {
		return loader, nil
	}
	// It is read here, so that nothing reads it once Run has returned.
	text, err := io.ReadAll(io.LimitReader(c.Input, manifest.MaxSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading Input: %w", err)
	}
	loader.Paths, loader.Input = append(slices.Clone(c.Paths), files.Stdin), bytes.NewReader(text)
	return loader, nil
}

var errNotRemoved = errors.New("the backend may still have pods, because they did not stop in time")

func (c *Config) run(ctx context.Context, manifests *files.Loader, root *local.Root) (Result, error) {
	// The directory's path tells this run's pods from others', so it must have one spelling.
	dir, err := filepath.Abs(c.StateDir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return Result{}, fmt.Errorf("StateDir: %w", err)
	}
	admit := func(*v1.Pod) error { return nil }
	if admitter, ok := backend.As[backend.Admitter](c.Backend); ok {
		admit = admitter.Admit
	}
	control := run.NewControl()
	states := newStates(control)

	running, end := context.WithCancelCause(context.WithoutCancel(ctx))
	var background sync.WaitGroup
	background.Go(func() { states.follow(running, c.Changed) })
	background.Go(func() {
		select {
		case <-running.Done():
		case <-ctx.Done():
			states.keepPods()
			c.stop(running, control)
			end(fmt.Errorf("%w; a run with the StateDir %s takes them over", errNotRemoved, dir))
		}
	})
	outcome, err := run.Run(running, run.Config{
		Manifests: manifests, RootDir: dir, Root: root, Containers: c.Backend,
		Checks: run.Checks{Host: admit, Containers: admit}, CheckContainers: func(context.Context) error { return nil },
		Control: control, Observer: states,
		Out: cmp.Or(c.Output, io.Discard), Log: cmp.Or(c.Log, slog.New(slog.DiscardHandler)),
	})
	end(nil)
	background.Wait()
	return Result{Succeeded: outcome.Succeeded && err == nil, Pods: states.lastPods()}, withProblems(err)
}

// stop stops the pods and later kills them. It returns when the run has ended, or is overdue.
func (c *Config) stop(running context.Context, control *run.Control) {
	for _, kill := range []bool{false, true} {
		patience, cancel := context.WithTimeout(running, cmp.Or(c.StopTimeout, time.Minute))
		_ = control.Stop(patience, kill) // It fails only if the wait is over.
		<-patience.Done()
		cancel()
	}
}

// withProblems adds the manifests' errors, since the caller may have no Output.
func withProblems(err error) error {
	if refusal, ok := errors.AsType[*run.StartError](err); ok {
		for _, problem := range refusal.Problems {
			if problem.Severity == manifest.Error {
				err = errors.Join(err, errors.New(problem.String()))
			}
		}
	}
	return err
}
