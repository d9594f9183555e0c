package server

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

func (s *Server) serveLogs(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	opts, err := logOptions(query, time.Now())
	if err != nil {
		return err
	}
	out := &flushingWriter{w: w}
	var stdout, stderr io.Writer = out, out
	switch stream := query.Get("stream"); stream {
	case "", v1.LogStreamAll:
		// Both streams are sent.
	case v1.LogStreamStdout:
		stderr = nil
	case v1.LogStreamStderr:
		stdout = nil
	default:
		return failure(http.StatusUnprocessableEntity, "stream: %q is not All, Stdout or Stderr", stream)
	}
	if stdout != stderr && opts.TailLines != nil {
		return failure(http.StatusUnprocessableEntity, "tailLines cannot be combined with one stream")
	}

	pod, err := s.findPod(r)
	if err != nil {
		return err
	}
	logger, ok := backend.As[backend.Logger](pod.Backend)
	if !ok {
		return unsupported("logs")
	}
	key, err := pod.Container(r.PathValue("container"), isSet(query, "previous"))
	if err != nil {
		return statusError{err, http.StatusBadRequest}
	}

	w.Header().Set("Content-Type", plainText)
	if opts.Follow {
		// The client must get the headers even if the container is silent. But a log that
		// does not exist needs an error status, so that is checked before they are sent.
		if err := logger.Logs(r.Context(), key, backend.LogOptions{TailLines: new(int64(0))}, io.Discard, io.Discard); err != nil {
			return statusError{err, http.StatusBadRequest}
		}
		_, _ = out.Write(nil)
	}
	err = logger.Logs(r.Context(), key, opts, stdout, stderr)
	if err == nil {
		return nil
	}
	if !out.begun {
		return statusError{err, http.StatusBadRequest}
	}
	if !errors.Is(err, backend.ErrAbsent) {
		// Only a broken stream tells the client that the log is incomplete.
		s.config.Log.Debug("a log was cut short", "pod", key.Pod, "container", key.Name, "error", err)
		panic(http.ErrAbortHandler)
	}
	return nil
}

// logOptions reads the parameters of v1.PodLogOptions.
func logOptions(query url.Values, now time.Time) (backend.LogOptions, error) {
	var problem error
	number := func(name, text string, least int64) *int64 {
		if text == "" {
			return nil
		}
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			problem = failure(http.StatusBadRequest, "%s: %q is not a number", name, text)
		} else if n < least {
			problem = failure(http.StatusUnprocessableEntity, "%s must be at least %d", name, least)
		}
		return &n
	}
	tail := query.Get("tailLines")
	if legacy := query.Get("tail"); legacy == "all" {
		tail = ""
	} else if legacy != "" {
		tail = legacy
	}
	opts := backend.LogOptions{
		Follow: isSet(query, "follow"), Timestamps: isSet(query, "timestamps"),
		TailLines: number("tailLines", tail, 0), LimitBytes: number("limitBytes", query.Get("limitBytes"), 1),
	}
	seconds, since := number("sinceSeconds", query.Get("sinceSeconds"), 1), query.Get("sinceTime")
	switch {
	case seconds != nil && since != "":
		problem = failure(http.StatusUnprocessableEntity, "only one of sinceSeconds and sinceTime may be given")
	case seconds != nil:
		opts.Since = now.Add(-time.Duration(min(*seconds, math.MaxInt32)) * time.Second)
	case since != "":
		if opts.Since.UnmarshalText([]byte(since)) != nil {
			problem = failure(http.StatusBadRequest, "sinceTime: %q is not an RFC 3339 time", since)
		}
	}
	return opts, problem
}

// isSet reads a flag as Kubernetes does: it is on unless absent, "0" or "false".
func isSet(query url.Values, name string) bool {
	return query.Has(name) && query.Get(name) != "0" && !strings.EqualFold(query.Get(name), "false")
}

func unsupported(feature string) error {
	return fmt.Errorf("%s: %w by this pod's backend", feature, backend.ErrUnsupported)
}

// flushingWriter sends each write at once. Both streams of a log may use it.
type flushingWriter struct {
	mu    sync.Mutex
	w     http.ResponseWriter
	begun bool
}

func (f *flushingWriter) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.begun = true
	// The deadline is lifted again, since HTTP/2 would apply it to a quiet log too.
	control := http.NewResponseController(f.w)
	_ = control.SetWriteDeadline(time.Now().Add(idleTimeout))
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, control.Flush()
}
