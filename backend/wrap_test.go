package backend_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// namedAdmitter is an Admitter that can be told from others.
type namedAdmitter struct {
	backend.Wrapper
	name string
}

func (namedAdmitter) Admit(*v1.Pod) error { return nil }

func TestAsFindsTheOutermostImplementation(t *testing.T) {
	inner := namedAdmitter{name: "inner"}
	for name, c := range map[string]struct {
		b    backend.Backend
		want string
	}{
		"unwrapped":           {inner, "inner"},
		"wrapped twice":       {backend.Wrapper{Backend: backend.Wrapper{Backend: inner}}, "inner"},
		"overridden":          {namedAdmitter{backend.Wrapper{Backend: inner}, "outer"}, "outer"},
		"hidden by embedding": {struct{ backend.Backend }{inner}, ""},
		"an empty wrapper":    {backend.Wrapper{}, ""},
		"nil":                 {nil, ""},
	} {
		found, ok := backend.As[backend.Admitter](c.b)
		got, _ := found.(namedAdmitter)
		if ok != (c.want != "") || got.name != c.want {
			t.Errorf("%s: got %q, %t; want %q", name, got.name, ok, c.want)
		}
	}
}
