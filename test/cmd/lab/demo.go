package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"

	"github.com/keelet/keelet/test/lab"
)

const welcome = `
This shell is inside a throwaway cluster with one node, run by %[1]s.
There is no route out, and one image: %[2]s. Try:

  kubectl get nodes -o wide
  kubectl run hello --image=%[2]s -- sh -c 'trap exit TERM; while date; do sleep 1; done'
  kubectl get pods -o wide
  kubectl logs -f hello
  kubectl exec -it hello -- sh
  kubectl delete pod hello

The agent's log is $AGENT_LOG, and static pods go in $MANIFESTS.
Everything is removed when you exit.

`

// demo runs a command, by default a shell, in a lab that has one node.
func demo(args []string) int {
	flags := flag.NewFlagSet("lab demo", flag.ExitOnError)
	agentName := flags.String("agent", "keelet", "the node's agent: keelet, kubelet or a program's path")
	runtime := flags.String("runtime", string(lab.Containerd24), "the node's runtime: "+lab.RuntimeNames)
	logs := flags.String("logs", "", "a `directory` to keep the logs in")
	_ = flags.Parse(args) // It exits on an error.
	kind, err := lab.ParseRuntime(*runtime)
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 2
	}

	agent := lab.Agent(*agentName)
	opts := lab.Options{Tools: []lab.Tool{agent}, Runtimes: []lab.Runtime{kind}, Logs: *logs}
	return lab.Main(opts, func(ctx context.Context, l *lab.Lab) error {
		node, err := l.AddNode(ctx, lab.NodeOptions{Agent: agent.Name, Runtime: kind, Standard: true})
		if err != nil {
			return err
		}
		if err := node.StartAgent(ctx); err != nil {
			return err
		}
		argv := flags.Args()
		if len(argv) == 0 {
			fmt.Printf(welcome, agent.Name, lab.BusyboxImage)
			argv = []string{"bash", "--norc"}
		}
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = l.Checkout, os.Stdin, os.Stdout, os.Stderr
		cmd.Env = append(os.Environ(), "PS1=lab# ", "HISTFILE=", "AGENT_LOG="+node.Agent.Log, "MANIFESTS="+node.Manifests)
		err = cmd.Run()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			if flags.NArg() == 0 {
				return nil // A shell exits with the code of its last command.
			}
			return lab.ExitCode(max(exit.ExitCode(), 1))
		}
		return err
	})
}
