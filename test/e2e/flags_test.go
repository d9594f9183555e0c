package e2e

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/keelet/keelet/test/lab"
)

func TestEveryFlagOfTheKubeletIsAccepted(t *testing.T) {
	t.Parallel()
	help, err := exec.CommandContext(t.Context(), "kubelet", "--help").Output()
	if err != nil {
		t.Fatal(err)
	}
	// A flag that takes a value is shown with its type, and any other must work without one.
	flags := regexp.MustCompile(`(?m)^ {2,6}(?:-\w, )?(--[a-z0-9-]+)( [^ ]+)?`).FindAllStringSubmatch(string(help), -1)
	if len(flags) < 100 {
		t.Fatalf("found only %d flags in:\n%s", len(flags), help)
	}
	var args []string
	for _, flag := range flags {
		switch {
		case flag[1] == "--help":
		case flag[2] == "" || strings.Contains(flag[2], "[="):
			args = append(args, flag[1])
		default:
			args = append(args, flag[1]+"=value")
		}
	}
	// --version is among them, so no node starts.
	out, err := exec.CommandContext(t.Context(), lab.Agent(*agentFlag).Name, append(args, "--version")...).CombinedOutput()
	if err != nil || !strings.HasPrefix(string(out), "Kubernetes v") {
		t.Errorf("%v: %s", err, out)
	}
}
