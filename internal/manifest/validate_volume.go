package manifest

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func hasNoBackstep(value string) []string {
	if slices.Contains(strings.Split(value, "/"), "..") {
		return []string{`must not contain ".."`}
	}
	return nil
}

func isInnerPath(value string) []string {
	if strings.HasPrefix(value, "/") {
		return []string{"must be a relative path"}
	}
	return hasNoBackstep(value)
}

// isItemPath keeps clear of the names that atomic updates use.
func isItemPath(value string) []string {
	if causes := isInnerPath(value); causes != nil || !strings.HasPrefix(value, "..") {
		return causes
	}
	return []string{`must not start with ".."`}
}

// IsClaimName says why a pod cannot name a claim so. The API server takes any name
// there, and podman writes its volumes' own; it need only be a plain file name.
func IsClaimName(name string) []string {
	if len(validation.IsConfigMapKey(name)) > 0 {
		return []string{"must consist of letters, digits, '-', '_' and '.', and not start with '..'"}
	}
	return nil
}

func (c *checker) volumes(at path, volumes []v1.Volume) {
	seen := map[string]path{}
	for i, v := range volumes {
		at := at.index(i)
		c.required(at.field("name"), v.Name, validation.IsDNS1123Label)
		c.unique(at.field("name"), v.Name, seen)
		c.volumeSource(at, v.VolumeSource)
	}
}

func (c *checker) volumeSource(at path, v v1.VolumeSource) {
	c.exactlyOne(at, v)
	switch {
	case v.HostPath != nil:
		c.required(at.field("hostPath.path"), v.HostPath.Path, hasNoBackstep)
		c.optional(at.field("hostPath.type"), string(deref(v.HostPath.Type)), among(v1.HostPathDirectoryOrCreate, v1.HostPathDirectory,
			v1.HostPathFileOrCreate, v1.HostPathFile, v1.HostPathSocket, v1.HostPathCharDev, v1.HostPathBlockDev))
	case v.EmptyDir != nil:
		if limit := v.EmptyDir.SizeLimit; limit != nil && limit.Sign() < 0 {
			c.errorf(at.field("emptyDir.sizeLimit"), "must not be negative")
		}
	case v.PersistentVolumeClaim != nil:
		c.required(at.field("persistentVolumeClaim.claimName"), v.PersistentVolumeClaim.ClaimName, IsClaimName)
	case v.Image != nil:
		c.required(at.field("image.reference"), v.Image.Reference)
		c.optional(at.field("image.pullPolicy"), string(v.Image.PullPolicy), isPullPolicy)
	case v.ConfigMap != nil:
		c.mode(at.field("configMap.defaultMode"), v.ConfigMap.DefaultMode)
		c.keyItems(at.field("configMap.items"), v.ConfigMap.Items)
	case v.Secret != nil:
		c.mode(at.field("secret.defaultMode"), v.Secret.DefaultMode)
		c.keyItems(at.field("secret.items"), v.Secret.Items)
	case v.DownwardAPI != nil:
		c.mode(at.field("downwardAPI.defaultMode"), v.DownwardAPI.DefaultMode)
		c.downwardItems(at.field("downwardAPI.items"), v.DownwardAPI.Items)
	case v.Projected != nil:
		c.mode(at.field("projected.defaultMode"), v.Projected.DefaultMode)
		paths := map[string]path{}
		for i, source := range v.Projected.Sources {
			c.projection(at.field("projected.sources").index(i), source, paths)
		}
	}
}

func (c *checker) projection(at path, source v1.VolumeProjection, paths map[string]path) {
	if source != (v1.VolumeProjection{}) {
		c.exactlyOne(at, source)
	}
	c.keyItems(at.field("configMap.items"), deref(source.ConfigMap).Items)
	c.keyItems(at.field("secret.items"), deref(source.Secret).Items)
	c.downwardItems(at.field("downwardAPI.items"), deref(source.DownwardAPI).Items)
	if token := source.ServiceAccountToken; token != nil {
		c.required(at.field("serviceAccountToken.path"), token.Path, isItemPath)
		c.between(at.field("serviceAccountToken.expirationSeconds"), deref(token.ExpirationSeconds), 600, 1<<32)
	}
	for i, item := range deref(source.ConfigMap).Items {
		c.unique(at.field("configMap.items").index(i).field("path"), item.Path, paths)
	}
	for i, item := range deref(source.Secret).Items {
		c.unique(at.field("secret.items").index(i).field("path"), item.Path, paths)
	}
	for i, item := range deref(source.DownwardAPI).Items {
		c.unique(at.field("downwardAPI.items").index(i).field("path"), item.Path, paths)
	}
}

func (c *checker) mode(at path, mode *int32) {
	if m := deref(mode); m < 0 || m > 0o777 {
		c.errorf(at, "must be from 0 to 0777 (511), not %d; an octal mode starts with 0", m)
	}
}

func (c *checker) keyItems(at path, items []v1.KeyToPath) {
	for i, item := range items {
		c.required(at.index(i).field("key"), item.Key)
		c.required(at.index(i).field("path"), item.Path, isItemPath)
		c.mode(at.index(i).field("mode"), item.Mode)
	}
}

func (c *checker) downwardItems(at path, items []v1.DownwardAPIVolumeFile) {
	for i, item := range items {
		at := at.index(i)
		c.required(at.field("path"), item.Path, isItemPath)
		c.mode(at.field("mode"), item.Mode)
		if (item.FieldRef == nil) == (item.ResourceFieldRef == nil) {
			c.errorf(at, "needs one of fieldRef, resourceFieldRef")
		}
		c.fieldRef(at.field("fieldRef"), item.FieldRef, "metadata.labels", "metadata.annotations")
		c.resourceRef(at.field("resourceFieldRef"), item.ResourceFieldRef)
		if ref := item.ResourceFieldRef; ref != nil {
			c.required(at.field("resourceFieldRef.containerName"), ref.ContainerName)
		}
	}
}
