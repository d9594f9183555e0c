package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// AttachLoop returns a loop device for a file. Such devices belong to the machine, so this one
// frees itself once it is closed and unmounted, even if the lab is killed.
func AttachLoop(path string) (*os.File, error) {
	control, controlErr := os.Open("/dev/loop-control")
	backing, backingErr := os.OpenFile(path, os.O_RDWR, 0)
	defer control.Close()
	defer backing.Close()
	if err := errors.Join(controlErr, backingErr); err != nil {
		return nil, err
	}
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		err = unix.IoctlLoopConfigure(int(device.Fd()), &unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}})
		if err == nil {
			return device, nil
		}
		// Someone else may have taken it since.
		if device.Close(); !errors.Is(err, unix.EBUSY) {
			return nil, err
		}
	}
}

// loopsBelow returns the loop devices whose files are below a directory.
func loopsBelow(dir string) (devices []string) {
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file") // The pattern is sound.
	for _, file := range files {
		if backing, _ := os.ReadFile(file); strings.HasPrefix(string(backing), dir+"/") {
			devices = append(devices, "/dev/"+strings.Split(file, "/")[3])
		}
	}
	return devices
}

// freeLoops detaches those with which an agent keeps block volumes open.
func freeLoops(dir string) (err error) {
	for _, path := range loopsBelow(dir) {
		device, openErr := os.Open(path)
		if err = errors.Join(err, openErr); openErr == nil {
			err = errors.Join(err, unix.IoctlSetInt(int(device.Fd()), unix.LOOP_CLR_FD, 0), device.Close())
		}
	}
	return err
}
