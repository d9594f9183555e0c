package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend/host"
	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/app/standalone"
	"github.com/keelet/keelet/internal/app/standalone/display"
	"github.com/keelet/keelet/internal/app/standalone/spool"
	"github.com/keelet/keelet/internal/backends/cri"
	"github.com/keelet/keelet/internal/serve/local"
)

const (
	stateDirHelp = "~/.local/state/keelet"
	// echo is the time within which a second signal is a copy of the first, sent
	// to the process and then to its group.
	echo = 20 * time.Millisecond
	// lastWait bounds the wait for the reader of the log, and for anything at all after
	// the last interrupt.
	lastWait = time.Second
)

var backendChecks = standalone.Checks{Host: new(host.Backend).Admit, Containers: cri.Check}

var pullPolicies = map[string]v1.PullPolicy{"": "", "never": v1.PullNever, "missing": v1.PullIfNotPresent, "always": v1.PullAlways}

type runFlags struct {
	place
	input      inputFlags
	containers containerFlags
	pull       string
	verbose    bool
	noSummary  bool

	background, wait bool
	timeout          time.Duration
	// detached is set in the agent that runs in the background.
	detached bool
	// down and force are for `keelet down`, which is a run with no manifests.
	down, force bool
}

func runCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run PATH...",
		Short: "Run the pods of manifests on this machine, with no cluster",
		Long: `Run the pods of manifests on this machine, with no cluster.

A PATH is a file, a directory, or - for standard input. A directory with a
kustomization is built, and a chart is rendered. Saved changes apply at once.
Ctrl-C stops the pods gracefully, and a second one kills them. The command ends
when every pod has finished, with status 0 only if all succeeded.`,
		Example: "  keelet run pod.yaml\n  keelet run ./chart --values dev.yaml --image shop/api=api:dev",
		Args:    flags.input.needsPaths,
		RunE:    flags.run,
	}
	flags.root.register(cmd, projectRootHelp)
	flags.input.register(cmd)
	flags.containers.registerChoices(cmd)
	flags.registerForRun(cmd)
	cmd.Flags().BoolVarP(&flags.background, "detach", "d", false, "go on in the background, until keelet down")
	cmd.Flags().BoolVar(&flags.wait, "wait", false, "like --detach, but return once every workload is ready, or one has failed")
	cmd.Flags().DurationVar(&flags.timeout, "timeout", 10*time.Minute, "how long --wait waits, or 0 for no limit")
	cmd.Flags().BoolVar(&flags.noSummary, "no-summary", false, "show no summary under the output on a terminal")
	cmd.Flags().StringVar(&flags.containers.ociRuntime, "oci-runtime", "", "the program with which oci runs containers (default crun, else runc)")
	cmd.Flags().StringVar(&flags.pull, "pull", "", "never, missing or always, in place of every imagePullPolicy")
	cmd.Flags().StringVar(&flags.containers.endpoint, "container-runtime-endpoint", "", "the socket of containerd or CRI-O (default $"+endpointVariable+", else the usual sockets)")
	cmd.Flags().StringVar(&flags.containers.cgroupDriver, "cgroup-driver", "", "cgroupfs or systemd, for a runtime that does not name its own (default as in containerd's configuration, else cgroupfs)")
	cmd.Flags().BoolVar(&flags.verbose, "verbose", false, "write the agent's own log to standard error")
	fixedCompletions(cmd, "pull", "never", "missing", "always")
	fixedCompletions(cmd, "cgroup-driver", "cgroupfs", "systemd")
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, paths []string) error {
	if f.timeout < 0 || cmd.Flags().Changed("timeout") && !f.wait {
		return errors.New("--timeout needs --wait, and a duration from 0 on")
	}
	if err := f.check(); err != nil {
		return err
	}
	manifests, err := f.input.loader(cmd, paths)
	if err != nil {
		return err
	}
	if manifests.Streams, err = inheritStreams(); err != nil {
		return err
	}
	root, named, err := f.forRun(cmd, manifests)
	if err != nil {
		return err
	}
	if f.detached = becomeDetached(cmd); !f.detached && (f.background || f.wait) {
		return f.detach(cmd, root, manifests)
	}
	for {
		if err := f.runOnce(cmd, root, named, manifests); !errors.Is(err, standalone.ErrRestart) {
			return err
		}
	}
}

func (f *runFlags) check() error {
	if _, known := pullPolicies[f.pull]; !known {
		return fmt.Errorf("--pull: want never, missing or always, not %q", f.pull)
	}
	return f.containers.check(f.input.namespace)
}

