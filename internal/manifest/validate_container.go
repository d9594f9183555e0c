package manifest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelet/keelet/internal/base/yaml"
)

var isPullPolicy = among(v1.PullAlways, v1.PullIfNotPresent, v1.PullNever)

func isTrimmed(value string) []string {
	if strings.TrimSpace(value) != value {
		return []string{"must not start or end with white space"}
	}
	return nil
}

func (c *checker) container(at path, container *v1.Container, spec *v1.PodSpec) {
	c.required(at.field("name"), container.Name, validation.IsDNS1123Label)
	c.required(at.field("image"), container.Image, isTrimmed)
	c.optional(at.field("imagePullPolicy"), string(container.ImagePullPolicy), isPullPolicy)
	c.optional(at.field("terminationMessagePolicy"), string(container.TerminationMessagePolicy),
		among(v1.TerminationMessageReadFile, v1.TerminationMessageFallbackToLogsOnError))
	c.restartRules(at, container)
	c.environment(at, container)
	c.resources(at.field("resources"), &container.Resources, isContainerResource)
	c.resizePolicy(at.field("resizePolicy"), container.ResizePolicy, spec.RestartPolicy)
	if container.SecurityContext != nil {
		c.containerSecurity(at.field("securityContext"), container.SecurityContext)
	}
	c.probe(at.field("startupProbe"), container.StartupProbe, container, true)
	c.probe(at.field("livenessProbe"), container.LivenessProbe, container, true)
	c.probe(at.field("readinessProbe"), container.ReadinessProbe, container, false)
	hooks := deref(container.Lifecycle)
	c.hook(at.field("lifecycle.postStart"), hooks.PostStart, container, spec)
	c.hook(at.field("lifecycle.preStop"), hooks.PreStop, container, spec)
}

func (c *checker) restartRules(at path, container *v1.Container) {
	ifSet(c, at.field("restartPolicy"), container.RestartPolicy,
		among(v1.ContainerRestartPolicyAlways, v1.ContainerRestartPolicyOnFailure, v1.ContainerRestartPolicyNever))
	if len(container.RestartPolicyRules) > 0 && container.RestartPolicy == nil {
		c.errorf(at.field("restartPolicy"), "required with restartPolicyRules")
	}
	for i, r := range container.RestartPolicyRules {
		at := at.field("restartPolicyRules").index(i)
		c.required(at.field("action"), string(r.Action), among(v1.ContainerRestartRuleActionRestart, v1.ContainerRestartRuleActionRestartAllContainers))
		c.required(at.field("exitCodes.operator"), string(deref(r.ExitCodes).Operator),
			among(v1.ContainerRestartRuleOnExitCodesOpIn, v1.ContainerRestartRuleOnExitCodesOpNotIn))
	}
}

