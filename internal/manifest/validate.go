package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The API server's bounds.
const (
	maxAnnotationBytes = 256 << 10
	maxDataBytes       = 1 << 20
)

func (c *checker) validate() {
	object := c.object.Value
	c.required("metadata.name", object.GetName(), validation.IsDNS1123Subdomain)
	c.required("metadata.namespace", object.GetNamespace(), validation.IsDNS1123Label)
	c.metadata("metadata", object)
	switch o := object.(type) {
	case *v1.Pod:
		c.podSpec("spec", &o.Spec, nil)
		if c.static {
			c.staticPod(o)
		}
	case *v1.ConfigMap:
		c.configMap(o)
	case *v1.Secret:
		c.secret(o)
	case *v1.Service:
		c.service(o)
	case *appsv1.Deployment:
		c.server(o.Spec.Replicas, o.Spec.Selector, &o.Spec.Template, nil)
	case *appsv1.DaemonSet:
		c.server(nil, o.Spec.Selector, &o.Spec.Template, nil)
	case *appsv1.StatefulSet:
		c.statefulSet(o)
	case *batchv1.Job:
		c.job(o)
	}
}

func (c *checker) metadata(at path, object metav1.Object) {
	c.labels(at.field("labels"), object.GetLabels())
	size := 0
	for _, key := range slices.Sorted(maps.Keys(object.GetAnnotations())) {
		c.required(at.field("annotations").key(key), strings.ToLower(key), content.IsLabelKey)
		size += len(key) + len(object.GetAnnotations()[key])
	}
	if size > maxAnnotationBytes {
		c.errorf(at.field("annotations"), "larger than the limit of %d KiB", maxAnnotationBytes>>10)
	}
}

func (c *checker) labels(at path, set map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(set)) {
		c.required(at.key(key), key, content.IsLabelKey)
		c.optional(at.key(key), set[key], content.IsLabelValue)
	}
}

func (c *checker) configMap(m *v1.ConfigMap) {
	if size := checkData(c, "data", m.Data) + checkData(c, "binaryData", m.BinaryData); size > maxDataBytes {
		c.errorf("data", "larger than the limit of 1 MiB")
	}
	for _, key := range slices.Sorted(maps.Keys(m.BinaryData)) {
		if _, twice := m.Data[key]; twice {
			c.errorf(path("binaryData").key(key), "the key is in data too")
		}
	}
}

// checkData checks the keys, and returns the size of the values.
func checkData[T string | []byte](c *checker, at path, data map[string]T) int {
	size := 0
	for _, key := range slices.Sorted(maps.Keys(data)) {
		field := at.key(key)
		if _, plain := c.object.lines[string(path("stringData").key(key))]; plain {
			field = path("stringData").key(key)
		}
		c.required(field, key, validation.IsConfigMapKey)
		size += len(data[key])
	}
	return size
}

func (c *checker) secret(s *v1.Secret) {
	if checkData(c, "data", s.Data) > maxDataBytes {
		c.errorf("data", "larger than the limit of 1 MiB")
	}
	needed := map[v1.SecretType][]string{
		v1.SecretTypeDockercfg:        {v1.DockerConfigKey},
		v1.SecretTypeDockerConfigJson: {v1.DockerConfigJsonKey},
		v1.SecretTypeSSHAuth:          {v1.SSHAuthPrivateKey},
		v1.SecretTypeTLS:              {v1.TLSCertKey, v1.TLSPrivateKeyKey},
	}
	for _, key := range needed[s.Type] {
		if value, ok := s.Data[key]; !ok {
			c.errorf(path("data").key(key), "required in a Secret of type %s", s.Type)
		} else if strings.HasPrefix(key, ".docker") && !json.Valid(value) {
			c.errorf(path("data").key(key), "must hold JSON")
		}
	}
}

func (c *checker) service(s *v1.Service) {
	if len(validation.IsDNS1123Subdomain(s.Name)) == 0 {
		c.optional("metadata.name", s.Name, validation.IsDNS1123Label)
	}
	c.labels("spec.selector", s.Spec.Selector)
	c.optional("spec.type", string(s.Spec.Type),
		among(v1.ServiceTypeClusterIP, v1.ServiceTypeNodePort, v1.ServiceTypeLoadBalancer, v1.ServiceTypeExternalName))
	if len(s.Spec.Ports) == 0 && s.Spec.Type != v1.ServiceTypeExternalName && s.Spec.ClusterIP != v1.ClusterIPNone {
		c.errorf("spec.ports", "required, unless clusterIP is None")
	}
	names, numbers := map[string]path{}, map[string]path{}
	for i, port := range s.Spec.Ports {
		at := path("spec.ports").index(i)
		if len(s.Spec.Ports) > 1 {
			c.required(at.field("name"), port.Name)
		}
		c.optional(at.field("name"), port.Name, validation.IsDNS1123Label)
		c.unique(at.field("name"), port.Name, names)
		c.portNumber(at.field("port"), port.Port)
		c.unique(at.field("port"), fmt.Sprintf("%d/%s", port.Port, port.Protocol), numbers)
		c.protocol(at.field("protocol"), port.Protocol)
		if port.TargetPort.StrVal != "" || port.TargetPort.IntVal != port.Port {
			c.port(at.field("targetPort"), port.TargetPort)
		}
	}
}

