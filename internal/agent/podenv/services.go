package podenv

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/backend"
)

func (p *Pod) reachesServices() bool {
	return p.env.cfg.ReachesNoService == nil || !p.env.cfg.ReachesNoService(p.spec.Load())
}

// serviceVariables describes the API server's Service and, unless the pod
// turns enableServiceLinks off, those of its namespace.
func (p *Pod) serviceVariables(ctx context.Context) (map[string]string, error) {
	if !p.reachesServices() {
		return map[string]string{}, nil
	}
	pod := p.spec.Load()
	if p.origin.IsStatic() {
		// A static pod may be the API server itself, so it takes what is cached and does not wait.
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		cancel()
	}
	byName := map[string]*v1.Service{}
	collect := func(namespace, only string) error {
		services, err := p.env.cfg.Objects.Services(ctx, namespace)
		if err != nil && !p.origin.IsStatic() {
			return backend.Errorf(backend.ErrRetry, "services have not been read yet: %w", err)
		}
		for _, s := range services {
			if (only == "" || s.Name == only) && s.Spec.ClusterIP != "" && s.Spec.ClusterIP != v1.ClusterIPNone {
				byName[s.Name] = s
			}
		}
		return nil
	}
	err := collect(metav1.NamespaceDefault, "kubernetes")
	if links := pod.Spec.EnableServiceLinks; err == nil && (links == nil || *links) {
		err = collect(pod.Namespace, "")
	}
	variables := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		describeService(variables, byName[name])
	}
	return variables, err
}

func describeService(variables map[string]string, s *v1.Service) {
	upper := func(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }
	name, ip := upper(s.Name), s.Spec.ClusterIP
	variables[name+"_SERVICE_HOST"] = ip
	for i, port := range s.Spec.Ports {
		number := strconv.Itoa(int(port.Port))
		protocol := strings.ToLower(string(cmp.Or(port.Protocol, v1.ProtocolTCP)))
		url := protocol + "://" + net.JoinHostPort(ip, number)
		if i == 0 {
			variables[name+"_SERVICE_PORT"] = number
			variables[name+"_PORT"] = url
		}
		if port.Name != "" {
			variables[name+"_SERVICE_PORT_"+upper(port.Name)] = number
		}
		link := fmt.Sprintf("%s_PORT_%s_%s", name, number, upper(protocol))
		variables[link] = url
		variables[link+"_PROTO"] = protocol
		variables[link+"_PORT"] = number
		variables[link+"_ADDR"] = ip
	}
}
