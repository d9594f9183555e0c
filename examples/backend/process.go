package main

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/keelet/keelet/backend"
)

// Function is a container's program. It should finish when the process's Stop is
// closed, and must return at once when the context ends: that is the kill. Its
// error becomes the termination message.
type Function func(ctx context.Context, p *Process) (code int32, err error)

// Process is what a function is given.
type Process struct {
	Stop           <-chan struct{}
	Stdout, Stderr io.Writer

	backend *Backend
	spec    backend.ContainerSpec
}

func (p *Process) run(ctx context.Context, function Function) (exit backend.Exit) {
	defer func() {
		if v := recover(); v != nil {
			exit = backend.Exit{Code: 2, Message: fmt.Sprint("panic: ", v)}
		}
		if ctx.Err() != nil {
			exit.Code = 137
		}
		exit.Reason = backend.ReasonFor(exit.Code)
	}()
	var err error
	if exit.Code, err = function(ctx, p); err != nil {
		exit.Message = err.Error()
	}
	return exit
}

// Args returns the container's args, with each $(VAR) expanded.
func (p *Process) Args() []string { return p.spec.Container.Args }

// Getenv returns a variable of the container.
func (p *Process) Getenv(name string) string {
	for _, variable := range p.spec.Env {
		if variable.Name == name {
			return variable.Value
		}
	}
	return ""
}

// ReadFile returns the present content of a file in a mounted ConfigMap, Secret,
// downward API or projected volume.
func (p *Process) ReadFile(name string) ([]byte, error) {
	pod := p.backend.lock(p.spec.Key.Pod, false)
	defer p.backend.mu.Unlock()
	for _, mount := range p.spec.Container.VolumeMounts {
		for _, file := range pod.volumes[mount.Name] {
			if rest, ok := within(file.Path, mount.SubPath); ok && path.Join(mount.MountPath, rest) == name {
				return file.Data, nil
			}
		}
	}
	return nil, fs.ErrNotExist
}

// within returns a file's path from a directory, or from itself.
func within(file, dir string) (rest string, ok bool) {
	dir = path.Clean(dir)
	if dir == "." {
		return file, true
	}
	return strings.CutPrefix(file+"/", dir+"/")
}
