package manifest

import (
	"fmt"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
)

// server checks a workload whose pods run for ever.
func (c *checker) server(replicas *int32, minReadySeconds int32, selector *metav1.LabelSelector, template *v1.PodTemplateSpec, claims []string) {
	c.atLeast("spec.replicas", int64(deref(replicas)), 0)
	c.atLeast("spec.minReadySeconds", int64(minReadySeconds), 0)
	switch parsed, err := metav1.LabelSelectorAsSelector(selector); {
	case err != nil:
		c.errorf("spec.selector", "%s", shorten(err.Error()))
	case selector == nil || parsed.Empty():
		c.errorf("spec.selector", "required")
	case !parsed.Matches(labels.Set(template.Labels)):
		c.errorf("spec.template.metadata.labels", "do not match spec.selector (%s)", shorten(parsed.String()))
	}
	if policy := template.Spec.RestartPolicy; policy == v1.RestartPolicyNever || policy == v1.RestartPolicyOnFailure {
		c.errorf("spec.template.spec.restartPolicy", "must be Always in a %s", c.object.Kind)
	}
	if template.Spec.ActiveDeadlineSeconds != nil {
		c.errorf("spec.template.spec.activeDeadlineSeconds", "not allowed in a %s", c.object.Kind)
	}
	c.template("spec.template", template, claims)
}

func (c *checker) template(at path, template *v1.PodTemplateSpec, claims []string) {
	c.metadata(at.field("metadata"), template)
	c.podSpec(at.field("spec"), &template.Spec, claims)
}

func (c *checker) deployment(d *appsv1.Deployment) {
	strategy := d.Spec.Strategy
	c.optional("spec.strategy.type", string(strategy.Type), among(appsv1.RollingUpdateDeploymentStrategyType, appsv1.RecreateDeploymentStrategyType))
	const at path = "spec.strategy.rollingUpdate"
	if strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
		noSurge := c.podCount(at.field("maxSurge"), *strategy.RollingUpdate.MaxSurge, false)
		noneUnavailable := c.podCount(at.field("maxUnavailable"), *strategy.RollingUpdate.MaxUnavailable, true)
		if noSurge && noneUnavailable {
			c.errorf(at.field("maxUnavailable"), "must not be 0 when maxSurge is 0")
		}
	} else if strategy.Type == appsv1.RecreateDeploymentStrategyType && strategy.RollingUpdate != nil {
		c.errorf(at, "not allowed with the type Recreate")
	}
	if *d.Spec.ProgressDeadlineSeconds <= d.Spec.MinReadySeconds {
		c.errorf("spec.progressDeadlineSeconds", "must be more than minReadySeconds")
	}
	c.server(d.Spec.Replicas, d.Spec.MinReadySeconds, d.Spec.Selector, &d.Spec.Template, nil)
}

func (c *checker) daemonSet(d *appsv1.DaemonSet) {
	strategy := d.Spec.UpdateStrategy
	c.optional("spec.updateStrategy.type", string(strategy.Type), among(appsv1.RollingUpdateDaemonSetStrategyType, appsv1.OnDeleteDaemonSetStrategyType))
	if strategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
		const at path = "spec.updateStrategy.rollingUpdate"
		noSurge := c.podCount(at.field("maxSurge"), *strategy.RollingUpdate.MaxSurge, true)
		noneUnavailable := c.podCount(at.field("maxUnavailable"), *strategy.RollingUpdate.MaxUnavailable, true)
		if noSurge == noneUnavailable {
			c.errorf(at, "exactly one of maxSurge and maxUnavailable must be 0")
		}
	}
	c.server(nil, d.Spec.MinReadySeconds, d.Spec.Selector, &d.Spec.Template, nil)
}

// podCount checks a number of pods or a percentage, and reports whether it is zero.
func (c *checker) podCount(at path, value intstr.IntOrString, atMostAll bool) (isZero bool) {
	if value.Type == intstr.Int {
		c.atLeast(at, int64(value.IntVal), 0)
		return value.IntVal == 0
	}
	digits, isPercentage := strings.CutSuffix(value.StrVal, "%")
	percent, err := strconv.ParseUint(digits, 10, 31)
	if !isPercentage || err != nil {
		c.errorf(at, "%s is neither a number without quotes nor a percentage such as 25%%", c.quote(value.StrVal))
		return false
	}
	if atMostAll && percent > 100 {
		c.errorf(at, "must be at most 100%%")
	}
	return percent == 0
}

func (c *checker) statefulSet(s *appsv1.StatefulSet) {
	start := int64(deref(s.Spec.Ordinals).Start)
	if len(validation.IsDNS1123Subdomain(s.Name)) == 0 {
		c.optional("metadata.name", s.Name+"-0", validation.IsDNS1123Label)
	}
	c.optional("spec.serviceName", s.Spec.ServiceName, validation.IsDNS1123Label)
	c.atLeast("spec.ordinals.start", start, 0)
	if last := fmt.Sprint(s.Name, "-", start+int64(*s.Spec.Replicas)-1); len(s.Name)+len("-0") <= validation.DNS1123LabelMaxLength && *s.Spec.Replicas > 0 {
		c.optional("metadata.name", last, noLongerThan(validation.DNS1123LabelMaxLength))
	}
	c.optional("spec.podManagementPolicy", string(s.Spec.PodManagementPolicy), among(appsv1.OrderedReadyPodManagement, appsv1.ParallelPodManagement))
	strategy := s.Spec.UpdateStrategy
	c.optional("spec.updateStrategy.type", string(strategy.Type), among(appsv1.RollingUpdateStatefulSetStrategyType, appsv1.OnDeleteStatefulSetStrategyType))
	const at path = "spec.updateStrategy.rollingUpdate"
	if strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType {
		c.atLeast(at.field("partition"), int64(*strategy.RollingUpdate.Partition), 0)
		if isZero := c.podCount(at.field("maxUnavailable"), *strategy.RollingUpdate.MaxUnavailable, true); isZero {
			c.errorf(at.field("maxUnavailable"), "must not be 0")
		}
	} else if strategy.Type == appsv1.OnDeleteStatefulSetStrategyType && strategy.RollingUpdate != nil {
		c.errorf(at, "not allowed with the type OnDelete")
	}
	var claims []string
	seen := map[string]path{}
	for i, claim := range s.Spec.VolumeClaimTemplates {
		at := path("spec.volumeClaimTemplates").index(i).field("metadata.name")
		c.required(at, claim.Name, validation.IsDNS1123Label)
		c.unique(at, claim.Name, seen)
		claims = append(claims, claim.Name)
	}
	c.server(s.Spec.Replicas, s.Spec.MinReadySeconds, s.Spec.Selector, &s.Spec.Template, claims)
}
