package backend

import (
	"cmp"
	"errors"
	"fmt"
)

// Class sorts errors by the caller's next move. A Class is itself an error, so
// it can be wrapped with %w. [ClassOf] finds it, and so does [errors.Is], except
// that only ClassOf takes an error without a class for [ErrUnknown].
type Class string //nolint:errname // It names a kind of error, as syscall.Errno does.

// The classes of error. All but ErrUnknown promise that the call changed
// nothing that the caller must account for, and never will.
const (
	// ErrAbsent: the object, or one that it needs, does not exist.
	ErrAbsent Class = "not found"
	// ErrUnsupported: the backend lacks the feature.
	ErrUnsupported Class = "not supported"
	// ErrRetry: the same call may work later.
	ErrRetry Class = "try again"
	// ErrPermanent: the same call will fail again.
	ErrPermanent Class = "refused"
	// ErrUnknown: the call may have taken effect, or may yet. Every error
	// without a class is of this one.
	ErrUnknown Class = "outcome unknown"
)

func (c Class) Error() string { return string(c) }

// Error is an error with a class and, for the pod's status, a reason.
type Error struct {
	Class Class
	// Reason is one word, such as "InvalidImageName". It may be empty.
	Reason string
	Err    error
}

// Errorf returns an error of the given class, formatted as by [fmt.Errorf].
func Errorf(class Class, format string, args ...any) *Error {
	return &Error{Class: class, Err: fmt.Errorf(format, args...)}
}

// WithReason returns a copy of e that has the given reason.
func (e *Error) WithReason(reason string) *Error {
	return &Error{Class: e.Class, Reason: reason, Err: e.Err}
}

func (e *Error) Error() string { return cmp.Or[error](e.Err, e.Class).Error() }

// Unwrap gives the class and the cause. Any class within the cause is hidden, so
// an error never has two.
func (e *Error) Unwrap() []error { return []error{e.Class, causeError{e}} }

// causeError shows all of an error's cause but its class.
type causeError struct{ of *Error }

func (c causeError) Error() string { return c.of.Error() }

func (c causeError) Is(target error) bool {
	_, isClass := target.(Class)
	return !isClass && errors.Is(c.of.Err, target)
}

func (c causeError) As(target any) bool { return errors.As(c.of.Err, target) }

// ClassOf returns the outermost class of a non-nil error.
func ClassOf(err error) Class {
	if class, ok := errors.AsType[Class](err); ok {
		return class
	}
	return ErrUnknown
}

// ReasonOf returns an error's reason, or "" if it has none.
func ReasonOf(err error) string {
	e, ok := errors.AsType[*Error](err)
	switch {
	case !ok:
		return ""
	case e.Reason == "":
		return ReasonOf(e.Err)
	}
	return e.Reason
}
