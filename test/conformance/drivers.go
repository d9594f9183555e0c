package conformance

import (
	"errors"
	"maps"
	"path"

	"github.com/keelet/keelet/test/lab"
)

// standIn is the program that takes the place of those that the lab cannot build.
const standIn = "standin"

// driverTools returns the programs that the pods of a suite's drivers run.
func driverTools(suite string) []lab.Tool {
	switch suite {
	case "csi":
		return []lab.Tool{
			lab.CSITool("github.com/kubernetes-csi/external-provisioner/v6/cmd/csi-provisioner"),
			lab.CSITool("github.com/kubernetes-csi/external-resizer/v2/cmd/csi-resizer"),
			lab.CSIRegistrar(),
			lab.CSITool("./" + standIn),
		}
	case "dra":
		// The driver runs inside the specs. Its pod only relays its sockets.
		return []lab.Tool{lab.CSITool("./" + standIn), lab.SampleDevicePlugin()}
	}
	return nil
}

// addDriverImages adds the images of those programs.
func addDriverImages(images map[string]lab.Image, tools []lab.Tool) error {
	var errs []error
	for _, tool := range tools {
		repositories := []string{tool.Name}
		if tool.Name == standIn {
			repositories = []string{"hostpathplugin", "csi-attacher", "csi-snapshotter"}
		}
		for _, repository := range repositories {
			files := maps.Clone(images["busybox"].Files)
			errs = append(errs, addProgram(files, repository, tool.Name, 0))
			images[repository] = lab.Image{Files: files, Config: lab.ImageConfig{Entrypoint: []string{path.Join("/", repository)}}}
		}
	}
	return errors.Join(errs...)
}
