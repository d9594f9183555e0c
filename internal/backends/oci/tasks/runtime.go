//go:build linux

package tasks

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Runtime is a program with runc's command line.
type Runtime struct {
	Path string
	// Flags come before each command.
	Flags []string
}

// Argv returns the command line for the given arguments.
func (r Runtime) Argv(args ...string) []string { return slices.Concat([]string{r.Path}, r.Flags, args) }

// Environment is what a runtime and its hooks need of the agent's. With NOTIFY_SOCKET, for one,
// a runtime would wait for the container to call systemd.
func Environment() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains([]string{"PATH", "HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"}, name)
	})
}

// loggedArgv keeps the runtime's own messages out of the container's output.
func (r Runtime) loggedArgv(dir string, args ...string) []string {
	return r.Argv(append([]string{"--log", filepath.Join(dir, messageFile), "--log-format", "json"}, args...)...)
}

// failure returns the last error that a runtime has logged in a directory.
func (r Runtime) failure(dir string, code int32) error {
	message := fmt.Sprint("exit status ", code)
	text, _ := os.ReadFile(filepath.Join(dir, messageFile)) // One that was killed has logged nothing.
	for line := range strings.Lines(string(text)) {
		var entry struct{ Level, Msg string }
		if json.Unmarshal([]byte(line), &entry) == nil && (entry.Level == "error" || entry.Level == "fatal") {
			message = strings.TrimSpace(entry.Msg)
		}
	}
	return fmt.Errorf("%s: %s", filepath.Base(r.Path), message)
}
