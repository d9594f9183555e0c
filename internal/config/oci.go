package config

import (
	"cmp"
	"path/filepath"
)

// The backends that run containers.
const (
	CRI = "cri"
	OCI = "oci"
)

func (l *loader) completeOCI() {
	c := &l.config
	var err error
	c.OCI.Dir, err = filepath.Abs(cmp.Or(c.OCI.Dir, filepath.Join(c.RootDir, "oci")))
	l.fail(err)
}

func (l *loader) validateOCI() {
	c := &l.config
	l.oneOf(&c.Backend, CRI, OCI)
	_, namesDefault := c.OCI.Handlers[""]
	l.require(!namesDefault, &c.OCI.Handlers, "a handler needs a name; oci.runtime sets the default")
}
