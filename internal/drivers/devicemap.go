package drivers

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// deviceMap is how a pod has a block volume, as under the kubelet. The device is bound on a
// file that has the pod's UID for a name, and a link in the pod's directory leads to it. A loop
// device keeps it open, so that its number cannot pass to another disk.
type deviceMap struct {
	host       *Host
	file, link string
}

// record makes the file, by which a later agent finds the publication.
func (m deviceMap) record() error {
	if err := os.MkdirAll(filepath.Dir(m.file), dirMode); err != nil {
		return err
	}
	file, err := os.OpenFile(m.file, os.O_CREATE|os.O_EXCL, 0o640)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return file.Close()
}

func (m deviceMap) create(ctx context.Context, device string) error {
	wanted, err := os.Stat(device)
	if err != nil {
		return err
	}
	if wanted.Mode().Type() != fs.ModeDevice {
		return fmt.Errorf("%s is not a block device", device)
	}
	if bound, err := os.Stat(m.file); err != nil || !os.SameFile(wanted, bound) {
		if err := errors.Join(m.undo(ctx), m.record()); err != nil {
			return err
		}
		if err := m.host.mounter().MountSensitiveWithoutSystemd(device, m.file, "", []string{"bind"}, nil); err != nil {
			return err
		}
	}
	if len(m.loopDevices()) == 0 {
		if _, err := run(ctx, "losetup", "--find", m.file); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(m.link), dirMode); err != nil {
		return err
	}
	return renameio.Symlink(device, m.link)
}

// undo leaves only the empty file.
func (m deviceMap) undo(ctx context.Context) error {
	for _, loop := range m.loopDevices() {
		if _, err := run(ctx, "losetup", "--detach", loop); err != nil {
			return err
		}
	}
	if err := removeEmpty(m.link); err != nil {
		return err
	}
	return m.host.unmount(m.file)
}

func (m deviceMap) remove(ctx context.Context) error {
	if err := m.undo(ctx); err != nil {
		return err
	}
	return removeEmpty(m.file)
}

// loopDevices goes by the path, since the files of all pods are the same device.
func (m deviceMap) loopDevices() (devices []string) {
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file") // The pattern is sound.
	for _, file := range files {
		if text, _ := os.ReadFile(file); strings.TrimSpace(string(text)) == m.host.resolved(m.file) {
			devices = append(devices, "/dev/"+filepath.Base(filepath.Dir(filepath.Dir(file))))
		}
	}
	return devices
}

// run runs one of the host's programs. Its error has the output, but not the arguments, which may hold a password.
func run(ctx context.Context, program string, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", program, err, strings.TrimSpace(string(output)))
	}
	return string(output), err
}
