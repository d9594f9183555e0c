package e2e

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

const username, password = "puller", "correct-horse"

func (n *node) registry() *lab.Registry {
	registry := lab.NewRegistry()
	n.t.Cleanup(registry.Close)
	return registry
}

// push serves a busybox whose layer no runtime has yet, and returns its full name.
func (n *node) push(registry *lab.Registry, name string) string {
	n.t.Helper()
	files, err := lab.Busybox()
	n.must(err)
	files["version"] = lab.File{Data: []byte(time.Now().String())}
	image, err := registry.Push(name, lab.Image{Files: files})
	n.must(err)
	return image
}

// pulling returns a polite pod of an image.
func (n *node) pulling(name, image string) *v1.Pod {
	app := polite("app")
	app.Image = image
	return n.server(name, app)
}

func (n *node) awaitDownloads(registry *lab.Registry, want int) {
	n.t.Helper()
	n.eventually(func() error {
		if got := registry.Downloads(); got != want {
			return fmt.Errorf("%d layers were asked for, want %d", got, want)
		}
		return nil
	})
}

func TestPullPolicies(t *testing.T) {
	t.Parallel()
	onBothRuntimes(t, func(t *testing.T, opts lab.NodeOptions) {
		n := startNode(t, opts)
		registry := n.registry()
		image := n.push(registry, "app:1")
		with := func(name string, policy v1.PullPolicy) *v1.Pod {
			pod := n.pulling(name, image)
			pod.Spec.Containers[0].ImagePullPolicy = policy
			return pod
		}
		n.create(with("never", v1.PullNever))
		n.await("never", waiting("app", "ErrImageNeverPull"))
		first := statusOf(n.run(with("first", v1.PullIfNotPresent)), "app").ImageID
		n.awaitEvent("first", "Pulling", image)

		n.push(registry, "app:1")
		if got := statusOf(n.run(with("present", v1.PullIfNotPresent)), "app").ImageID; got != first {
			t.Errorf("IfNotPresent ran %s, want %s", got, first)
		}
		if got := statusOf(n.run(with("always", v1.PullAlways)), "app").ImageID; got == first {
			t.Errorf("Always ran the old image, %s", got)
		}
	})
}

func TestFailedPullBacksOffAndRecovers(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	registry := n.registry()
	n.create(n.pulling("late", registry.Host+"/late:1"), n.pulling("misspelt", registry.Host+"/Not An Image"))
	n.await("misspelt", waiting("app", "InvalidImageName"))
	failed := n.await("late", waiting("app", "ErrImagePull"))
	n.await("late", waiting("app", "ImagePullBackOff"))
	n.push(registry, "late:1")
	if wait := n.await("late", ready).At.Sub(failed.At); wait < 8*time.Second {
		t.Errorf("the pull was repeated after %v, want a back-off of 10s", wait)
	}
}

func TestStalledPullHoldsUpNoOtherPull(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	stalled, healthy := n.registry(), n.registry()
	resume := stalled.Stall()
	n.create(n.pulling("stuck", n.push(stalled, "stuck:1")))
	n.awaitDownloads(stalled, 1)
	n.run(n.pulling("free", n.push(healthy, "free:1")))
	n.never("stuck", ready)
	resume()
	n.await("stuck", ready)
}

func TestPullsAreSharedAndBounded(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{"serializeImagePulls": false, "maxParallelImagePulls": 2}})
	registry := n.registry()
	resume := registry.Stall()
	shared := n.push(registry, "shared:1")
	n.create(n.pulling("quitter", shared))
	n.awaitDownloads(registry, 1)
	// If these took a turn each, no other image's pull could begin.
	n.create(n.pulling("a", shared), n.pulling("b", shared))
	n.awaitEvent("a", "Pulling", shared)
	n.awaitEvent("b", "Pulling", shared)
	n.create(n.pulling("c", n.push(registry, "c:1")), n.pulling("d", n.push(registry, "d:1")))
	n.awaitDownloads(registry, 2)
	n.delete("quitter", 30)
	n.await("quitter", gone)
	n.runCanary()
	if got := registry.Downloads(); got != 2 {
		t.Errorf("%d pulls began, want the bound of 2", got)
	}
	resume()
	for _, name := range []string{"a", "b", "c", "d"} {
		n.await(name, ready)
		n.never(name, waiting("app", "ErrImagePull"))
	}
	n.awaitDownloads(registry, 3)
}

func dockerConfig(registry *lab.Registry, password string) string {
	return fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, registry.Host, base64.StdEncoding.EncodeToString([]byte(username+":"+password)))
}

// privateImage returns an image in a registry that wants a login.
func (n *node) privateImage() (*lab.Registry, string) {
	n.t.Helper()
	registry := n.registry()
	registry.RequireLogin(username, password)
	n.t.Cleanup(func() {
		if strings.Contains(n.Agent.Output(), password) {
			n.t.Error("the password is in the agent's log")
		}
	})
	return registry, n.push(registry, "private:1")
}

func TestPullSecrets(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	registry, image := n.privateImage()
	for name, word := range map[string]string{"wrong": "guess", "right": password} {
		n.createSecret(&v1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Type: v1.SecretTypeDockerConfigJson,
			StringData: map[string]string{v1.DockerConfigJsonKey: dockerConfig(registry, word)},
		})
	}
	with := func(name string, secrets ...string) *v1.Pod {
		pod := n.pulling(name, image)
		for _, secret := range secrets {
			pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, v1.LocalObjectReference{Name: secret})
		}
		return pod
	}
	n.create(with("refused", "wrong"))
	n.await("refused", waiting("app", "ErrImagePull"))
	n.run(with("allowed", "wrong", "right"))

	// The image is on the node now, and still not for a pod without the login.
	n.create(with("anonymous"))
	n.await("anonymous", waiting("app", "ErrImagePull"))
	n.journalIs("anonymous")
}

func TestNodesDockerConfig(t *testing.T) {
	t.Parallel()
	n := newNode(t, lab.NodeOptions{})
	registry, image := n.privateImage()
	n.writeFile(filepath.Join(n.RootDir, "config.json"), dockerConfig(registry, password), 0o600)
	n.must(n.StartAgent(n.ctx))
	n.run(n.pulling("p", image))
}

func TestCredentialProviderPlugin(t *testing.T) {
	t.Parallel()
	n := newNode(t, lab.NodeOptions{})
	registry, image := n.privateImage()
	const version = "credentialprovider.kubelet.k8s.io/v1"
	plugins, config, request := filepath.Join(n.Dir, "plugins"), filepath.Join(n.Dir, "providers.yaml"), filepath.Join(n.Dir, "request")
	n.writeFile(filepath.Join(plugins, "login"), fmt.Sprintf(`#!/bin/sh
cat >%s
echo '{"apiVersion":%q,"kind":"CredentialProviderResponse","cacheKeyType":"Registry","auth":{%q:{"username":%q,"password":%q}}}'
`, request, version, registry.Host, username, password), 0o755)
	n.writeFile(config, fmt.Sprintf(`apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
- {name: login, apiVersion: %s, matchImages: [%q], defaultCacheDuration: 1m}
`, version, registry.Host), 0o644)
	n.Agent.Argv = append(n.Agent.Argv, "--image-credential-provider-config="+config, "--image-credential-provider-bin-dir="+plugins)
	n.must(n.StartAgent(n.ctx))
	n.run(n.pulling("p", image))
	n.contains("the plugin's request", n.readFile(request), "CredentialProviderRequest", registry.Host+"/private")
}
