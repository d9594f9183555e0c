package lifecycle

import "strings"

// statusImage returns the name for a container's status. A runtime knows the image by its
// ID and reports the first of its names, which may be another container's. The runtime's
// name is kept only where it is a fuller spelling of the one that was asked for, or an ID.
func statusImage(reported, asked string) string {
	if reported == "" || asked == "" || strings.HasPrefix(reported, "sha256:") {
		return reported
	}
	reportedRepository, reportedTag := splitImage(reported)
	repository, tag := splitImage(asked)
	// Which registry a short name means is the runtime's choice.
	sameRepository := strings.HasSuffix("/"+reportedRepository, "/"+repository)
	sameTag := tag == "" || reportedTag == "" || tag == reportedTag
	if sameRepository && sameTag {
		return reported
	}
	return asked
}

// splitImage leaves out Docker Hub's prefixes. The tag is empty if only a digest is given.
func splitImage(name string) (repository, tag string) {
	repository, _, pinned := strings.Cut(name, "@")
	if colon := strings.LastIndexByte(repository, ':'); colon > strings.LastIndexByte(repository, '/') {
		repository, tag = repository[:colon], repository[colon+1:]
	} else if !pinned {
		tag = "latest"
	}
	for _, prefix := range []string{"index.docker.io/", "docker.io/", "library/"} {
		repository = strings.TrimPrefix(repository, prefix)
	}
	return repository, tag
}
