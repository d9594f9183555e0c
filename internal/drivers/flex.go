package drivers

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/volumes"
)

// flexDriver runs a program of the host's for each step. Where that declines one, it does the usual thing itself.
type flexDriver struct{ builtIn }

var errDeclined = errors.New("the driver does not support that")

// flexAnswer is what a driver prints.
type flexAnswer struct {
	Status, Message, Device string
	Capabilities            struct{ Attach, SELinuxRelabel, SupportsMetrics, FSGroup bool }
}

func (h *Host) callFlex(ctx context.Context, driver string, args ...string) (answer flexAnswer, _ error) {
	program := filepath.Join(h.config.FlexDir, escape(driver), path.Base(driver))
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran {
		return answer, &volumes.CallError{Outcome: volumes.NotSent, Err: err}
	}
	defaults := &answer.Capabilities
	defaults.Attach, defaults.SELinuxRelabel, defaults.FSGroup = true, true, true
	switch {
	case json.Unmarshal(output, &answer) != nil:
		return answer, fmt.Errorf("%s %s gave no JSON answer: %s", driver, args[0], output)
	case answer.Status == "Not supported":
		return answer, errDeclined
	case answer.Status != "Success":
		return answer, fmt.Errorf("%s %s failed: %s", driver, args[0], answer.Message)
	}
	return answer, err
}

// InitFlex carries out a [volumes.InitFlex].
func (h *Host) InitFlex(ctx context.Context, a volumes.InitFlex) (*volumes.FlexDriver, error) {
	answer, err := h.callFlex(ctx, a.Driver, "init")
	if err != nil {
		return nil, err
	}
	can := answer.Capabilities
	return &volumes.FlexDriver{Attaches: can.Attach, Measures: can.SupportsMetrics, AllowsGroup: can.FSGroup, AllowsRelabel: can.SELinuxRelabel}, nil
}

// flexOptions returns a call's last argument.
func flexOptions(o volumes.Options, facts map[string]string) string {
	source, access := o.Spec.Spec.FlexVolume, "rw"
	if o.ReadOnly {
		access = "ro"
	}
	options := map[string]string{}
	maps.Copy(options, source.Options)
	maps.Copy(options, facts)
	maps.Copy(options, map[string]string{"kubernetes.io/fsType": source.FSType, "kubernetes.io/readwrite": access, "kubernetes.io/pvOrVolumeName": o.Spec.Name})
	text, _ := json.Marshal(options) // Strings always encode.
	return string(text)
}

func (d flexDriver) stagings(driver string) string {
	return d.pluginDir(volumes.Flex, driver, "mounts")
}

func (d flexDriver) stagingPath(v volumes.Volume) string {
	return filepath.Join(d.stagings(v.Driver), v.Handle)
}

func (d flexDriver) stage(ctx context.Context, a volumes.Stage, _ map[string]string) error {
	dir, device, options := d.stagingPath(a.Volume), a.Device, flexOptions(a.Options, nil)
	switch answer, err := d.callFlex(ctx, a.Driver, "waitforattach", device, options); {
	case err == nil:
		device = answer.Device
	case !errors.Is(err, errDeclined):
		return err
	}
	if err := d.undoUnfinished(ctx, a.Driver, "unmountdevice", dir); err != nil {
		return err
	}
	return d.mountOnce(dir, func() error {
		err := d.mount(ctx, a.Driver, "mountdevice", dir, device, options)
		switch {
		case !errors.Is(err, errDeclined):
			return err
		case device == "":
			return nil
		}
		return d.formatAndMount(device, dir, a.Spec.Spec.FlexVolume.FSType, a.Options)
	})
}

func (d flexDriver) publish(ctx context.Context, a volumes.Publish, secrets map[string]string) error {
	dir, facts := d.target(a.Pod, a.Volume), maps.Clone(a.Context)
	for key, value := range secrets {
		facts["kubernetes.io/secret/"+key] = base64.StdEncoding.EncodeToString([]byte(value))
	}
	if err := d.undoUnfinished(ctx, a.Driver, "unmount", dir); err != nil {
		return err
	}
	err := d.mountOnce(dir, func() error {
		err := d.mount(ctx, a.Driver, "mount", dir, flexOptions(a.Options, facts))
		switch {
		case !errors.Is(err, errDeclined):
			return err
		case !a.FromMount:
			return fmt.Errorf("%s mounts neither the volume nor its device", a.Driver)
		}
		return d.bind(d.stagingPath(a.Volume), a)
	})
	if err != nil {
		_ = removeEmpty(dir) // Drivers fail to unmount what they have not mounted. If it stays, they have.
	}
	return err
}

