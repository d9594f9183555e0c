package differ

import (
	"errors"
	"fmt"

	"github.com/keelet/keelet/test/lab"
)

const (
	registryUser     = "user"
	registryPassword = "registry password"
	// maxPods bounds the pods of a round, and so the tags that the registries serve.
	maxPods = 40
)

// images names the images that a pod can have.
type images struct {
	// present are on every node.
	present                 []string
	publicHost, privateHost string
}

func (i images) public(pod int) string  { return fmt.Sprint(i.publicHost, "/public:", pod) }
func (i images) private(pod int) string { return fmt.Sprint(i.privateHost, "/private:", pod) }

// presentImages returns variants of busybox, which differ in how they run.
func presentImages(files lab.Files) (all []lab.Image) {
	for _, variant := range []struct {
		name   string
		config lab.ImageConfig
	}{
		{"lab.test/numbered:1", lab.ImageConfig{User: "1234"}},
		{"lab.test/named:latest", lab.ImageConfig{User: "nobody"}},
		{"lab.test/grouped:1", lab.ImageConfig{User: "1234:5678"}},
		{"docker.io/library/settled:1", lab.ImageConfig{User: "0", WorkingDir: "/tmp", Env: []string{"FROM_IMAGE=1", "A=image"}, Cmd: []string{"ignored"}}},
	} {
		all = append(all, lab.Image{Names: []string{variant.name}, Config: variant.config, Files: files})
	}
	return all
}

// serveImages starts two registries, which run until the lab ends.
func serveImages(files lab.Files) (images, error) {
	public, private := lab.NewRegistry(), lab.NewRegistry()
	private.RequireLogin(registryUser, registryPassword)
	all := images{
		present:    []string{"lab.test/numbered:1", "lab.test/named", "lab.test/grouped:1", "settled:1"},
		publicHost: public.Host, privateHost: private.Host,
	}
	var errs []error
	for pod := range maxPods {
		for repository, registry := range map[string]*lab.Registry{"public": public, "private": private} {
			name := fmt.Sprint(repository, ":", pod)
			// With a configuration of its own, no image is present because another is.
			_, err := registry.Push(name, lab.Image{Files: files, Config: lab.ImageConfig{Env: []string{"IMAGE=" + name}}})
			errs = append(errs, err)
		}
	}
	return all, errors.Join(errs...)
}