// lockRoot takes a run's root, and notes whose it is.
func (f *runFlags) lockRoot(root standalone.Root) (*local.Root, error) {
	lock, err := local.Lock(root.Dir)
	if root.Project == "" {
		return lock, err
	}
	if inUse, ok := errors.AsType[*local.InUseError](err); ok {
		return nil, fmt.Errorf("another keelet%s is running %s: end it with `keelet down`, or give this one a --project name", inUse.Holder, describeRoot(root))
	} else if err != nil {
		return nil, err
	}
	stateDir, err := f.root.resolve()
	if err == nil {
		err = root.Save(stateDir)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

func (f *runFlags) runOnce(cmd *cobra.Command, root standalone.Root, project standalone.Project, manifests *files.Loader) error {
	lock, err := f.lockRoot(root)
	if err != nil {
		return err
	}
	defer lock.Close()
	// The directory's path marks this agent's sandboxes, so it must have one spelling.
	dir, err := filepath.EvalSymlinks(root.Dir)
	if err != nil {
		return err
	}
	work := standalone.WorkDir(dir)
	if err := os.MkdirAll(work, 0o700); err != nil {
		return err
	}

	// The display shows the pods' problems, which is most of what the log has.
	level := slog.LevelError
	if f.verbose {
		level = slog.LevelDebug
	}
	// The agent must not wait for a reader of its log.
	logOutput := spool.New(cmd.ErrOrStderr(), spool.Options{})
	defer func() {
		select {
		case <-logOutput.Flushed():
		case <-time.After(lastWait):
		}
	}()
	log := slog.New(slog.NewTextHandler(logOutput, &slog.HandlerOptions{Level: level}))
	processes, err := host.New(host.Options{RootDir: filepath.Join(work, "host"), Log: log})
	if err != nil {
		return err
	}
	defer processes.Close()
	run := standalone.Config{
		Manifests: manifests, Project: project, RootDir: dir, Root: lock, Pull: pullPolicies[f.pull], MaxReplicas: f.input.replicas,
		Host: processes, Checks: backendChecks, Stay: f.detached, Down: f.down, Kill: f.force,
		Out: cmd.OutOrStdout(), Terminal: describeTerminal(cmd.OutOrStdout()), Log: log,
	}
	containers := runContainers{containerFlags: f.containers, root: dir, log: log}
	closeContainers, err := containers.open(cmd.Context(), &run)
	if err != nil {
		return err
	}
	defer func() {
		if err := closeContainers(); err != nil {
			log.Warn("cannot close the container backend", "error", err)
		}
	}()

	interrupts, release := catchInterrupts()
	defer release()
	run.Interrupts = interrupts
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	// The agent's log would be written over the summary.
	run.Summary, run.Resized = !f.noSummary && !f.verbose && !f.down, resized
	outcome, err := standalone.Run(cmd.Context(), run)
	if err != nil || outcome.Succeeded || f.down {
		return err
	}
	if number, ok := outcome.Interrupt.(syscall.Signal); ok {
		return exitStatusError(128 + number)
	}
	return exitStatusError(1)
}

func describeTerminal(out io.Writer) display.Terminal {
	described := display.Terminal{Colour: wantsColour(out)}
	if fd, ok := terminalOf(out); ok && os.Getenv("TERM") != "dumb" {
		described.Size = func() (int, int) {
			width, height, _ := term.GetSize(fd)
			return cmp.Or(max(width, 0), 80), cmp.Or(max(height, 0), 24)
		}
	}
	return described
}

// catchInterrupts passes on three requests to stop. The process ends soon after the
// third, even if it cannot write its last output.
func catchInterrupts() (interrupts <-chan os.Signal, release func()) {
	const handled = 3
	caught, passed, done := make(chan os.Signal, handled), make(chan os.Signal, handled), make(chan struct{})
	signal.Notify(caught, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // As under nohup.
		signal.Notify(caught, syscall.SIGHUP)
	}
	// With this, a closed pipe fails the write instead of ending the process.
	pipes := make(chan os.Signal, 1)
	signal.Notify(pipes, syscall.SIGPIPE)
	go func() {
		defer signal.Stop(caught)
		var last time.Time
		for count := 0; count < handled; {
			select {
			case <-done:
				return
			case received := <-caught:
				// A closing terminal may hang up more than once.
				if time.Since(last) > echo && (received != syscall.SIGHUP || count == 0) {
					last = time.Now()
					passed <- received
					count++
				}
			}
		}
		time.AfterFunc(lastWait, func() { os.Exit(1) })
	}()
	return passed, func() {
		close(done)
		signal.Stop(pipes)
	}
}
