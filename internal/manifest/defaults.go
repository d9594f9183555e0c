package manifest

import (
	"cmp"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	resourcehelper "k8s.io/component-helpers/resource"
)

// Template returns a workload's pod template, or nil for any other object.
func Template(object metav1.Object) *v1.PodTemplateSpec {
	switch o := object.(type) {
	case *appsv1.Deployment:
		return &o.Spec.Template
	case *appsv1.DaemonSet:
		return &o.Spec.Template
	case *appsv1.StatefulSet:
		return &o.Spec.Template
	case *appsv1.ReplicaSet:
		return &o.Spec.Template
	case *v1.ReplicationController:
		return o.Spec.Template
	case *batchv1.Job:
		return &o.Spec.Template
	case *batchv1.CronJob:
		return &o.Spec.JobTemplate.Spec.Template
	}
	return nil
}

// setDefaults applies those of the API's defaults that bear on a node.
func setDefaults(object metav1.Object, static bool) {
	defaultWorkload(object)
	if template := Template(object); template != nil {
		defaultPodSpec(&template.Spec)
		defaultPodLimits(&template.Spec)
	}
	switch o := object.(type) {
	case *v1.Pod:
		defaultPodSpec(&o.Spec)
		// The API server adds these limits as it stores a pod, so a kubelet's static pod has none.
		if !static {
			defaultPodLimits(&o.Spec)
		}
	case *v1.Secret:
		o.Type = cmp.Or(o.Type, v1.SecretTypeOpaque)
		if o.Data == nil {
			o.Data = map[string][]byte{}
		}
		for key, value := range o.StringData {
			o.Data[key] = []byte(value)
		}
		o.StringData = nil
	case *v1.PersistentVolume:
		if o.Spec.HostPath != nil {
			fill(&o.Spec.HostPath.Type, v1.HostPathUnset)
		}
	case *v1.Service:
		o.Spec.Type = cmp.Or(o.Spec.Type, v1.ServiceTypeClusterIP)
		for i := range o.Spec.Ports {
			port := &o.Spec.Ports[i]
			port.Protocol = cmp.Or(port.Protocol, v1.ProtocolTCP)
			if port.TargetPort.IntVal == 0 && port.TargetPort.StrVal == "" {
				port.TargetPort = intstr.FromInt32(port.Port)
			}
		}
	}
}

// fill sets an optional field that is absent.
func fill[T any](field **T, value T) {
	if *field == nil {
		*field = &value
	}
}

func defaultPodSpec(spec *v1.PodSpec) {
	spec.RestartPolicy = cmp.Or(spec.RestartPolicy, v1.RestartPolicyAlways)
	spec.DNSPolicy = cmp.Or(spec.DNSPolicy, v1.DNSClusterFirst)
	spec.SchedulerName = cmp.Or(spec.SchedulerName, v1.DefaultSchedulerName)
	spec.ServiceAccountName = cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount)
	spec.DeprecatedServiceAccount = spec.ServiceAccountName
	fill(&spec.SecurityContext, v1.PodSecurityContext{})
	fill(&spec.EnableServiceLinks, v1.DefaultEnableServiceLinks)
	fill(&spec.TerminationGracePeriodSeconds, v1.DefaultTerminationGracePeriodSeconds)
	if *spec.TerminationGracePeriodSeconds < 0 {
		*spec.TerminationGracePeriodSeconds = 1
	}
	for i := range spec.Volumes {
		defaultVolume(&spec.Volumes[i].VolumeSource)
	}
	for _, c := range Containers(spec) {
		defaultContainer(c, spec.HostNetwork)
	}
	roundUp(spec.Overhead)
	defaultPodResources(spec)
}

func defaultContainer(c *v1.Container, hostNetwork bool) {
	c.ImagePullPolicy = cmp.Or(c.ImagePullPolicy, pullPolicy(c.Image))
	c.TerminationMessagePath = cmp.Or(c.TerminationMessagePath, v1.TerminationMessagePathDefault)
	c.TerminationMessagePolicy = cmp.Or(c.TerminationMessagePolicy, v1.TerminationMessageReadFile)
	for i := range c.Ports {
		port := &c.Ports[i]
		port.Protocol = cmp.Or(port.Protocol, v1.ProtocolTCP)
		if hostNetwork {
			port.HostPort = cmp.Or(port.HostPort, port.ContainerPort)
		}
	}
	for _, env := range c.Env {
		if from := env.ValueFrom; from != nil {
			defaultFieldRef(from.FieldRef)
			if from.FileKeyRef != nil {
				fill(&from.FileKeyRef.Optional, false)
			}
		}
	}
	for _, probe := range []*v1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
		defaultProbe(probe)
	}
	if c.Lifecycle != nil {
		for _, hook := range []*v1.LifecycleHandler{c.Lifecycle.PostStart, c.Lifecycle.PreStop} {
			if hook != nil {
				defaultHTTPGet(hook.HTTPGet)
			}
		}
	}
	roundUp(c.Resources.Limits)
	roundUp(c.Resources.Requests)
	for name, limit := range c.Resources.Limits {
		fillRequest(&c.Resources, name, limit)
	}
}

