// Package lab runs a throwaway Kubernetes cluster on one Linux machine: a real
// etcd, API server, controller manager and scheduler, and any number of nodes,
// each with a container runtime and a node agent of its own.
//
// All of it lives in private mount, network, PID, cgroup, IPC and UTS namespaces
// with no route out, and goes when the program ends. It needs root, and Debian
// for the packages that it installs.
package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// HostIP is the address of the control plane and of every node.
const HostIP = "10.87.0.1"

// Options says what a lab needs besides its control plane and containerd 2.4.
type Options struct {
	// Tools are built if need be, and put on the lab's PATH. An agent is one.
	Tools []Tool
	// Packages are Debian packages to install if they are missing.
	Packages []string
	// Runtimes are the other runtimes that nodes will ask for.
	Runtimes []Runtime
	// Prepare, if set, is called with the network still in reach, and may put files into the lab's directory.
	Prepare func(ctx context.Context, checkout, dir string) error
	// Logs is a directory that gets a copy of every log at the end. It may be empty.
	Logs string
}

// Lab is a running control plane. The program's own environment has the tools on
// PATH and the administrator's KUBECONFIG, so os/exec reaches both.
type Lab struct {
	// Dir is the lab's scratch directory.
	Dir string
	// Checkout is the root of keelet's source tree.
	Checkout string
	// Kubeconfig, Config and Client are the cluster administrator's.
	Kubeconfig string
	Config     *rest.Config
	Client     kubernetes.Interface
	// APIServer may be stopped. See [Lab.StartAPIServer].
	APIServer *Process
	// ControlPlane is etcd, the API server, the scheduler and the controller manager.
	ControlPlane []*Process

	ca    *authority
	nodes atomic.Int32
}

// The program runs three times over, and these variables tell it where it is.
const (
	stageVariable = "KEELET_LAB_STAGE"
	dirVariable   = "KEELET_LAB"
	stageInit     = "init"
	stageInside   = "inside"
)

// Main runs body in a new lab and returns an exit code for the program.
//
// Only a new process can enter the namespaces, so Main runs the program again
// with the same arguments, and calls body there. What the program does before
// Main must therefore be safe to repeat, and it should do nothing after it.
func Main(opts Options, body func(context.Context, *Lab) error) int {
	var err error
	switch dir := os.Getenv(dirVariable); os.Getenv(stageVariable) {
	case stageInit:
		err = runInit(dir)
	case stageInside:
		err = runInside(dir, body)
	default:
		err = runOutside(opts)
	}
	if code, ok := errors.AsType[ExitCode](err); ok {
		return int(code)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 1
	}
	return 0
}

// ExitCode is an error that [Main] returns as it is, and does not print.
type ExitCode int //nolint:errname // it is a code, and zero is no error

func (c ExitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

func runInside(dir string, body func(context.Context, *Lab) error) error {
	checkout, err := findCheckout()
	if err != nil {
		return err
	}
	// A lab program that runs in this lab gets a lab of its own.
	if err := os.Unsetenv(stageVariable); err != nil {
		return err
	}
	ctx := context.Background()
	l := &Lab{Dir: dir, Checkout: checkout, Kubeconfig: adminKubeconfig(dir)}
	if err := l.startControlPlane(ctx); err != nil {
		return err
	}
	return body(ctx, l)
}

func adminKubeconfig(dir string) string { return filepath.Join(dir, "admin.conf") }

func (l *Lab) path(parts ...string) string {
	return filepath.Join(l.Dir, filepath.Join(parts...))
}

// findCheckout looks for the source tree around the working directory.
func findCheckout() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, kubernetesModule, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is not in keelet's source tree")
}

// Poll calls try until it succeeds. After the timeout it returns the last error.
func Poll(ctx context.Context, timeout time.Duration, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var last error
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		// A try that the deadline cut short says less than the one before it.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("after %v: %w", timeout, last)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// run runs a command, and puts its output in the error if it fails.
func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, out)
	}
	return nil
}

// writeFile writes a file, and makes its directory if need be.
func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}
