package differ

import (
	"encoding/json"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// containerTraits decide which containers a pod has, and what they run.
func containerTraits() []trait[*podDraft] {
	return []trait[*podDraft]{
		{"second container", 20, func(p *podDraft, _ dice) {
			p.pod.Spec.Containers = append(p.pod.Spec.Containers, container("second", idle))
		}},
		{"init container", 15, func(p *podDraft, d dice) {
			script := pick(d, "true", "true", "true", "echo done >/dev/termination-log", "exit 3")
			p.pod.Spec.InitContainers = append(p.pod.Spec.InitContainers, container("init", script))
		}},
		{"sidecar", 10, func(p *podDraft, _ dice) {
			c := container("sidecar", idle)
			c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
			p.pod.Spec.InitContainers = append(p.pod.Spec.InitContainers, c)
		}},
		{"restart policy", 30, func(p *podDraft, d dice) {
			p.pod.Spec.RestartPolicy = pick(d, v1.RestartPolicyNever, v1.RestartPolicyOnFailure)
		}},
		{"exit", 15, exit},
		{"restart rules", 4, func(p *podDraft, d dice) {
			c := &p.pod.Spec.Containers[0]
			c.RestartPolicy = new(pick(d, v1.ContainerRestartPolicyNever, v1.ContainerRestartPolicyOnFailure, v1.ContainerRestartPolicyAlways))
			c.RestartPolicyRules = []v1.ContainerRestartRule{{
				Action: v1.ContainerRestartRuleActionRestart,
				ExitCodes: &v1.ContainerRestartRuleOnExitCodes{
					Operator: pick(d, v1.ContainerRestartRuleOnExitCodesOpIn, v1.ContainerRestartRuleOnExitCodesOpNotIn), Values: some[int32](d, 0, 1, 42),
				},
			}}
		}},
		{"arguments", 20, func(p *podDraft, d dice) {
			p.anyContainer(d).Args = some(d, "name", "", "$(A)", "$$(A)", "$(HOSTNAME)", "$(", "$()", "$(A)$(B)$", "two words", "$(KUBERNETES_PORT)", "é\t\n")
		}},
		{"working directory", 10, func(p *podDraft, d dice) {
			p.anyContainer(d).WorkingDir = pick(d, "/tmp", "/made/here", "/tmp/", "/a b")
		}},
		{"terminal", 8, func(p *podDraft, d dice) {
			c := p.anyIdle(d)
			c.Stdin, c.StdinOnce, c.TTY = d.chance(70), d.chance(30), d.chance(50)
		}},
		{"message path", 10, func(p *podDraft, d dice) {
			p.anyContainer(d).TerminationMessagePath = pick(d, "/tmp/message", "relative/message", "/tmp//odd/../message")
		}},
		{"image", 20, func(p *podDraft, d dice) {
			c := p.anyContainer(d)
			c.Image = pick(d, p.images.present...)
			c.ImagePullPolicy = pick(d, v1.PullIfNotPresent, v1.PullNever)
		}},
		{"pull", 6, pull},
		{"ports", 15, ports},
		{"probes", 15, probes},
		{"hooks", 10, func(p *podDraft, d dice) {
			handlers := []v1.LifecycleHandler{
				{Exec: &v1.ExecAction{Command: succeeds()}}, {Sleep: &v1.SleepAction{Seconds: 0}}, {Sleep: &v1.SleepAction{Seconds: 1}},
			}
			if c := p.anyIdle(d); isIdle(c) {
				c.Lifecycle = &v1.Lifecycle{PostStart: optional(d, handlers...), PreStop: optional(d, handlers...)}
			}
		}},
	}
}

// succeeds is a command that does so whatever its variable expands to.
func succeeds() []string { return append(shell("true"), "$(A)") }

// exit makes the first container end by itself.
func exit(p *podDraft, d dice) {
	c := &p.pod.Spec.Containers[0]
	says := pick(d, "true", "echo one; echo two", "printf 'the cause\\n' >/dev/termination-log", "seq 200", "seq 2000 >/dev/termination-log", "printf 'no end'")
	c.Command = shell(fmt.Sprintf("%s; exit %d", says, pick(d, 0, 0, 1, 42, 255)))
	c.TerminationMessagePolicy = pick(d, v1.TerminationMessageReadFile, v1.TerminationMessageFallbackToLogsOnError)
	if d.chance(10) {
		c.Command = []string{"/no/such/program"}
	}
}

// pull gives a container an image from a registry, or one that cannot be had.
func pull(p *podDraft, d dice) {
	c := &p.pod.Spec.Containers[0]
	// No two pods share a tag, so that what is present does not depend on their order.
	public, private := p.images.public(p.index), p.images.private(p.index)
	c.Image = pick(d, public, public, private, private, public+"-absent", "Not/A:Name:")
	c.ImagePullPolicy = pick(d, v1.PullAlways, v1.PullIfNotPresent, v1.PullIfNotPresent, v1.PullNever)
	if c.Image != private {
		return
	}
	login := map[string]string{"username": registryUser, "password": pick(d, registryPassword, registryPassword, "wrong")}
	host := pick(d, "", "http://") + p.images.privateHost + pick(d, "", "/", "/v2/")
	config, _ := json.Marshal(map[string]map[string]map[string]string{"auths": {host: login}}) // Strings always marshal.
	p.secrets = append(p.secrets, &v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: p.id + "-login"},
		Type:       v1.SecretTypeDockerConfigJson, Data: map[string][]byte{v1.DockerConfigJsonKey: config},
	})
	p.pod.Spec.ImagePullSecrets = some(d, v1.LocalObjectReference{Name: p.id + "-login"}, v1.LocalObjectReference{Name: absent})
}

