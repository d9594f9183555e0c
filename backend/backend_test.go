package backend_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

func TestHashIsTheKubelets(t *testing.T) {
	for want, c := range map[string]*v1.Container{
		"8e45cbd0": {Name: "test_container", Image: "foo/image:v1"},
		"91edee8f": {Name: "nginx", Image: "nginx:1.27", Command: []string{"not hashed"}},
	} {
		if got := backend.Hash(c); got != want {
			t.Errorf("Hash(%s) = %s, want %s", c.Name, got, want)
		}
	}
}

func TestClassAndReasonSurviveWrapping(t *testing.T) {
	inner := backend.Errorf(backend.ErrAbsent, "no such image").WithReason("ErrImagePull")
	for _, c := range []struct {
		err    error
		class  backend.Class
		reason string
	}{
		{context.DeadlineExceeded, backend.ErrUnknown, ""},
		{fmt.Errorf("exec: %w", backend.ErrUnsupported), backend.ErrUnsupported, ""},
		{fmt.Errorf("pull: %w", inner), backend.ErrAbsent, "ErrImagePull"},
		{backend.Errorf(backend.ErrRetry, "pull: %w", inner), backend.ErrRetry, "ErrImagePull"},
	} {
		if class, reason := backend.ClassOf(c.err), backend.ReasonOf(c.err); class != c.class || reason != c.reason {
			t.Errorf("%v: got %q, %q; want %q, %q", c.err, class, reason, c.class, c.reason)
		}
	}
	if !errors.Is(inner, backend.ErrAbsent) {
		t.Error("errors.Is does not see the class")
	}
}

func TestAnErrorHasOneClassAndKeepsItsCause(t *testing.T) {
	missing := &fs.PathError{Op: "open", Path: "f", Err: fs.ErrNotExist}
	err := backend.Errorf(backend.ErrRetry, "pull: %w", backend.Errorf(backend.ErrAbsent, "%w", missing))
	if !errors.Is(err, backend.ErrRetry) || errors.Is(err, backend.ErrAbsent) {
		t.Error("errors.Is does not see the outer class alone")
	}
	if cause, _ := errors.AsType[*fs.PathError](err); cause != missing || !errors.Is(err, fs.ErrNotExist) {
		t.Error("the cause is hidden")
	}
	if got := (&backend.Error{Class: backend.ErrAbsent}).Error(); got != "not found" {
		t.Errorf("without a cause it reads %q", got)
	}
}
