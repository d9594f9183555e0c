package poddir

import (
	"bytes"
	"errors"
	"os"

	"k8s.io/apimachinery/pkg/types"
)

// CreateHosts makes a pod's hosts file if it has none, fills it, and returns its path.
func (t *Tree) CreateHosts(uid types.UID, hosts []byte) (string, error) {
	name := t.path(uid, hostsFile)
	if err := ensureFile(name, 0o644); err != nil {
		return "", err
	}
	return name, t.UpdateHosts(uid, hosts)
}

// UpdateHosts changes a pod's hosts file, if it has one. Containers hold a mount of the
// file itself, so it is changed in place, and is never empty meanwhile.
func (t *Tree) UpdateHosts(uid types.UID, hosts []byte) error {
	name := t.path(uid, hostsFile)
	if hasContent(name, hosts) {
		return nil
	}
	file, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return ignoreAbsent(err)
	}
	_, err = file.Write(hosts)
	return errors.Join(err, file.Truncate(int64(len(hosts))), file.Close())
}

// hasContent compares sizes first, since a container may have made the file huge.
func hasContent(name string, want []byte) bool {
	if info, err := os.Stat(name); err != nil || info.Size() != int64(len(want)) {
		return false
	}
	current, err := os.ReadFile(name)
	return err == nil && bytes.Equal(current, want)
}
