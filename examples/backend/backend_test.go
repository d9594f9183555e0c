package main

import (
	"context"
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/backend/backendtest"
)

func TestContract(t *testing.T) {
	var functions map[string]Function
	backendtest.Run(t, backendtest.Config{
		Synctest: true,
		Setup: func(*testing.T) func() backend.Backend {
			functions = map[string]Function{}
			// The runtime is this value, so an agent that restarts finds the same one.
			b := NewBackend(functions)
			return func() backend.Backend { return b }
		},
		Emulate: func(pod *v1.Pod, container *v1.Container, program backendtest.Program) {
			if container.Image = pod.Name; !program.Unstartable {
				functions[pod.Name] = emulate(program)
			}
		},
	})
}

func emulate(program backendtest.Program) Function {
	return func(ctx context.Context, p *Process) (int32, error) {
		fmt.Fprint(p.Stdout, program.Stdout)
		fmt.Fprint(p.Stderr, program.Stderr)
		var finished <-chan time.Time
		if program.Exits {
			finished = time.After(program.RunFor)
		}
		stop := p.Stop
		if program.Stubborn {
			stop = ctx.Done()
		}
		select {
		case <-finished:
		case <-stop:
		}
		return program.Code, nil
	}
}
