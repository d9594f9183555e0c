// Package backendtest checks a backend against the contract of package backend:
// repeated and concurrent calls, adoption by a new instance, stop deadlines,
// error classes, teardown, and the optional interfaces that the backend has.
//
//	func TestContract(t *testing.T) {
//		backendtest.Run(t, backendtest.Config{
//			Image: "busybox",
//			Setup: func(t *testing.T) func() backend.Backend {
//				dir := t.TempDir()
//				return func() backend.Backend { return mybackend.New(dir) }
//			},
//		})
//	}
package backendtest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// Config describes the backend under test.
type Config struct {
	// Setup prepares a runtime for one case. The function that it returns opens
	// an instance of the backend on that runtime, as an agent does when it starts.
	// The suite closes an instance that is or wraps an io.Closer before it opens the next.
	// The runtime may hold other pods, which the suite leaves alone.
	Setup func(t *testing.T) (open func() backend.Backend)

	// Image has sh, cat, echo, false, ln and sleep, and for a PortForwarder or a PodDialer
	// busybox's nc. It is pulled if it is absent.
	Image string
	// SpareImage, if set, is an image that nothing uses. An ImageCollector that is
	// also an Imager must pull it and remove it. The suite removes no other.
	SpareImage string
	// PodCIDRs are the ranges that a PodCIDRSetter is given, and must take its
	// pods' addresses from. No other backend needs them.
	PodCIDRs []string
	// Prepare, if set, adjusts each pod before the backend sees it.
	Prepare func(pod *v1.Pod)
	// RootEnv names the variable, if there is one, that holds the directory
	// under which a container finds its mount paths.
	RootEnv string

	// Emulate is for a backend that runs no shell. It must make the pod's
	// container behave as the program says. The cases that need a shell are then
	// left out; commands, if the backend has them, must include cat, echo, false
	// and sleep.
	Emulate func(pod *v1.Pod, container *v1.Container, program Program)

	// Synctest runs each case, with its Setup, on testing/synctest's fake clock.
	Synctest bool
	// Patience bounds each case. Default 1 minute.
	Patience time.Duration
}

// Program is what a case needs a container to do. The zero value runs until it
// gets the stop signal, and then exits with 0.
type Program struct {
	// Stdout and Stderr are printed first.
	Stdout, Stderr string
	// Exits makes it end by itself, after RunFor.
	Exits  bool
	RunFor time.Duration
	// Code is its exit code, whether it ends by itself or on the signal.
	Code int32
	// Stubborn makes it ignore the stop signal.
	Stubborn bool
	// Unstartable makes its command one that does not exist.
	Unstartable bool
	// Echoes makes it copy its input to its output. Only an Attacher is asked to.
	Echoes bool
	// EchoPort, if it is not zero, is a TCP port on which it sends back what it
	// receives. Only a PortForwarder or a PodDialer is asked to.
	EchoPort int32
}

// command is the program for a POSIX shell.
func (p Program) command() []string {
	if p.Unstartable {
		return []string{"/no/such/command"}
	}
	onSignal, rest := fmt.Sprint("exit ", p.Code), "sleep 600 & wait"
	if p.Stubborn {
		onSignal = ""
	}
	if p.Exits {
		rest = fmt.Sprintf("sleep %g; exit %d", p.RunFor.Seconds(), p.Code)
	}
	if p.Echoes { // A shell gives a background command no input, unless it is told to.
		rest = "exec 3<&0; cat <&3 & " + rest
	}
	if p.EchoPort != 0 {
		rest = fmt.Sprintf("while :; do nc -l -p %d -e cat || sleep 1; done & %s", p.EchoPort, rest)
	}
	return []string{"sh", "-c", fmt.Sprintf(`trap '%s' TERM; printf %%s "$1"; printf %%s "$2" >&2; %s`, onSignal, rest), "sh", p.Stdout, p.Stderr}
}

// Run runs the suite, each case as a subtest. A case for an optional interface
// is skipped if the backend lacks it. A later release may add cases.
func Run(t *testing.T, cfg Config) {
	t.Helper()
	for _, c := range cfg.cases() {
		t.Run(c.name, func(t *testing.T) {
			err := cfg.run(t, c)
			if _, lacks := errors.AsType[lacksError](err); lacks {
				t.Skip(err)
			} else if err != nil {
				t.Error(err)
			}
		})
	}
}

type testCase struct {
	name  string
	check func(*harness)
}

func (cfg Config) cases() []testCase {
	cases := slices.Concat(coreCases(), stopCases(), optionalCases(), streamCases(), resourceCases(), memoryCases(), nodeCases())
	if cfg.Emulate == nil {
		cases = append(cases, shellCases()...)
	}
	return cases
}

// run returns how the backend broke the contract in one case, if it did.
func (cfg Config) run(t *testing.T, c testCase) (err error) {
	cfg.Patience = cmp.Or(cfg.Patience, time.Minute)
	body := func(t *testing.T) {
		h := newHarness(t, cfg)
		defer h.close()
		err = h.try(c.check)
		err = cmp.Or(err, h.try((*harness).tearDown))
	}
	if cfg.Synctest {
		synctest.Test(t, body)
	} else {
		body(t)
	}
	return err
}
