package files

import (
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/manifest"
)

// FileUID returns the UID that the kubelet derives for a pod under staticPodPath, or "".
// It depends on how the path is spelt.
func FileUID(object *manifest.Object, staticPodPath, nodeName string) types.UID {
	file := strings.TrimRight(staticPodPath, "/")
	if absolute(file) != absolute(object.File) {
		file = filepath.Join(file, filepath.Base(object.File))
	}
	return object.KubeletUID("host:" + nodeName + "file:" + file)
}

// UID returns the UID that the kubelet derives for a pod of this URL, or "".
func (e Endpoint) UID(object *manifest.Object) types.UID { return object.KubeletUID("url:" + e.URL) }
