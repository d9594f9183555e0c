//go:build linux

package service

import (
	"errors"
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/backends/oci/bundle"
	"github.com/keelet/keelet/internal/backends/oci/tasks"
	"github.com/keelet/keelet/internal/sys/namespaces"
)

// threadNamespaces are those that one thread can have apart from its process.
var threadNamespaces = map[specs.LinuxNamespaceType]struct {
	name string
	flag int
}{
	specs.NetworkNamespace: {"net", unix.CLONE_NEWNET},
	specs.IPCNamespace:     {"ipc", unix.CLONE_NEWIPC},
	specs.UTSNamespace:     {"uts", unix.CLONE_NEWUTS},
}

// makeNamespaces makes and pins all of a sandbox's but that of its PIDs.
func makeNamespaces(shared bundle.Sandbox) error {
	flags := 0
	for kind := range shared.Namespaces {
		flags |= threadNamespaces[kind].flag
	}
	pinAll := func(process string) error {
		for kind, target := range shared.Namespaces {
			if ns, ok := threadNamespaces[kind]; ok {
				if err := namespaces.Pin(process+"/ns/"+ns.name, target); err != nil {
					return err
				}
			}
		}
		return nil
	}
	if users, own := shared.Namespaces[specs.UserNamespace]; own {
		// The others must belong to the user namespace, and only a new process can make one.
		return namespaces.WithUsers(shared.UIDs, shared.GIDs, flags, func(process string) error {
			return errors.Join(namespaces.Pin(process+"/ns/user", users), pinAll(process))
		})
	}
	return namespaces.OnOwnThread(func() error {
		if err := unix.Unshare(flags); err != nil {
			return err
		}
		return pinAll("/proc/thread-self")
	})
}

// within calls do on a thread in a sandbox's network, IPC and UTS namespaces.
func within(shared bundle.Sandbox, do func() error) error {
	return namespaces.OnOwnThread(func() error {
		for kind, path := range shared.Namespaces {
			if ns, ok := threadNamespaces[kind]; ok {
				if err := namespaces.Enter(path, ns.flag); err != nil {
					return err
				}
			}
		}
		return do()
	})
}

// pinPIDs pins the PID namespace of a container's first process.
func pinPIDs(first tasks.Status, target string) error {
	if first.Exit != nil {
		return fmt.Errorf("its process has exited with %d: %s", first.Exit.Code, first.Exit.Message)
	}
	err := namespaces.Pin(fmt.Sprintf("/proc/%d/ns/pid", first.PID), target)
	// The check comes last, so the PID was not another's when it was used.
	if !first.IsAlive() {
		return errors.New("its process is not running")
	}
	return err
}
