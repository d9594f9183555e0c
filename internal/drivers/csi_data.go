package drivers

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/keelet/keelet/internal/base/durable"
	"github.com/keelet/keelet/internal/core/volumes"
	"github.com/keelet/keelet/internal/sys/jsonfile"
)

const (
	dataFile       = "vol_data.json"
	persistentMode = "Persistent"
	ephemeralMode  = "Ephemeral"
)

// volumeData is the kubelet's vol_data.json, which says what is mounted beside it.
type volumeData struct {
	Driver     string `json:"driverName"`
	Handle     string `json:"volumeHandle"`
	Name       string `json:"specVolID,omitzero"`
	Node       string `json:"nodeName,omitzero"`
	Attachment string `json:"attachmentID,omitzero"`
	Mode       string `json:"volumeLifecycleMode,omitzero"`
	Label      string `json:"seLinuxMountContext,omitzero"`
}

// readData reports whether a directory's file is whole.
func readData(dir string) (_ volumeData, whole bool) {
	data, err := jsonfile.Read[volumeData](filepath.Join(dir, dataFile))
	return data, err == nil && data.Handle != "" && filepath.IsLocal(data.Driver) && !strings.Contains(data.Driver, "/")
}

func (data volumeData) id() volumes.ID {
	return volumes.ID{Plugin: volumes.CSI, Driver: data.Driver, Handle: data.Handle}
}

// write makes a directory with the file, which then survives a loss of power. What a driver
// has set up may do so too.
func (data volumeData) write(dir string) error {
	if stored, _ := readData(dir); stored == data {
		return nil
	}
	text, _ := json.Marshal(data) // Strings always encode.
	if err := os.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	return durable.WriteFileMode(filepath.Join(dir, dataFile), text, 0o644)
}

// removeWithData removes some empty paths, and only then a directory with its file.
func removeWithData(dir string, first ...string) error {
	if err := durable.RemoveUnfinished(dir, dataFile); err != nil {
		return err
	}
	return removeEmpty(append(first, filepath.Join(dir, dataFile), dir)...)
}

// makeDir takes no look at a path that exists, where a mount may be broken.
func makeDir(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), dirMode); err != nil {
		return err
	}
	if err := os.Mkdir(path, dirMode); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
