package node

import "github.com/keelet/keelet/backend"

// optionalInterface is [backend.As] for a runtime. A provider is no backend, and has none.
func optionalInterface[T any](r Runtime) (T, bool) {
	b, _ := r.(backend.Backend)
	return backend.As[T](b)
}
