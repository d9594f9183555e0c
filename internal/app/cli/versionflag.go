package cli

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"

	utilversion "k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"

	"github.com/keelet/keelet/internal/base/version"
)

// versionLine returns what the kubelet's --version prints for a value, or "" if it asks
// for the node to start.
func versionLine(value string) (string, error) {
	own := utilversion.MustParseSemantic(version.Kubernetes)
	if value == "raw" {
		return fmt.Sprintf("%#v", apiversion.Info{
			Major: utilversion.Itoa(own.Major()), Minor: utilversion.Itoa(own.Minor()), GitVersion: version.Kubernetes,
			GoVersion: runtime.Version(), Compiler: runtime.Compiler, Platform: runtime.GOOS + "/" + runtime.GOARCH,
		}), nil
	}
	// Given a version of its own release, the kubelet reports that one. keelet keeps its own.
	if given, err := utilversion.ParseSemantic(value); err == nil && slices.Equal(given.Components(), own.Components()) {
		return "", nil
	}
	show, err := strconv.ParseBool(value)
	if err != nil {
		return "", fmt.Errorf("--version: want true, false, raw or a build of v%d.%d.%d, not %q", own.Major(), own.Minor(), own.Patch(), value)
	}
	if !show {
		return "", nil
	}
	// kubeadm parses this line.
	return "Kubernetes " + version.Kubernetes, nil
}
