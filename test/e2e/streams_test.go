package e2e

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/test/lab"
)

func TestEveryStreamEndsWithItsContainer(t *testing.T) {
	t.Parallel()
	onBothRuntimes(t, func(t *testing.T, opts lab.NodeOptions) {
		t.Parallel()
		n := startNode(t, opts)
		const ticking = "until [ -e /journal/end ]; do echo tick; sleep 0.2; done; echo farewell; exit 0"
		terminal, plain := politely("terminal", ticking), politely("plain", ticking)
		terminal.Stdin, terminal.TTY = true, true
		n.run(n.pod("p", v1.RestartPolicyNever, terminal, plain))

		type stream struct {
			args, first, last string
			// The agent closes a port-forward after 5 s, and kubectl pings it only every 5 s.
			bound time.Duration
		}
		var waits []func(time.Time)
		for _, s := range []stream{
			{"attach p --container=terminal", "tick", "farewell", 2 * time.Second},
			{"attach p --container=plain", "tick", "farewell", 2 * time.Second},
			{"logs p --container=terminal --follow", "tick", "farewell", 2 * time.Second},
			{"exec p --container=plain -- tail -n 1 -f /etc/hosts", "p", "137", 2 * time.Second},
			{fmt.Sprint("port-forward p --address=127.0.0.1 ", n.hostPort(), ":80"), "Forwarding from", "lost connection", 10 * time.Second},
		} {
			cmd := n.kubectl(strings.Fields(s.args)...)
			output := n.startPiped(cmd)
			n.expect(output, s.first)
			var rest []byte
			closed := make(chan time.Time, 1)
			go func() {
				rest, _ = io.ReadAll(output) // A failed read shows as missing text.
				closed <- time.Now()
			}()
			waits = append(waits, func(ended time.Time) {
				n.within(s.bound, s.args, ended, <-closed)
				n.contains(s.args, string(rest), s.last)
				if err := cmd.Wait(); err != nil && s.last == "farewell" {
					t.Errorf("%s: %v", s.args, err)
				}
			})
		}
		n.raise("end")
		ended := n.await("p", phase(v1.PodSucceeded))
		for _, wait := range waits {
			wait(ended.At)
		}
	})
}

func TestTailGivesAWholeLongLine(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	n.create(n.pod("p", v1.RestartPolicyNever, script("app", `echo first; head -c 100000 /dev/zero | tr '\0' x; echo`)))
	n.await("p", phase(v1.PodSucceeded))
	if got := n.output(n.kubectl("logs", "p", "--tail=1")); got != strings.Repeat("x", 100000)+"\n" {
		t.Errorf("got %d bytes: %.20q", len(got), got)
	}
}
