package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	namespace = "default"
	nodeName  = "node"
	gateType  = v1.PodConditionType("example.com/gate")

	codeKilled     = 137
	codeStartError = 128
	codeRule       = 42
)

// podScenario is a pod's spec, and how its containers behave.
type podScenario struct {
	name       string
	static     bool
	policy     v1.RestartPolicy
	grace      int64
	deadline   int64
	hostPort   bool
	gate       bool
	claim      bool
	containers []containerScenario
	volumes    volumeScenario
}

type role string

const (
	initial   role = "init"
	sidecar   role = "sidecar"
	regular   role = "app"
	ephemeral role = "debug"
)

type hookKind string

const (
	execHook  hookKind = "exec"
	sleepHook hookKind = "sleep"
	hungHook  hookKind = "hung"
)

type containerScenario struct {
	name string
	role role
	// policy is empty if it is the pod's.
	policy v1.RestartPolicy
	// rule applies to the exit code 42, or with anyFailure to all but 0.
	rule       v1.ContainerRestartRuleAction
	anyFailure bool

	postStart, preStop           hookKind
	startup, liveness, readiness bool
	// threshold is the failure threshold of each probe.
	threshold      int32
	milliCPU       int64
	resizeRestarts bool
	alwaysPull     bool
	// guaranteed gives it limits, so that whole CPUs are its own.
	guaranteed bool
	devices    int

	// It exits with code after lifetime, unless that is zero.
	lifetime time.Duration
	code     int32
	// stubborn ignores the stop signal.
	stubborn bool
}

func uidOf(index int) types.UID { return types.UID("pod" + strconv.Itoa(index)) }

func generatePod(d *dice) podScenario {
	p := podScenario{
		name: pick(d, "a", "b", "c"), static: d.oneIn(3), policy: pickPolicy(d),
		grace: pick[int64](d, 0, 1, 5, 30), hostPort: d.oneIn(4),
	}
	if p.static {
		p.name = pick(d, "s", "s", "t")
	} else {
		p.gate = d.oneIn(8)
	}
	if d.oneIn(8) {
		p.deadline = pick[int64](d, 1, 5, 20)
	}
	for range pick(d, 0, 0, 0, 1, 1, 2) {
		p.containers = append(p.containers, generateContainer(d, pick(d, initial, initial, sidecar), len(p.containers)))
	}
	for range pick(d, 1, 1, 2) {
		p.containers = append(p.containers, generateContainer(d, regular, len(p.containers)))
	}
	return p
}

func pickPolicy(d *dice) v1.RestartPolicy {
	return pick(d, v1.RestartPolicyAlways, v1.RestartPolicyOnFailure, v1.RestartPolicyNever)
}

func generateContainer(d *dice, role role, index int) containerScenario {
	c := containerScenario{name: string(role) + strconv.Itoa(index), role: role, stubborn: d.oneIn(3), alwaysPull: d.oneIn(6)}
	if role == initial || d.oneIn(3) {
		c.lifetime, c.code = d.span(2*time.Millisecond, 4*time.Second), pick[int32](d, 0, 0, 1, codeRule)
	}
	switch {
	case role == ephemeral:
		return c
	case role == sidecar:
		c.policy = v1.RestartPolicyAlways
	case d.oneIn(4):
		c.policy = pickPolicy(d)
	}
	if role == initial && c.policy == v1.RestartPolicyAlways {
		c.policy = v1.RestartPolicyNever
	}
	if c.policy != "" && d.oneIn(2) {
		c.rule = pick(d, v1.ContainerRestartRuleActionRestart, v1.ContainerRestartRuleActionRestartAllContainers)
		c.anyFailure = d.oneIn(3)
	}
	if role == initial {
		c.code = pick(d, 0, c.code)
		return c
	}
	hooks := []hookKind{"", "", "", "", "", "", execHook, execHook, sleepHook, hungHook}
	c.postStart, c.preStop = pick(d, hooks...), pick(d, hooks...)
	c.startup, c.liveness, c.readiness = d.oneIn(6), d.oneIn(4), d.oneIn(3)
	c.threshold = pick[int32](d, 1, 2)
	c.milliCPU, c.resizeRestarts = pick[int64](d, 0, 0, 100, 400, 400), d.oneIn(3)
	return c
}

// afterExit is what the spec asks for after an exit.
type afterExit int

const (
	noRestart afterExit = iota
	restartOne
	restartAll
)

// afterExit is the model's own reading of the restart policy.
func (p *podScenario) afterExit(c *containerScenario, code int32) afterExit {
	ruled := c.rule != "" && (code == codeRule || c.anyFailure && code != 0)
	policy := cmp.Or(c.policy, p.policy)
	switch {
	case c.role == ephemeral, c.role == initial && code == 0:
		return noRestart
	case ruled && c.rule == v1.ContainerRestartRuleActionRestartAllContainers:
		return restartAll
	case ruled, policy == v1.RestartPolicyAlways, policy == v1.RestartPolicyOnFailure && code != 0:
		return restartOne
	}
	return noRestart
}

func (p *podScenario) mayRestartAll() bool {
	return slices.ContainsFunc(p.containers, func(c containerScenario) bool {
		return c.rule == v1.ContainerRestartRuleActionRestartAllContainers
	})
}

