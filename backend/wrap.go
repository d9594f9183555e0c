package backend

// Wrapper is embedded in a type that adds to another backend, for example to log or limit
// its calls. The type then has the methods of [Backend], and keelet still finds the optional
// interfaces of the backend inside. A type that embeds a plain Backend hides them all.
//
// To change an optional interface, implement all of its methods, and reach those of the
// backend inside with [As]. A wrapper that must see every session implements [StreamServer]
// too if the backend inside does, since keelet prefers that to [Execer], [Attacher] and
// [PortForwarder].
type Wrapper struct{ Backend }

// Unwrap returns the backend inside.
func (w Wrapper) Unwrap() Backend { return w.Backend }

// As finds an optional interface of a backend. It returns b if that implements T. Otherwise,
// if b has a method Unwrap() Backend, as a [Wrapper] does, it goes on with that method's
// result. Use it in place of a type assertion, which sees only the outermost backend.
func As[T any](b Backend) (T, bool) {
	for {
		if found, ok := b.(T); ok {
			return found, true
		}
		wrapper, ok := b.(interface{ Unwrap() Backend })
		if !ok {
			var none T
			return none, false
		}
		b = wrapper.Unwrap()
	}
}
