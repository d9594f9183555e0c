package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/bootid"
)

// These are the files of a running container as the first release wrote them.
const (
	firstReleasePod = `{"Ref":{"UID":"uid","Namespace":"default","Name":"pod"},"Sandboxes":[{"Attempt":0,"ID":"pbspsogy","Ready":true,` +
		`"Origin":"","IPs":null,"CreatedAt":"2026-01-02T15:04:05Z","BootID":"BOOT"}]}`
	firstReleaseContainer = `{"Name":"main","Attempt":0,"Sandbox":0,"ID":"host://ddqcvimb","State":"created","Hash":"","Image":"",` +
		`"ImageID":"","User":null,"Grace":0,"StartedAt":"0001-01-01T00:00:00Z","Exit":null}`
	firstReleaseRunning = `{"Session":0,"StartedAt":"2026-01-02T15:04:06Z","Exit":null}`
)

// serveAsFirstRelease answers one connection as a supervisor of the first release does. It
// spells out the protocol, so that a change to package supervisor cannot change both ends.
func serveAsFirstRelease(conn net.Conn) {
	defer conn.Close()
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		return
	}
	for requests := json.NewDecoder(conn); ; {
		var req struct {
			Verb   string
			Within time.Duration
			Argv   []string
		}
		if err := requests.Decode(&req); err != nil {
			return
		}
		switch req.Verb {
		case "watch":
			fmt.Fprintln(conn, firstReleaseRunning)
		case "exec": // The exit code shows how many arguments arrived.
			fmt.Fprintf(conn, `{"Code":%d,"Failure":""}`, len(req.Argv))
		case "stop": // The exit code shows the grace period that arrived, in minutes.
			fmt.Fprintf(conn, `{"Session":0,"StartedAt":"2026-01-02T15:04:06Z","Exit":{"Code":%d}}`, req.Within.Round(time.Minute)/time.Minute)
		}
	}
}

func TestASupervisorOfTheFirstReleaseIsAdopted(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "pods/uid/containers/main/0")
	must(t, os.MkdirAll(dir, 0o700))
	t.Chdir(dir) // A socket's address is short.
	boot, err := bootid.Read()
	must(t, err)
	for name, text := range map[string]string{
		"../../../pod.json": strings.Replace(firstReleasePod, "BOOT", boot, 1),
		"container.json":    firstReleaseContainer,
		"status.json":       firstReleaseRunning,
		"output.log":        "2026-01-02T15:04:07.000000000Z stdout F hello\n",
	} {
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
	listener, err := net.Listen("unix", "control.sock")
	must(t, err)
	defer listener.Close()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serveAsFirstRelease(conn)
		}
	}()

	r := newRig(t, Options{RootDir: root}, specOf(""))
	pod, err := r.Inspect(t.Context(), r.spec.Key.Pod)
	must(t, err)
	if len(pod.Containers) != 1 || pod.Containers[0].State != backend.Running || pod.Containers[0].ID != "host://ddqcvimb" {
		t.Fatalf("adopted the containers %+v", pod.Containers)
	}
	if len(pod.Sandboxes) != 1 || !pod.Sandboxes[0].Ready || pod.Sandboxes[0].ID != "pbspsogy" {
		t.Errorf("adopted the sandboxes %+v", pod.Sandboxes)
	}
	if got := r.output(); got != "hello\n" {
		t.Errorf("the log is %q", got)
	}
	if result, err := r.Command(t.Context(), r.spec.Key, []string{"echo", "a", "b"}, 0); err != nil || result.Code != 3 {
		t.Errorf("a command gave %+v, %v", result, err)
	}
	if _, err := r.Recall(t.Context(), r.spec.Sandbox.Pod, r.spec.Key); !errors.Is(err, backend.ErrUnsupported) {
		t.Errorf("a request that it does not know gave %v", err)
	}
	_, err = r.StopContainer(t.Context(), r.spec.Key, time.Now().Add(time.Hour))
	must(t, err)
	r.awaitExit(60)
}
