package differ

import (
	"context"
	"fmt"
	"maps"
	"net"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keelet/keelet/test/lab"
)

// get returns a page of the agent's HTTPS API.
func (s *side) get(ctx context.Context, page string) ([]byte, error) {
	if s.api == nil {
		config := rest.CopyConfig(s.lab.Config)
		// The agent's certificate is self-signed.
		config.Host, config.CAFile, config.CAData, config.Insecure = "https://"+net.JoinHostPort(lab.HostIP, strconv.Itoa(s.Port)), "", nil, true
		client, err := kubernetes.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		s.api = client.Discovery().RESTClient()
	}
	return s.api.Get().AbsPath(page).SetHeader("Accept", "*/*").DoRaw(ctx)
}

// observeNode returns the facts of a node that has no pods yet.
func (s *side) observeNode(ctx context.Context) (f facts, ready bool, _ error) {
	f = facts{}
	node, err := s.lab.Client.CoreV1().Nodes().Get(ctx, s.Name, metav1.GetOptions{})
	if err != nil {
		return f, false, nil //nolint:nilerr // It has not registered yet.
	}
	if listens, err := s.addConfig(ctx, f); !listens || err != nil {
		return f, false, err
	}
	for _, image := range node.Status.Images {
		key := "node.status.images[" + slices.Max(image.Names) + "]"
		f[key], f[key+".sizeBytes"] = fmt.Sprint(image.Names), fmt.Sprint(image.SizeBytes)
	}
	for _, feature := range node.Status.DeclaredFeatures {
		f["node.status.declaredFeatures["+feature+"]"] = "true"
	}
	node.Status.Images, node.Status.DeclaredFeatures = nil, nil
	node.ObjectMeta = metav1.ObjectMeta{Labels: node.Labels, Annotations: node.Annotations}
	if err := addObject(f, "node", node); err != nil {
		return nil, false, err
	}
	if err := s.addNodeEvents(ctx, f); err != nil {
		return nil, false, err
	}
	addNames(f, "files.root", s.RootDir, func(name string) bool { return !strings.Contains(name, "/") })
	addCgroup(f, "kubepods", path.Join(s.Cgroup, "kubepods"))
	addCgroup(f, "besteffort", path.Join(s.Cgroup, "kubepods", "besteffort"))
	ready = slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue })
	f["ready"] = fmt.Sprint(ready)
	for path, value := range f {
		if port, err := strconv.Atoi(value); err == nil && strings.HasSuffix(strings.ToLower(path), "port") && port != 0 {
			f[path] = fmt.Sprintf("$PORT%+d", port-s.Port)
		}
	}
	return f.rewritten(s.neutraliser()), ready, nil
}

// addConfig adds /configz. It is under "nodebug." if it says that the debugging handlers are off,
// so that an excuse for such a node covers no other.
func (s *side) addConfig(ctx context.Context, f facts) (listens bool, _ error) {
	text, err := s.get(ctx, "/configz")
	if err != nil {
		return apierrors.IsNotFound(err), nil
	}
	config := facts{}
	err = config.addJSON("configz", text)
	if config["configz.kubeletconfig.enableDebuggingHandlers"] == "false" {
		config = config.under("nodebug.")
	}
	maps.Copy(f, config)
	return true, err
}

func (s *side) addNodeEvents(ctx context.Context, f facts) error {
	events, err := s.lab.Client.CoreV1().Events(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + s.Name})
	if err != nil {
		return err
	}
	for _, event := range events.Items {
		// These depend on whether the first status came before the agent was ready.
		if event.Source.Host == s.Name && event.Reason != "NodeReady" && event.Reason != "InvalidDiskCapacity" {
			f["node.event."+event.Reason] = event.Type
		}
	}
	return nil
}

var labelName = regexp.MustCompile(`(\w+)="(?:[^"\\]|\\.)*"`)

// ofPodCgroup matches a sample of a pod as a whole. The kubelet has those before the pod has a sandbox.
var ofPodCgroup = regexp.MustCompile(`[{,]id="[^"]*/pod[^"/]+"`)

var ofContainer = regexp.MustCompile(`container="([^"]+)".*,pod="([^"]+)"`)

// isOfStoppedContainer reports whether a sample is of a container that does not run. The kubelet keeps those for a while.
func (now snapshot) isOfStoppedContainer(sample string) bool {
	names := ofContainer.FindStringSubmatch(sample)
	if names == nil || !strings.HasPrefix(sample, "container_") {
		return false
	}
	pod := now.pods[names[2]]
	return pod == nil || !slices.ContainsFunc(containerStatuses(pod), func(c v1.ContainerStatus) bool { return c.Name == names[1] && c.State.Running != nil })
}

// observeMetrics returns the type and the label names of each series.
func (s *side) observeMetrics(ctx context.Context) (facts, error) {
	now, err := s.snapshot(ctx)
	if err != nil {
		return nil, err
	}
	f := facts{}
	for _, page := range []string{"metrics", "metrics/cadvisor", "metrics/resource", "metrics/probes"} {
		text, err := s.get(ctx, page)
		if err != nil {
			return nil, fmt.Errorf("/%s: %w", page, err)
		}
		var family string
		kinds, labels := map[string]string{}, map[string]map[string]bool{}
		for line := range strings.Lines(string(text)) {
			if declaration, ok := strings.CutPrefix(strings.TrimSpace(line), "# TYPE "); ok {
				name, kind, _ := strings.Cut(declaration, " ")
				family = page + "." + name
				kinds[family], labels[family] = kind, map[string]bool{}
			} else if !strings.HasPrefix(line, "#") && !ofPodCgroup.MatchString(line) && !now.isOfStoppedContainer(line) {
				f[family] = kinds[family]
				for _, label := range labelName.FindAllStringSubmatch(line, -1) {
					labels[family][label[1]] = true
				}
			}
		}
		for family, names := range labels {
			if f[family] != "" {
				f[family] += "{" + strings.Join(slices.Sorted(maps.Keys(names)), ",") + "}"
			}
		}
	}
	return f, nil
}
