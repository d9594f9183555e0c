package lab

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	kubernetesModule = "test/tools/kubernetes"
	containerdModule = "test/tools/containerd"
)

// Tool is a program that a lab has on its PATH.
type Tool struct {
	Name string
	// Module is the directory, in the checkout, of the module that builds it. A
	// tool of the root module is built for each lab. Any other is cached until the
	// module's pins, or the files of a package named by a relative path, change.
	Module  string
	Package string
	// Test builds the package's test binary.
	Test  bool
	Flags []string
	// Cgo is for a program that cannot do without.
	Cgo bool
	// Packages are the Debian packages that its build needs.
	Packages []string
	// Fresh builds it for each lab, because its module uses the checkout's root module.
	Fresh bool
	// Path names a program that exists already, in place of a module.
	Path string
}

// KubernetesTool returns a tool from the module that pins k8s.io/kubernetes.
func KubernetesTool(name, pkg string) Tool {
	const set = " -X k8s.io/component-base/version."
	return Tool{Name: name, Module: kubernetesModule, Package: pkg, Flags: []string{
		"-ldflags=-s -w" + set + "gitVersion=v1.37.2" + set + "gitMajor=1" + set + "gitMinor=37",
	}}
}

// CSITool returns a tool from the module that pins CSI's sidecars.
func CSITool(pkg string) Tool {
	return Tool{Name: filepath.Base(pkg), Module: "test/tools/csi", Package: pkg, Flags: []string{"-ldflags=-s -w"}}
}

// CSIRegistrar returns the sidecar that registers a driver with a node.
func CSIRegistrar() Tool {
	return CSITool("github.com/kubernetes-csi/node-driver-registrar/cmd/csi-node-driver-registrar")
}

// Agent returns a node agent: "keelet" from the checkout, the stock "kubelet", or
// the program at a path.
func Agent(name string) Tool {
	switch name {
	case "keelet":
		return Tool{Name: name, Module: ".", Package: "./cmd/keelet"}
	case "kubelet":
		return KubernetesTool(name, "k8s.io/kubernetes/cmd/kubelet")
	}
	return Tool{Name: filepath.Base(name), Path: name}
}

// Runc15 returns a runc that has user namespaces and recursive read-only mounts, which Debian 12's lacks.
func Runc15() Tool {
	return Tool{
		Name: "runc-1.5", Module: "test/tools/runc", Package: "github.com/opencontainers/runc",
		Cgo: true, Flags: []string{"-tags=seccomp"}, Packages: []string{"libseccomp-dev", "pkg-config"},
	}
}

func baseTools() []Tool {
	tools := []Tool{KubernetesTool("etcd", "go.etcd.io/etcd/server/v3")}
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"} {
		tools = append(tools, KubernetesTool(name, "k8s.io/kubernetes/cmd/"+name))
	}
	for _, name := range []string{"containerd", "containerd-shim-runc-v2", "ctr"} {
		tools = append(tools, Tool{
			Name: name, Module: containerdModule, Package: "github.com/containerd/containerd/v2/cmd/" + name,
			Flags: []string{"-tags=no_btrfs,no_devmapper,no_zfs"},
		})
	}
	return tools
}

// CacheDir returns where built tools are kept, outside the checkout.
func CacheDir() (string, error) {
	dir := os.Getenv("KEELET_CACHE")
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		dir = filepath.Join(base, "keelet")
	}
	return dir, os.MkdirAll(dir, 0o755)
}

// provide installs and builds what is missing, and links it into a lab's directory.
func provide(ctx context.Context, opts Options, dir string) error {
	checkout, err := findCheckout()
	if err != nil {
		return err
	}
	cache, err := CacheDir()
	if err != nil {
		return err
	}
	packages := slices.Concat(basePackages(), opts.Packages)
	if slices.Contains(opts.Runtimes, OCI) {
		packages = append(packages, "crun")
	}
	for _, tool := range opts.Tools {
		packages = append(packages, tool.Packages...)
	}
	if err := install(ctx, packages); err != nil {
		return err
	}
	if slices.Contains(opts.Runtimes, Containerd16) {
		if err := unpackContainerd16(ctx, Containerd16.bin(dir)); err != nil {
			return err
		}
	}
	bin := filepath.Join(dir, "bin")
	if err := os.Mkdir(bin, 0o755); err != nil {
		return err
	}
	for _, tool := range slices.Concat(baseTools(), opts.Tools) {
		if err := tool.provide(ctx, checkout, cache, filepath.Join(bin, tool.Name)); err != nil {
			return fmt.Errorf("%s: %w", tool.Name, err)
		}
	}
	if opts.Prepare != nil {
		return opts.Prepare(ctx, checkout, dir)
	}
	return nil
}

func (t Tool) provide(ctx context.Context, checkout, cache, target string) error {
	switch {
	case t.Path != "":
		path, err := exec.LookPath(t.Path)
		if err != nil {
			return err
		}
		if path, err = filepath.Abs(path); err != nil {
			return err
		}
		return os.Symlink(path, target)
	case t.Module == "." || t.Fresh:
		return t.build(ctx, checkout, target)
	}
	key, err := t.key(checkout)
	if err != nil {
		return err
	}
	path := filepath.Join(cache, t.Name+"-"+key)
	if err := once(path, func(partial string) error { return t.build(ctx, checkout, partial) }); err != nil {
		return err
	}
	return os.Symlink(path, target)
}

// key fingerprints all that decides a pinned tool's content.
func (t Tool) key(checkout string) (string, error) {
	module := filepath.Join(checkout, t.Module)
	inputs := []string{filepath.Join(module, "go.mod")}
	if strings.HasPrefix(t.Package, ".") {
		sources, _ := filepath.Glob(filepath.Join(module, t.Package, "*.go"))
		inputs = append(inputs, sources...)
	}
	sum := sha256.New()
	fmt.Fprintln(sum, runtime.Version(), t.Package, t.Test, t.Flags, os.Getenv("GOFLAGS"))
	for _, input := range inputs {
		text, err := os.ReadFile(input)
		if err != nil {
			return "", err
		}
		sum.Write(text)
	}
	return fmt.Sprintf("%.6x", sum.Sum(nil)), nil
}

func (t Tool) build(ctx context.Context, checkout, output string) error {
	verb := []string{"build"}
	if t.Test {
		verb = []string{"test", "-c", "-vet=off"}
	}
	cmd := exec.CommandContext(ctx, "go", slices.Concat(verb, t.Flags, []string{"-o", output, t.Package})...)
	cmd.Dir = filepath.Join(checkout, t.Module)
	// With a lazier collector the compiler trades memory for time.
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOGC="+cmp.Or(os.Getenv("GOGC"), "400"))
	if t.Cgo {
		cmd.Env = append(cmd.Env, "CGO_ENABLED=1")
	}
	return run(cmd)
}

// Cached returns the path of a file beside the lab's tools, which fill makes if it is missing.
func Cached(name string, fill func(partial string) error) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, name)
	return path, once(path, fill)
}

// once fills a path in the cache if it is missing. Other labs wait for it, and
// never see it half made.
func once(path string, fill func(partial string) error) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	held, err := lock(filepath.Dir(path), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer held.Close()
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	fmt.Fprintln(os.Stderr, "lab: making", path)
	began, partial := time.Now(), path+".partial"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	if err := fill(partial); err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "lab: that took", time.Since(began).Round(time.Second))
	return os.Rename(partial, path)
}