// unfinishedMark is a file that exists from before a driver is asked to mount a directory, until
// it has succeeded or its work is undone. Without it, half a mount would pass for a whole one.
func (d flexDriver) unfinishedMark(dir string) string {
	return d.pluginDir(volumes.Flex, ".unfinished", fmt.Sprintf("%x", sha256.Sum256([]byte(dir))))
}

// mount undoes what a call that fails has mounted.
func (d flexDriver) mount(ctx context.Context, driver, command, dir string, args ...string) error {
	mark := d.unfinishedMark(dir)
	if err := errors.Join(os.MkdirAll(filepath.Dir(mark), dirMode), os.WriteFile(mark, nil, 0o600)); err != nil {
		return err
	}
	if _, err := d.callFlex(ctx, driver, append([]string{command, dir}, args...)...); err != nil {
		return errors.Join(err, d.undoUnfinished(context.WithoutCancel(ctx), driver, "un"+command, dir))
	}
	return os.Remove(mark)
}

// undoUnfinished undoes a mount whose call failed, or was cut off by the agent's death.
func (d flexDriver) undoUnfinished(ctx context.Context, driver, command, dir string) error {
	if !exists(d.unfinishedMark(dir)) {
		return nil
	}
	switch mounted, err := d.IsMountPoint(dir); {
	case err != nil:
		return err
	case mounted:
		return d.undo(ctx, driver, command, dir)
	}
	return removeEmpty(d.unfinishedMark(dir))
}

// undo leaves the directory unless the driver has emptied it.
func (d flexDriver) undo(ctx context.Context, driver, command, dir string) error {
	_, err := d.callFlex(ctx, driver, command, dir)
	if errors.Is(err, errDeclined) {
		err = d.unmount(dir)
	}
	if err != nil {
		return err
	}
	return removeEmpty(dir, d.unfinishedMark(dir))
}

func (d flexDriver) unpublish(ctx context.Context, a volumes.Unpublish) error {
	dir := d.target(a.Pod, a.Volume)
	switch mounted, err := d.IsMountPoint(dir); {
	case err != nil:
		return err
	case !mounted && !exists(dir):
		return removeEmpty(d.unfinishedMark(dir))
	}
	return d.undo(ctx, a.Driver, "unmount", dir)
}

func (d flexDriver) unstage(ctx context.Context, a volumes.Unstage) error {
	dir := d.stagingPath(a.Volume)
	switch mounted, err := d.IsMountPoint(dir); {
	case err != nil:
		return err
	case !mounted:
		return removeEmpty(dir, d.unfinishedMark(dir))
	}
	return d.undo(ctx, a.Driver, "unmountdevice", dir)
}

func (d flexDriver) scan(found *volumes.Found) error {
	var errs []error
	list := func(dir string) []string {
		entries, err := names(dir)
		errs = append(errs, err)
		return entries
	}
	add := func(pod types.UID, driver, dir string) {
		for _, name := range list(dir) {
			found.Mounts = append(found.Mounts, volumes.Mount{Pod: pod, Volume: volumes.Volume{ID: volumes.ID{Plugin: volumes.Flex, Driver: driver, Handle: name}, Name: name}})
		}
	}
	unescape := strings.NewReplacer("~", "/").Replace
	for _, pod := range list(d.podDir("")) {
		dir := filepath.Join(d.podDir(types.UID(pod)), "volumes")
		for _, plugin := range list(dir) {
			if podspec.IsFlexPlugin(plugin) {
				add(types.UID(pod), unescape(plugin), filepath.Join(dir, plugin))
			}
		}
	}
	// A driver's name may have any number of parts, so the stagings cannot be told from their paths alone.
	for _, installed := range list(d.config.FlexDir) {
		add("", unescape(installed), d.stagings(unescape(installed)))
	}
	return errors.Join(errs...)
}
