package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The API server's bounds.
const (
	maxAnnotationBytes = 256 << 10
	maxDataBytes       = 1 << 20
	maxAffinitySeconds = 86400
)

func (c *checker) validate() {
	object := c.object.Value
	c.required("metadata.name", object.GetName(), validation.IsDNS1123Subdomain)
	if c.object.Kind != "PersistentVolume" {
		c.required("metadata.namespace", object.GetNamespace(), validation.IsDNS1123Label)
	}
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
	case *v1.PersistentVolume:
		c.persistentVolume(o)
	case *appsv1.Deployment:
		c.deployment(o)
	case *appsv1.ReplicaSet:
		c.server(o.Spec.Replicas, o.Spec.MinReadySeconds, o.Spec.Selector, &o.Spec.Template, nil)
	case *v1.ReplicationController:
		c.server(o.Spec.Replicas, o.Spec.MinReadySeconds, &metav1.LabelSelector{MatchLabels: o.Spec.Selector}, o.Spec.Template, nil)
	case *appsv1.DaemonSet:
		c.daemonSet(o)
	case *appsv1.StatefulSet:
		c.statefulSet(o)
	case *batchv1.Job:
		c.job(o)
	case *batchv1.CronJob:
		c.cronJob(o)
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
		if port.NodePort != 0 {
			c.portNumber(at.field("nodePort"), port.NodePort)
		}
	}
	if _, err := netip.ParseAddr(s.Spec.ClusterIP); err != nil && s.Spec.ClusterIP != "" && s.Spec.ClusterIP != v1.ClusterIPNone {
		c.errorf("spec.clusterIP", "%s is neither an IP address nor None", c.quote(s.Spec.ClusterIP))
	}
	if s.Spec.Type == v1.ServiceTypeExternalName {
		c.required("spec.externalName", strings.TrimSuffix(s.Spec.ExternalName, "."), validation.IsDNS1123Subdomain)
	}
	c.optional("spec.sessionAffinity", string(s.Spec.SessionAffinity), among(v1.ServiceAffinityNone, v1.ServiceAffinityClientIP))
	if timeout := deref(deref(s.Spec.SessionAffinityConfig).ClientIP).TimeoutSeconds; timeout != nil && s.Spec.SessionAffinity == v1.ServiceAffinityClientIP {
		c.between("spec.sessionAffinityConfig.clientIP.timeoutSeconds", int64(*timeout), 1, maxAffinitySeconds)
	}
}

// persistentVolume checks the two types that can back a claim.
func (c *checker) persistentVolume(v *v1.PersistentVolume) {
	isAbsolute := func(value string) []string {
		if !strings.HasPrefix(value, "/") || slices.Contains(strings.Split(value, "/"), "..") {
			return []string{"must be an absolute path without '..'"}
		}
		return nil
	}
	c.exactlyOne("spec", v.Spec.PersistentVolumeSource)
	if v.Spec.HostPath != nil {
		c.required("spec.hostPath.path", v.Spec.HostPath.Path, isAbsolute)
	}
	if v.Spec.Local != nil {
		c.required("spec.local.path", v.Spec.Local.Path, isAbsolute)
	}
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
