package e2e

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/test/lab"
)

// expect reads a command's output until a text appears. The command's own timeout ends the wait.
func (n *node) expect(output io.Reader, text string) {
	n.t.Helper()
	var seen bytes.Buffer
	for !strings.Contains(seen.String(), text) {
		if _, err := io.CopyN(&seen, output, 1); err != nil {
			n.t.Fatalf("no %q (%v) in:\n%s", text, err, &seen)
		}
	}
}

// startPiped starts a command, and returns its output and errors.
func (n *node) startPiped(cmd *exec.Cmd) io.Reader {
	n.t.Helper()
	output, err := cmd.StdoutPipe()
	n.must(err)
	cmd.Stderr = cmd.Stdout
	n.must(cmd.Start())
	return output
}

func TestKubectlLogs(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	n.run(n.server("p", politely("app", "[ -e /journal/end ] && idle; echo one; await more; echo two; await end; echo three; exit 1")))
	follow := n.kubectl("logs", "--follow", "p")
	output := n.startPiped(follow)
	n.expect(output, "one\n")
	n.raise("more")
	n.expect(output, "two\n")
	n.raise("end")
	n.expect(output, "three\n")
	n.must(follow.Wait())

	n.await("p", ready, restarted("app", 1))
	for flags, want := range map[string]string{
		"--container=app":            "",
		"--previous":                 "one\ntwo\nthree\n",
		"--previous --tail=1":        "three\n",
		"--previous --limit-bytes=5": "one\nt",
	} {
		if got := n.output(n.kubectl(append([]string{"logs", "p"}, strings.Fields(flags)...)...)); got != want {
			t.Errorf("logs %s: %q, want %q", flags, got, want)
		}
	}
}

func TestKubectlExecCopyAndPortForward(t *testing.T) {
	t.Parallel()
	onBothRuntimes(t, func(t *testing.T, opts lab.NodeOptions) {
		n := startNode(t, opts)
		n.run(n.server("p", httpd("app", "80", "hello")))

		shell := n.kubectl("exec", "-it", "p", "--", "sh")
		terminal, err := pty.StartWithSize(shell, &pty.Winsize{Rows: 31, Cols: 97})
		n.must(err)
		defer terminal.Close()
		n.expect(terminal, "# ")
		fmt.Fprintln(terminal, `until [ "$(stty size)" = "31 97" ]; do sleep 0.1; done; echo sum=$((6*7)); exit 3`)
		n.expect(terminal, "sum=42")
		if exit, ok := errors.AsType[*exec.ExitError](shell.Wait()); !ok || exit.ExitCode() != 3 {
			t.Errorf("exec -it ended with %v, want exit code 3", exit)
		}

		sent, received := filepath.Join(n.Dir, "sent"), filepath.Join(n.Dir, "received")
		data := make([]byte, 1<<20)
		rand.Read(data)
		n.writeFile(sent, string(data), 0o644)
		n.output(n.kubectl("cp", sent, "p:/tmp/copy"))
		n.output(n.kubectl("cp", "p:/tmp/copy", received))
		if n.readFile(received) != string(data) {
			t.Error("the file came back changed")
		}

		forward := n.kubectl("port-forward", "--address=127.0.0.1", "p", fmt.Sprint(n.hostPort(), ":80"))
		n.expect(n.startPiped(forward), "Forwarding from")
		n.awaitHTTP("127.0.0.1", n.hostPort(), "hello")
		n.must(forward.Cancel())
		_ = forward.Wait() // It was killed.
	})
}

func TestKubectlDebugAttachesToAnEphemeralContainer(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	n.run(n.server("p", polite("app")))
	debug := n.kubectl("debug", "-it", "p", "--image="+lab.BusyboxImage, "--container=debugger", "--target=app", "--profile=baseline", "--", "sh")
	terminal, err := pty.Start(debug)
	n.must(err)
	defer terminal.Close()
	n.expect(terminal, "command prompt")
	fmt.Fprintln(terminal, `tr '\0' '\n' </proc/1/environ | grep CONTAINER`)
	n.expect(terminal, "CONTAINER=app")
	fmt.Fprintln(terminal, "exit 4")
	go io.Copy(io.Discard, terminal) //nolint:errcheck // it ends when the terminal closes
	n.must(debug.Wait())

	// Its end is no concern of the pod's, and it never runs again.
	ended := n.await("p", exited("debugger", 4), ready, phase(v1.PodRunning))
	n.restartAgent()
	n.untouched(ended)
	n.journalIs("p", "app start")
}
