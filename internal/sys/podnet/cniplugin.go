package podnet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"
)

// pluginRunner lets no plugin outlast its call or the agent. An ADD that went on
// could take an address after the DEL that was to free it.
type pluginRunner struct{ version.PluginDecoder }

func (*pluginRunner) FindInPath(plugin string, dirs []string) (string, error) {
	return invoke.FindInPath(plugin, dirs)
}

func (*pluginRunner) ExecPlugin(ctx context.Context, path string, config []byte, env []string) ([]byte, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, bytes.NewReader(config), &stdout, &stderr
	// The group holds the plugins that this one calls, such as that for addresses.
	cmd.SysProcAttr = ownGroup()
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// A daemon that the plugin starts may keep its output open.
	cmd.WaitDelay = time.Second
	// The parent-death signal comes when the thread that forked ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cmd.Run()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return stdout.Bytes(), nil
	}
	if reported := new(types.Error); json.Unmarshal(stdout.Bytes(), reported) == nil && reported.Msg != "" {
		return nil, reported
	}
	if said := bytes.TrimSpace(append(stdout.Bytes(), stderr.Bytes()...)); len(said) > 0 {
		return nil, fmt.Errorf("%w: %q", err, said)
	}
	return nil, err
}
