package cri

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelet/keelet/backend"
)

// Reasons for a container to be waiting, or for a pod to be turned down.
const (
	reasonConfig           = "CreateContainerConfigError"
	reasonCreate           = "CreateContainerError"
	reasonRun              = "RunContainerError"
	reasonInvalidImageName = "InvalidImageName"
	reasonImageInspect     = "ImageInspectError"
	reasonNetworkNotReady  = "NetworkNotReady"
	reasonSysctl           = "SysctlForbidden"
	reasonAppArmor         = "AppArmor"
)

// unsentError is the cause of a call that never reached the runtime.
type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

func wasSent(err error) bool {
	_, unsent := errors.AsType[unsentError](err)
	return !unsent
}

// runtimeError is a call's failure in the words of the runtime, or of gRPC.
type runtimeError struct {
	code    codes.Code
	message string
}

func (e runtimeError) Error() string { return e.message }

// classify gives a call's error its class. A runtime that answers with an error
// has undone its work; without an answer, nothing is known.
func (c *conn) classify(ctx context.Context, method string, sent bool, err error) error {
	if ctx.Err() != nil {
		return backend.Errorf(backend.ErrUnknown, "no answer to %s: %w", method, ctx.Err())
	}
	answer := status.Convert(err)
	var cause error = runtimeError{answer.Code(), answer.Message()}
	class := backend.ErrRetry
	switch answer.Code() {
	case codes.NotFound:
		class = backend.ErrAbsent
	case codes.Unimplemented:
		class = backend.ErrUnsupported
	case codes.InvalidArgument:
		class = backend.ErrPermanent
	case codes.Unavailable:
		if sent {
			return backend.Errorf(backend.ErrUnknown, "no answer to %s: %w", method, cause)
		}
		if failure := c.failure.Load(); failure != nil {
			cause = *failure
		}
		cause = unsentError{cause}
	case codes.DeadlineExceeded, codes.Canceled, codes.Aborted, codes.Internal, codes.DataLoss:
		class = backend.ErrUnknown
	}
	// The runtime's own call to its shim may have been cut short.
	if isInProgress(cause) || runtimeSays(cause, "context deadline exceeded", "context canceled", "ttrpc: closed") {
		class = backend.ErrUnknown
	}
	return &backend.Error{Class: class, Err: cause}
}

// isInProgress reports whether a call was refused because an earlier one has
// done the same work, or is still at it. Runtimes say so only in words.
func isInProgress(err error) bool {
	return runtimeSays(err, "is reserved", "already in starting state", "already in removing state")
}

func runtimeSays(err error, phrases ...string) bool {
	if answer, ok := errors.AsType[runtimeError](err); ok {
		for _, phrase := range phrases {
			if strings.Contains(answer.message, phrase) {
				return true
			}
		}
	}
	return false
}

func hasCode(err error, code codes.Code) bool {
	answer, ok := errors.AsType[runtimeError](err)
	return ok && answer.code == code
}

func hasClass(err error, class backend.Class) bool {
	return err != nil && backend.ClassOf(err) == class
}

// withClass returns err, if there is one, under another class.
func withClass(class backend.Class, err error) error {
	if err == nil {
		return nil
	}
	return &backend.Error{Class: class, Err: err}
}

// retryable classes an error that has no class, as those of the file system
// have not, as one that changed nothing.
func retryable(err error) error {
	if _, classed := errors.AsType[backend.Class](err); classed {
		return err
	}
	return withClass(backend.ErrRetry, err)
}

// stopOrRemoveResult is the result of a stop or a removal. An object that has gone is a
// success, and a call that failed may have got part of the way.
func stopOrRemoveResult(err error) error {
	switch {
	case hasClass(err, backend.ErrAbsent):
		return nil
	case wasSent(err):
		return withClass(backend.ErrUnknown, err)
	}
	return err
}

// withReason gives an error a reason, unless it has one.
func withReason(err error, reason string) error {
	if err == nil || backend.ReasonOf(err) != "" {
		return err
	}
	return &backend.Error{Class: backend.ClassOf(err), Reason: reason, Err: err}
}

func unsupported(field, format string, args ...any) error {
	return backend.Errorf(backend.ErrUnsupported, "%s: %s", field, fmt.Sprintf(format, args...))
}

// isRefusal reports whether the error is the runtime's own answer.
func isRefusal(err error) bool {
	answer, ok := errors.AsType[runtimeError](err)
	return ok && answer.code != codes.Unavailable
}