func ports(p *podDraft, d dice) {
	// Each pod has host ports of its own, so that admission does not depend on their order.
	first := int32(30000 + 10*p.index)
	p.anyContainer(d).Ports = some(d,
		v1.ContainerPort{ContainerPort: first, Name: "web"},
		v1.ContainerPort{ContainerPort: first + 1, HostPort: first + 1},
		v1.ContainerPort{ContainerPort: first + 1, HostPort: first + 1, Protocol: v1.ProtocolUDP},
		v1.ContainerPort{ContainerPort: first + 2, HostPort: first + 2, HostIP: "127.0.0.1"},
		v1.ContainerPort{ContainerPort: first},
	)
}

// probes gives a container probes whose outcome does not depend on their timing.
func probes(p *podDraft, d dice) {
	c := p.anyIdle(d)
	if !isIdle(c) {
		return
	}
	probe := func(handler v1.ProbeHandler) v1.Probe {
		return v1.Probe{ProbeHandler: handler, PeriodSeconds: 3, TimeoutSeconds: 60}
	}
	passes := probe(v1.ProbeHandler{Exec: &v1.ExecAction{Command: succeeds()}})
	// Nothing listens on this port, in a pod or on the node.
	closed := intstr.FromInt32(9)
	c.StartupProbe, c.LivenessProbe = optional(d, passes), optional(d, passes)
	c.ReadinessProbe = optional(d, passes, passes, passes,
		probe(v1.ProbeHandler{Exec: &v1.ExecAction{Command: shell("echo not yet; false")}}),
		probe(v1.ProbeHandler{TCPSocket: &v1.TCPSocketAction{Port: closed}}),
		probe(v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Port: closed, Path: "ready?x=1"}}),
		probe(v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Port: intstr.FromString(absent)}}),
		// The kubelet goes on dialling until the timeout.
		v1.Probe{ProbeHandler: v1.ProbeHandler{GRPC: &v1.GRPCAction{Port: closed.IntVal}}, PeriodSeconds: 3, TimeoutSeconds: 1},
	)
}
