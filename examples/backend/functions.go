package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path"
	"time"
)

// waitFor, with the args FILE, ends once that file exists. It suits an init container.
func waitFor(_ context.Context, p *Process) (int32, error) {
	if len(p.Args()) != 1 {
		return 2, errors.New("want the args: FILE")
	}
	for {
		if _, err := p.ReadFile(p.Args()[0]); err == nil {
			fmt.Fprintln(p.Stdout, "found", p.Args()[0])
			return 0, nil
		}
		select {
		case <-p.Stop:
			return 1, errors.New("stopped before the file appeared")
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// serve, with the args PORT DIRECTORY, serves mounted files over HTTP at $POD_IP.
func serve(ctx context.Context, p *Process) (int32, error) {
	if len(p.Args()) != 2 || p.Getenv("POD_IP") == "" {
		return 2, errors.New("want the args PORT DIRECTORY, and the variable POD_IP")
	}
	server := &http.Server{
		Addr: net.JoinHostPort(p.Getenv("POD_IP"), p.Args()[0]), ReadHeaderTimeout: time.Minute,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if data, err := p.ReadFile(path.Join(p.Args()[1], path.Clean("/"+r.URL.Path))); err == nil {
				_, _ = w.Write(data)
			} else {
				http.NotFound(w, r)
			}
		}),
	}
	listener, err := net.Listen("tcp", server.Addr)
	if err != nil {
		return 1, err
	}
	defer listener.Close()
	defer server.Close()
	fmt.Fprintf(p.Stdout, "serving %s at http://%s\n", p.Args()[1], server.Addr)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return 1, err
	case <-p.Stop:
		return 0, server.Shutdown(ctx)
	}
}
