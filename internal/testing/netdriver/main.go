// Command netdriver lets the end-to-end tests call packages rootless, podnet and runnet as any
// user and in any namespace, and kill the caller.
//
//	netdriver check                prints the host's problems
//	netdriver reexec SCRIPT        runs a shell script in a new user namespace
//	netdriver run DIR              serves requests with a run's network
//	netdriver cni CONF BIN CACHE   serves requests with CNI plugins
//
// Requests and replies are lines of JSON on the standard streams. A first reply says that it is ready.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/keelet/keelet/internal/sys/podnet"
	"github.com/keelet/keelet/internal/sys/rootless"
	"github.com/keelet/keelet/internal/sys/runnet"
)

type request struct {
	Verb    string
	Pod     podnet.Pod
	Args    []string
	Timeout time.Duration
}

type reply struct {
	Text, Error string
	Took        time.Duration
}

func main() {
	runnet.Main()
	if err := run(context.Background(), os.Args[1], os.Args[2:]); err != nil {
		_ = json.NewEncoder(os.Stdout).Encode(reply{Error: err.Error()})
		os.Exit(1)
	}
}

func run(ctx context.Context, mode string, args []string) (err error) {
	switch mode {
	case "check":
		for _, p := range append(rootless.Check(), runnet.Check()...) {
			fmt.Printf("fatal=%v %s\n", p.Fatal, p)
		}
		return nil
	case "reexec":
		return reexec(ctx, args[0])
	case "cni":
		return (&driver{network: podnet.NewCNI(podnet.CNIConfig{ConfDir: args[0], BinDirs: strings.Split(args[1], ":"), CacheDir: args[2]})}).serve(ctx)
	}
	if err := runnet.Enter(ctx, args[0]); err != nil {
		return err
	}
	d := &driver{lost: make(chan []string, 8)}
	if d.run, err = runnet.Open(ctx, runnet.Config{Dir: args[0], Lost: func(ids []string) { d.lost <- ids }}); err != nil {
		return err
	}
	d.network = d.run
	return d.serve(ctx)
}

func reexec(ctx context.Context, script string) error {
	if rootless.Active() {
		uid, gid := rootless.HostIDs()
		return syscall.Exec("/bin/sh", []string{"sh", "-c", script}, append(os.Environ(), fmt.Sprintf("HOST_IDS=%d:%d", uid, gid)))
	}
	code, err := rootless.Reexec(ctx)
	if err == nil {
		os.Exit(code)
	}
	return err
}

type driver struct {
	network podnet.Network
	run     *runnet.Run
	lost    chan []string
}

func (d *driver) serve(ctx context.Context) error {
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for answer := (reply{}); replies.Encode(answer) == nil; {
		var req request
		if err := requests.Decode(&req); err != nil {
			return err
		}
		bounded, cancel := context.WithTimeout(ctx, req.Timeout)
		began := time.Now()
		text, err := d.do(bounded, req)
		cancel()
		if answer = (reply{Text: text, Took: time.Since(began)}); err != nil {
			answer.Error = err.Error()
		}
	}
	return nil
}

func (d *driver) do(ctx context.Context, req request) (string, error) {
	switch req.Verb {
	case "ready":
		return "", d.network.Ready()
	case "attach":
		addresses, err := d.network.Attach(ctx, req.Pod)
		return strings.Trim(fmt.Sprint(addresses), "[]"), err
	case "detach":
		return "", d.network.Detach(ctx, req.Pod)
	case "holds":
		return fmt.Sprint(d.run.Holds(req.Pod.ID)), nil
	case "nameserver":
		return d.run.Nameserver().String(), nil
	case "cgroup":
		return d.run.Cgroup(), nil
	case "controllers":
		return strings.Join(rootless.Controllers(), " "), nil
	case "warnings":
		return strings.Join(d.run.Warnings(), "\n"), nil
	case "shutdown":
		return "", d.run.Shutdown(ctx)
	case "lost":
		select {
		case ids := <-d.lost:
			return strings.Join(ids, " "), nil
		case <-ctx.Done():
			return "", ctx.Err()
		}
	case "dial":
		return d.dial(ctx, req.Args[0], req.Args[1])
	case "sh":
		out, err := exec.CommandContext(ctx, "sh", "-ec", req.Args[0]).CombinedOutput()
		return strings.TrimSpace(string(out)), err
	}
	return "", errors.New("unknown verb " + req.Verb)
}

// dial sends a byte, and returns the answer.
func (d *driver) dial(ctx context.Context, network, address string) (string, error) {
	conn, err := d.run.Dial(ctx, network, address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := conn.Write([]byte{0}); err != nil {
		return "", err
	}
	answer := make([]byte, 512)
	n, err := conn.Read(answer)
	return string(answer[:n]), err
}
