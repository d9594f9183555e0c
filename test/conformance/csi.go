package conformance

import (
	"errors"
	"maps"
	"path"

	"github.com/keelet/keelet/test/lab"
)

// csiTools are the real sidecars, and then the program that stands in for the rest.
func csiTools() []lab.Tool {
	return []lab.Tool{
		lab.CSITool("github.com/kubernetes-csi/external-provisioner/v6/cmd/csi-provisioner"),
		lab.CSITool("github.com/kubernetes-csi/external-resizer/v2/cmd/csi-resizer"),
		lab.CSIRegistrar(),
		lab.CSITool("./standin"),
	}
}

// addCSIImages adds the images of the mock driver's pods.
func addCSIImages(images map[string]lab.Image) error {
	var errs []error
	add := func(repository, program string) {
		files := maps.Clone(images["busybox"].Files)
		errs = append(errs, addProgram(files, repository, program, 0))
		images[repository] = lab.Image{Files: files, Config: lab.ImageConfig{Entrypoint: []string{path.Join("/", repository)}}}
	}
	for _, sidecar := range []string{"csi-provisioner", "csi-resizer", "csi-node-driver-registrar"} {
		add(sidecar, sidecar)
	}
	for _, repository := range []string{"hostpathplugin", "csi-attacher", "csi-snapshotter"} {
		add(repository, "standin")
	}
	return errors.Join(errs...)
}
