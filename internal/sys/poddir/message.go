package poddir

import (
	"fmt"
	"os"
	"strings"

	"github.com/keelet/keelet/backend"
)

func (t *Tree) messageFile(key backend.ContainerKey) string {
	return t.path(key.Pod.UID, containersDir, key.Name, fmt.Sprintf("%08x", key.Attempt))
}

// CreateMessageFile makes the file for a container's termination message, and returns its path.
func (t *Tree) CreateMessageFile(key backend.ContainerKey) (string, error) {
	name := t.messageFile(key)
	return name, ensureFile(name, 0o666)
}

// RemoveMessageFile removes a container's termination message, if it has one.
func (t *Tree) RemoveMessageFile(key backend.ContainerKey) error {
	return ignoreAbsent(os.Remove(t.messageFile(key)))
}

// IsMessageFile reports whether a path is where keelet or a kubelet would put a termination
// message of the named container. A kubelet names the file itself at random.
func IsMessageFile(path, container string) bool {
	return strings.Contains(path, "/"+containersDir+"/"+container+"/")
}