func (c *checker) environment(at path, container *v1.Container) {
	for i, from := range container.EnvFrom {
		at := at.field("envFrom").index(i)
		c.exactlyOne(at, from)
		c.optional(at.field("prefix"), from.Prefix, validation.IsRelaxedEnvVarName)
	}
	for i, env := range container.Env {
		at := at.field("env").index(i)
		c.required(at.field("name"), env.Name, validation.IsRelaxedEnvVarName)
		from, at := env.ValueFrom, at.field("valueFrom")
		if from == nil {
			continue
		}
		if env.Value != "" {
			c.errorf(at, "cannot be combined with value")
		}
		c.exactlyOne(at, *from)
		c.fieldRef(at.field("fieldRef"), from.FieldRef,
			"spec.nodeName", "spec.serviceAccountName", "status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
		c.resourceRef(at.field("resourceFieldRef"), from.ResourceFieldRef)
		if ref := from.ConfigMapKeyRef; ref != nil {
			c.required(at.field("configMapKeyRef.key"), ref.Key, validation.IsConfigMapKey)
		}
		if ref := from.SecretKeyRef; ref != nil {
			c.required(at.field("secretKeyRef.key"), ref.Key, validation.IsConfigMapKey)
		}
		if ref := from.FileKeyRef; ref != nil {
			c.required(at.field("fileKeyRef.path"), ref.Path, isInnerPath)
			c.required(at.field("fileKeyRef.key"), ref.Key, validation.IsRelaxedEnvVarName)
		}
	}
}

var subscripted = regexp.MustCompile(`^metadata\.(labels|annotations)\['([^']+)'\]$`)

// fieldRef allows the fields that both variables and volumes have, and others.
func (c *checker) fieldRef(at path, ref *v1.ObjectFieldSelector, others ...string) {
	if ref == nil {
		return
	}
	c.optional(at.field("apiVersion"), ref.APIVersion, among("v1"))
	switch match := subscripted.FindStringSubmatch(ref.FieldPath); {
	case match == nil:
		c.required(at.field("fieldPath"), ref.FieldPath, among(append(others,
			"metadata.name", "metadata.namespace", "metadata.uid", "metadata.labels['KEY']", "metadata.annotations['KEY']")...))
	case match[1] == "annotations":
		c.required(at.field("fieldPath"), strings.ToLower(match[2]), content.IsLabelKey)
	default:
		c.required(at.field("fieldPath"), match[2], content.IsLabelKey)
	}
}

func (c *checker) resourceRef(at path, ref *v1.ResourceFieldSelector) {
	if ref == nil {
		return
	}
	if !strings.HasPrefix(ref.Resource, "limits.hugepages-") && !strings.HasPrefix(ref.Resource, "requests.hugepages-") {
		c.required(at.field("resource"), ref.Resource,
			among("limits.cpu", "limits.memory", "limits.ephemeral-storage", "requests.cpu", "requests.memory", "requests.ephemeral-storage"))
	}
	units := strings.Fields("1 1k 1M 1G 1T 1P 1E 1Ki 1Mi 1Gi 1Ti 1Pi 1Ei")
	if strings.HasSuffix(ref.Resource, ".cpu") {
		units = []string{"1", "1m"}
	}
	// String would cache its result in the quantity, so it is called on a copy.
	if divisor := ref.Divisor; !divisor.IsZero() && !slices.Contains(units, divisor.String()) {
		c.errorf(at.field("divisor"), "must be one of %s", strings.Join(units, ", "))
	}
}

func (c *checker) ports(at path, ports []v1.ContainerPort, hostNetwork bool, hostPorts map[string]path) {
	names := map[string]path{}
	for i, port := range ports {
		at := at.index(i)
		c.optional(at.field("name"), port.Name, validation.IsValidPortName)
		c.unique(at.field("name"), port.Name, names)
		c.portNumber(at.field("containerPort"), port.ContainerPort)
		c.protocol(at.field("protocol"), port.Protocol)
		c.optional(at.field("hostIP"), port.HostIP, isIP)
		switch {
		case port.HostPort == 0:
			continue
		case !hostNetwork:
			c.portNumber(at.field("hostPort"), port.HostPort)
		case port.HostPort != port.ContainerPort:
			c.errorf(at.field("hostPort"), "must equal containerPort when hostNetwork is true")
		}
		c.unique(at.field("hostPort"), fmt.Sprintf("%s:%d/%s", port.HostIP, port.HostPort, port.Protocol), hostPorts)
	}
}

func (c *checker) protocol(at path, protocol v1.Protocol) {
	c.optional(at, string(protocol), among(v1.ProtocolTCP, v1.ProtocolUDP, v1.ProtocolSCTP))
}

func (c *checker) portNumber(at path, port int32) {
	if _, present := c.object.lines[string(at)]; !present && port == 0 {
		c.errorf(at, "required")
		return
	}
	c.between(at, int64(port), 1, 65535)
}

// port checks a port's number or name, and reports whether it is a valid name.
func (c *checker) port(at path, port intstr.IntOrString) (named bool) {
	switch unquoted, _ := yaml.Resolve(port.StrVal); {
	case port.Type == intstr.Int:
		c.portNumber(at, port.IntVal)
	case unquoted == yaml.Number && len(validation.IsValidPortName(port.StrVal)) > 0:
		c.errorf(at, "a quoted port is a name: remove the quotes")
	default:
		c.required(at, port.StrVal, validation.IsValidPortName)
	}
	return len(validation.IsValidPortName(port.StrVal)) == 0
}

// ownPort warns of a name that the container lacks, which the API server lets pass.
func (c *checker) ownPort(at path, port intstr.IntOrString, container *v1.Container) {
	var names []string
	for _, p := range container.Ports {
		names = append(names, p.Name)
	}
	if c.port(at, port) && !slices.Contains(names, port.StrVal) {
		c.add(Warning, at, "the container has no port named %q%s", port.StrVal, suggestion(port.StrVal, names))
	}
}

// probe checks a probe. Startup and liveness probes kill; readiness probes do not.
func (c *checker) probe(at path, p *v1.Probe, container *v1.Container, kills bool) {
	if p == nil {
		return
	}
	c.exactlyOne(at, p.ProbeHandler)
	c.actions(at, p.Exec, p.HTTPGet, p.TCPSocket, container)
	if p.GRPC != nil {
		c.portNumber(at.field("grpc.port"), p.GRPC.Port)
	}
	c.atLeast(at.field("initialDelaySeconds"), int64(p.InitialDelaySeconds), 0)
	c.atLeast(at.field("timeoutSeconds"), int64(p.TimeoutSeconds), 1)
	c.atLeast(at.field("periodSeconds"), int64(p.PeriodSeconds), 1)
	c.atLeast(at.field("failureThreshold"), int64(p.FailureThreshold), 1)
	c.atLeast(at.field("successThreshold"), int64(p.SuccessThreshold), 1)
	if kills && p.SuccessThreshold > 1 {
		c.errorf(at.field("successThreshold"), "must be 1 in a startup or liveness probe")
	}
	switch grace, at := p.TerminationGracePeriodSeconds, at.field("terminationGracePeriodSeconds"); {
	case grace != nil && kills:
		c.atLeast(at, *grace, 1)
	case grace != nil:
		c.errorf(at, "not allowed in a readiness probe")
	}
}

func (c *checker) hook(at path, hook *v1.LifecycleHandler, container *v1.Container, spec *v1.PodSpec) {
	if hook == nil {
		return
	}
	c.exactlyOne(at, *hook)
	c.actions(at, hook.Exec, hook.HTTPGet, hook.TCPSocket, container)
	if hook.Sleep != nil {
		c.between(at.field("sleep.seconds"), hook.Sleep.Seconds, 0, *spec.TerminationGracePeriodSeconds)
	}
}

func (c *checker) actions(at path, exec *v1.ExecAction, get *v1.HTTPGetAction, tcp *v1.TCPSocketAction, container *v1.Container) {
	if exec != nil && len(exec.Command) == 0 {
		c.errorf(at.field("exec.command"), "required")
	}
	if tcp != nil {
		c.ownPort(at.field("tcpSocket.port"), tcp.Port, container)
	}
	if get != nil {
		c.ownPort(at.field("httpGet.port"), get.Port, container)
		c.optional(at.field("httpGet.scheme"), string(get.Scheme), among(v1.URISchemeHTTP, v1.URISchemeHTTPS))
		for i, header := range get.HTTPHeaders {
			c.required(at.field("httpGet.httpHeaders").index(i).field("name"), header.Name, validation.IsHTTPHeaderName)
		}
	}
}