// server checks a workload whose pods run for ever.
func (c *checker) server(replicas *int32, selector *metav1.LabelSelector, template *v1.PodTemplateSpec, claims []string) {
	c.atLeast("spec.replicas", int64(deref(replicas)), 0)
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
	c.template(template, claims)
}

func (c *checker) template(template *v1.PodTemplateSpec, claims []string) {
	c.metadata("spec.template.metadata", template)
	c.podSpec("spec.template.spec", &template.Spec, claims)
}

func (c *checker) statefulSet(s *appsv1.StatefulSet) {
	if len(validation.IsDNS1123Subdomain(s.Name)) == 0 {
		c.optional("metadata.name", s.Name+"-0", validation.IsDNS1123Label)
	}
	c.optional("spec.serviceName", s.Spec.ServiceName, validation.IsDNS1123Label)
	c.atLeast("spec.ordinals.start", int64(deref(s.Spec.Ordinals).Start), 0)
	var claims []string
	seen := map[string]path{}
	for i, claim := range s.Spec.VolumeClaimTemplates {
		at := path("spec.volumeClaimTemplates").index(i).field("metadata.name")
		c.required(at, claim.Name, validation.IsDNS1123Label)
		c.unique(at, claim.Name, seen)
		claims = append(claims, claim.Name)
	}
	c.server(s.Spec.Replicas, s.Spec.Selector, &s.Spec.Template, claims)
}

func (c *checker) job(j *batchv1.Job) {
	if len(j.Name) > content.LabelValueMaxLength {
		c.errorf("metadata.name", "a Job's name may have at most %d characters", content.LabelValueMaxLength)
	}
	c.atLeast("spec.backoffLimit", int64(deref(j.Spec.BackoffLimit)), 0)
	c.atLeast("spec.parallelism", int64(deref(j.Spec.Parallelism)), 0)
	c.atLeast("spec.completions", int64(deref(j.Spec.Completions)), 0)
	c.atLeast("spec.activeDeadlineSeconds", deref(j.Spec.ActiveDeadlineSeconds), 0)
	if j.Spec.Template.Spec.RestartPolicy == v1.RestartPolicyAlways {
		c.errorf("spec.template.spec.restartPolicy", "must be Never or OnFailure in a Job")
	}
	c.template(&j.Spec.Template, nil)
}

// A UID becomes part of paths, labels and cgroup names.
var plainUID = regexp.MustCompile(`^[a-zA-Z0-9]([-a-zA-Z0-9]{0,61}[a-zA-Z0-9])?$`)

// staticPod rejects the use of API objects: a static pod runs without a server,
// and a node may not create a mirror pod that refers to any.
func (c *checker) staticPod(pod *v1.Pod) {
	if pod.UID != "" && !plainUID.MatchString(string(pod.UID)) {
		c.errorf("metadata.uid", "must be at most 63 letters, digits and inner dashes")
	}
	refuse := func(used bool, at path, what string) {
		if used {
			c.errorf(path("spec").field(string(at)), "a static pod may not refer to %s", what)
		}
	}
	refuse(pod.Spec.ServiceAccountName != "", "serviceAccountName", "a service account")
	refuse(len(pod.Spec.ImagePullSecrets) > 0, "imagePullSecrets", "a Secret")
	refuse(len(pod.Spec.ResourceClaims) > 0, "resourceClaims", "a resource claim")
	refuse(len(pod.Spec.EphemeralContainers) > 0, "ephemeralContainers", "ephemeral containers")
	for _, ref := range References(&pod.Spec) {
		refuse(true, path(ref.Field), "a "+ref.Kind)
	}
	for i, v := range pod.Spec.Volumes {
		at := path("volumes").index(i)
		refuse(v.PersistentVolumeClaim != nil || v.Ephemeral != nil, at, "a volume claim")
		refuse(v.CSI != nil, at, "a CSI driver")
		for j, source := range deref(v.Projected).Sources {
			at := at.field("projected.sources").index(j)
			refuse(source.ServiceAccountToken != nil, at, "a service account")
			refuse(source.ClusterTrustBundle != nil || source.PodCertificate != nil, at, "the cluster's certificates")
		}
	}
}
