package images

import (
	"errors"
	"os"
	"path/filepath"
)

// DirVariable is the environment variable that moves [DefaultDir].
const DirVariable = "KEELET_IMAGE_DIR"

// DefaultDir returns the store that all of this user's runs share, whatever their root directories.
func DefaultDir() (string, error) {
	if dir := os.Getenv(DirVariable); dir != "" {
		return filepath.Abs(dir)
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "keelet", "images"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", errors.New("there is no home directory to keep images in: set $" + DirVariable)
	}
	return filepath.Abs(filepath.Join(home, ".local", "state", "keelet", "images"))
}

// DefaultHostsDirs returns the user's own certs.d, and then containerd's and Docker's.
func DefaultHostsDirs() []string {
	var dirs []string
	if config, err := os.UserConfigDir(); err == nil {
		dirs = append(dirs, filepath.Join(config, "keelet", "certs.d"))
	}
	return append(dirs, "/etc/containerd/certs.d", "/etc/docker/certs.d")
}
