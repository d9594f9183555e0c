package files

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelet/keelet/internal/manifest"
)

// replaceImages changes objects that have just been read, and returns the keys of Images that it used.
// A whole reference comes before a repository.
func (l *Loader) replaceImages(objects []*manifest.Object) (used []string) {
	replace := func(image *string) {
		for _, old := range []string{*image, repositoryOf(*image)} {
			if replacement, found := l.Images[old]; found {
				*image, used = replacement, append(used, old)
				return
			}
		}
	}
	for _, object := range objects {
		spec := podSpecOf(object)
		if spec == nil {
			continue
		}
		for _, c := range manifest.Containers(spec) {
			replace(&c.Image)
		}
		for _, volume := range spec.Volumes {
			if volume.Image != nil {
				replace(&volume.Image.Reference)
			}
		}
	}
	return used
}

// repositoryOf drops an image's tag and digest.
func repositoryOf(image string) string {
	image, _, _ = strings.Cut(image, "@")
	if colon := strings.LastIndexByte(image, ':'); colon > strings.LastIndexByte(image, '/') {
		return image[:colon]
	}
	return image
}

// applyOverrides drops the objects that a later file of Overrides defines too.
func (s *scanner) applyOverrides() {
	for _, file := range slices.Backward(s.loader.Overrides) {
		for _, override := range slices.Clone(s.Objects) {
			if !within(override.File, file) || !slices.Contains(s.Objects, override) {
				continue
			}
			before := len(s.Objects)
			s.Objects = slices.DeleteFunc(s.Objects, func(o *manifest.Object) bool { return o.Key == override.Key && !within(o.File, file) })
			if len(s.Objects) == before {
				s.Problems = append(s.Problems, override.Problemf(manifest.Note, "", "overrides no object of the manifests, and is added to them"))
			}
		}
	}
}

// within reports whether a file is a path, or lies under it.
func within(file, path string) bool {
	file, path = absolute(file), absolute(path)
	return file == path || strings.HasPrefix(file, strings.TrimSuffix(path, "/")+"/")
}

// PathOf returns the one of Paths that a file comes from, or "". An override counts for the first.
func (l *Loader) PathOf(file string) string {
	if len(l.Paths) > 0 && slices.ContainsFunc(l.Overrides, func(path string) bool { return within(file, path) }) {
		return l.Paths[0]
	}
	var longest string
	for _, path := range l.Paths {
		if within(file, path) && (longest == "" || len(absolute(path)) > len(absolute(longest))) {
			longest = path
		}
	}
	return longest
}

// reportUnused names the settings that had no effect. They are likely slips, unless a manifest is unread.
func (s *scanner) reportUnused() {
	if len(s.Missing) > 0 || s.Saving || s.Problems.Count(manifest.Error) > 0 {
		return
	}
	if s.loader.Helm.isSet() && !s.charts {
		s.report(manifest.Error, "", "--values, --set and --release are for a chart, and no path is a directory with a "+chartFile)
	}
	unused := maps.Clone(s.loader.Images)
	for _, parsed := range s.parsed {
		for _, image := range parsed.replaced {
			delete(unused, image)
		}
	}
	for _, image := range slices.Sorted(maps.Keys(unused)) {
		cause := fmt.Sprintf("--image: no container has the image %q", image)
		if likely := s.imageLike(image); likely != "" {
			cause += fmt.Sprintf("; did you mean %q?", likely)
		}
		s.report(manifest.Error, "", cause)
	}
}

func (s *scanner) imageLike(image string) string {
	var repositories []string
	for _, object := range s.Objects {
		if spec := podSpecOf(object); spec != nil {
			for _, c := range manifest.Containers(spec) {
				repositories = append(repositories, repositoryOf(c.Image))
			}
		}
	}
	image = repositoryOf(image)
	if i := slices.IndexFunc(repositories, func(r string) bool { return strings.HasSuffix("/"+r, "/"+image) }); i >= 0 {
		return repositories[i]
	}
	return manifest.Nearest(image, repositories)
}