func (p *podScenario) build(uid types.UID) *v1.Pod {
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: uid, Namespace: namespace, Name: p.name},
		Spec:       v1.PodSpec{NodeName: nodeName, RestartPolicy: p.policy, TerminationGracePeriodSeconds: new(p.grace)},
	}
	if p.deadline != 0 {
		pod.Spec.ActiveDeadlineSeconds = new(p.deadline)
	}
	if p.gate {
		pod.Spec.ReadinessGates = []v1.PodReadinessGate{{ConditionType: gateType}}
	}
	for i := range p.containers {
		if c := &p.containers[i]; c.role == regular {
			pod.Spec.Containers = append(pod.Spec.Containers, c.build())
		} else {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c.build())
		}
	}
	p.volumes.addTo(pod)
	if p.claim {
		pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "claim", ResourceClaimName: new("claim")}}
	}
	if p.hostPort {
		pod.Spec.Containers[0].Ports = []v1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
	}
	return pod
}

func (c *containerScenario) build() v1.Container {
	spec := v1.Container{Name: c.name, Image: "image:0", ImagePullPolicy: v1.PullIfNotPresent, Resources: c.resources(c.milliCPU)}
	if c.alwaysPull {
		spec.ImagePullPolicy = v1.PullAlways
	}
	if c.policy != "" {
		spec.RestartPolicy = new(v1.ContainerRestartPolicy(c.policy))
	}
	if c.rule != "" {
		codes := v1.ContainerRestartRuleOnExitCodes{Operator: v1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{codeRule}}
		if c.anyFailure {
			codes = v1.ContainerRestartRuleOnExitCodes{Operator: v1.ContainerRestartRuleOnExitCodesOpNotIn, Values: []int32{0}}
		}
		spec.RestartPolicyRules = []v1.ContainerRestartRule{{Action: c.rule, ExitCodes: &codes}}
	}
	if c.postStart != "" || c.preStop != "" {
		spec.Lifecycle = &v1.Lifecycle{PostStart: c.postStart.build(), PreStop: c.preStop.build()}
	}
	spec.StartupProbe, spec.LivenessProbe, spec.ReadinessProbe = c.probe(c.startup), c.probe(c.liveness), c.probe(c.readiness)
	if c.resizeRestarts {
		spec.ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceCPU, RestartPolicy: v1.RestartContainer}}
	}
	return spec
}

const (
	hookSleep   = 2 * time.Second
	probePeriod = 4 * time.Second
)

func (k hookKind) build() *v1.LifecycleHandler {
	switch k {
	case sleepHook:
		return &v1.LifecycleHandler{Sleep: &v1.SleepAction{Seconds: int64(hookSleep / time.Second)}}
	case execHook, hungHook:
		return &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: []string{"hook"}}}
	}
	return nil
}

func (c *containerScenario) probe(wanted bool) *v1.Probe {
	if !wanted {
		return nil
	}
	return &v1.Probe{
		ProbeHandler:  v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"probe"}}},
		PeriodSeconds: int32(probePeriod / time.Second), SuccessThreshold: 1, FailureThreshold: c.threshold,
	}
}

func resourcesOf(milliCPU int64) v1.ResourceRequirements {
	if milliCPU == 0 {
		return v1.ResourceRequirements{}
	}
	return v1.ResourceRequirements{Requests: v1.ResourceList{v1.ResourceCPU: resource.MustParse(strconv.FormatInt(milliCPU, 10) + "m")}}
}

func milliCPUOf(r *v1.ResourceRequirements) int64 { return r.Requests.Cpu().MilliValue() }

// specOf returns a container's part of a pod's spec, or nil.
func specOf(pod *v1.Pod, name string) *v1.Container {
	for _, list := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			if list[i].Name == name {
				return &list[i]
			}
		}
	}
	for i := range pod.Spec.EphemeralContainers {
		if c := &pod.Spec.EphemeralContainers[i].EphemeralContainerCommon; c.Name == name {
			return (*v1.Container)(c)
		}
	}
	return nil
}

func (p *podScenario) String() string {
	lines := []string{fmt.Sprintf("name %s, %s, grace %ds", p.name, p.policy, p.grace) + word(p.static, "static") +
		word(p.deadline != 0, "deadline %ds", p.deadline) + word(p.hostPort, "host port") + word(p.gate, "readiness gate") +
		word(p.claim, "claim") + p.volumes.String()}
	for i := range p.containers {
		lines = append(lines, p.containers[i].describe())
	}
	return strings.Join(lines, "\n    ")
}

func (c *containerScenario) describe() string {
	return c.name + word(c.policy != "", "%s", c.policy) +
		word(c.rule != "" && !c.anyFailure, "%s on %d", c.rule, codeRule) + word(c.rule != "" && c.anyFailure, "%s on failure", c.rule) +
		word(c.postStart != "", "%s postStart", c.postStart) + word(c.preStop != "", "%s preStop", c.preStop) +
		word(c.startup, "startup probe") + word(c.liveness, "liveness probe") + word(c.readiness, "readiness probe") +
		word(c.startup || c.liveness || c.readiness, "threshold %d", c.threshold) +
		word(c.milliCPU != 0, "%dm CPU", c.milliCPU) + word(c.resizeRestarts, "restarts to resize") + word(c.alwaysPull, "always pulls") +
		word(c.guaranteed, "guaranteed") + word(c.devices != 0, "%d devices", c.devices) +
		word(c.lifetime != 0, "exits %d after %v", c.code, c.lifetime) + word(c.stubborn, "stubborn")
}
