//go:build !linux

package cgroup

import "errors"

// NotifyOfGrowth needs Linux.
func (f *FS) NotifyOfGrowth(string, uint64, func()) (stop func(), err error) {
	return nil, errors.ErrUnsupported
}
