//go:build !linux

// Package thread runs code that needs a working directory or a umask of its own.
package thread

import "errors"

// Run needs Linux.
func Run(func() error) error { return errors.New("images need Linux") }
