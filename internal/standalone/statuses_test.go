package standalone

import (
	"io"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/source"
	"github.com/keelet/keelet/internal/standalone/display"
)

func TestHostsAreNotRewrittenUntilAdoptedPodsHaveTheirAddresses(t *testing.T) {
	names, server := namesOfOneService()
	screen := display.New(display.Config{Out: io.Discard})
	defer screen.Close()
	var seen [][]v1.HostAlias
	s := newStatuses(screen, names, func() { seen = append(seen, names.hostsFor(server)) })
	s.adopt(server.UID)
	s.adopt("client")
	s.hostsChanged()
	s.Forget("client")
	s.Publish(server, source.Run, addressed, false)
	if len(seen) != 1 || len(seen[0]) != 1 {
		t.Errorf("the rewrites gave %v, want one with the server's address", seen)
	}
}