// fillRequest sets a request that is absent.
func fillRequest(r *v1.ResourceRequirements, name v1.ResourceName, amount resource.Quantity) {
	if _, set := r.Requests[name]; set {
		return
	}
	if r.Requests == nil {
		r.Requests = v1.ResourceList{}
	}
	r.Requests[name] = amount.DeepCopy()
}

// defaultPodResources derives absent pod-level requests from the containers'
// requests, or else from the pod's limits.
func defaultPodResources(spec *v1.PodSpec) {
	r := spec.Resources
	if r == nil || len(r.Limits)+len(r.Requests) == 0 {
		return
	}
	roundUp(r.Limits)
	roundUp(r.Requests)
	for name, sum := range resourcehelper.AggregateContainerRequests(&v1.Pod{Spec: *spec}, resourcehelper.PodResourcesOptions{}) {
		if name == v1.ResourceCPU || name == v1.ResourceMemory {
			fillRequest(r, name, sum)
		}
	}
	for name, limit := range r.Limits {
		fillRequest(r, name, limit)
	}
}

// defaultPodLimits gives a pod that has pod-level resources the sum of its containers' limits:
// of huge pages always, and of CPU and memory if no container is unlimited.
func defaultPodLimits(spec *v1.PodSpec) {
	r := spec.Resources
	if r == nil || len(r.Limits)+len(r.Requests) == 0 {
		return
	}
	for name, limit := range resourcehelper.AggregateContainerLimits(&v1.Pod{Spec: *spec}, resourcehelper.PodResourcesOptions{}) {
		if _, limited := r.Limits[name]; limited || !resourcehelper.IsSupportedPodLevelResource(name) {
			continue
		}
		// CPU and memory have a pod-level request by now, since a container's limit implies one.
		request, requested := r.Requests[name]
		if requested && !everyContainerLimits(spec, name) {
			continue
		}
		if request.Cmp(limit) > 0 {
			limit = request.DeepCopy()
		}
		if r.Limits == nil {
			r.Limits = v1.ResourceList{}
		}
		r.Limits[name] = limit
		fillRequest(r, name, limit)
	}
}

func everyContainerLimits(spec *v1.PodSpec, name v1.ResourceName) bool {
	for _, c := range Containers(spec) {
		if _, limited := c.Resources.Limits[name]; !limited {
			return false
		}
	}
	return true
}

func roundUp(resources v1.ResourceList) {
	for name, amount := range resources {
		amount.RoundUp(resource.Milli)
		resources[name] = amount
	}
}

func pullPolicy(image string) v1.PullPolicy {
	name, _, pinned := strings.Cut(image, "@")
	_, tag, tagged := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	if tag == "latest" || !tagged && !pinned {
		return v1.PullAlways
	}
	return v1.PullIfNotPresent
}

func defaultProbe(probe *v1.Probe) {
	if probe == nil {
		return
	}
	probe.TimeoutSeconds = cmp.Or(probe.TimeoutSeconds, 1)
	probe.PeriodSeconds = cmp.Or(probe.PeriodSeconds, 10)
	probe.SuccessThreshold = cmp.Or(probe.SuccessThreshold, 1)
	probe.FailureThreshold = cmp.Or(probe.FailureThreshold, 3)
	defaultHTTPGet(probe.HTTPGet)
	if probe.GRPC != nil {
		fill(&probe.GRPC.Service, "")
	}
}

func defaultHTTPGet(get *v1.HTTPGetAction) {
	if get != nil {
		get.Path = cmp.Or(get.Path, "/")
		get.Scheme = cmp.Or(get.Scheme, v1.URISchemeHTTP)
	}
}

func defaultFieldRef(ref *v1.ObjectFieldSelector) {
	if ref != nil {
		ref.APIVersion = cmp.Or(ref.APIVersion, "v1")
	}
}

func defaultVolume(v *v1.VolumeSource) {
	switch {
	case *v == v1.VolumeSource{}:
		v.EmptyDir = &v1.EmptyDirVolumeSource{}
	case v.HostPath != nil:
		fill(&v.HostPath.Type, v1.HostPathUnset)
	case v.ConfigMap != nil:
		fill(&v.ConfigMap.DefaultMode, v1.ConfigMapVolumeSourceDefaultMode)
	case v.Secret != nil:
		fill(&v.Secret.DefaultMode, v1.SecretVolumeSourceDefaultMode)
	case v.Image != nil:
		v.Image.PullPolicy = cmp.Or(v.Image.PullPolicy, pullPolicy(v.Image.Reference))
	case v.DownwardAPI != nil:
		fill(&v.DownwardAPI.DefaultMode, v1.DownwardAPIVolumeSourceDefaultMode)
		for _, item := range v.DownwardAPI.Items {
			defaultFieldRef(item.FieldRef)
		}
	case v.Projected != nil:
		fill(&v.Projected.DefaultMode, v1.ProjectedVolumeSourceDefaultMode)
		for _, source := range v.Projected.Sources {
			if source.ServiceAccountToken != nil {
				fill(&source.ServiceAccountToken.ExpirationSeconds, 3600)
			}
			if source.DownwardAPI != nil {
				for _, item := range source.DownwardAPI.Items {
					defaultFieldRef(item.FieldRef)
				}
			}
		}
	}
}
