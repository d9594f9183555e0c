package manifest

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelet/keelet/internal/base/yaml"
)

// kinds are those that keelet reads in full.
var kinds = map[string]struct {
	apiVersion string
	goType     reflect.Type
}{
	"Pod":                   {"v1", reflect.TypeFor[v1.Pod]()},
	"ConfigMap":             {"v1", reflect.TypeFor[v1.ConfigMap]()},
	"Secret":                {"v1", reflect.TypeFor[v1.Secret]()},
	"Service":               {"v1", reflect.TypeFor[v1.Service]()},
	"PersistentVolumeClaim": {"v1", reflect.TypeFor[v1.PersistentVolumeClaim]()},
	"PersistentVolume":      {"v1", reflect.TypeFor[v1.PersistentVolume]()},
	"ReplicationController": {"v1", reflect.TypeFor[v1.ReplicationController]()},
	"ReplicaSet":            {"apps/v1", reflect.TypeFor[appsv1.ReplicaSet]()},
	"CronJob":               {"batch/v1", reflect.TypeFor[batchv1.CronJob]()},
	"Deployment":            {"apps/v1", reflect.TypeFor[appsv1.Deployment]()},
	"DaemonSet":             {"apps/v1", reflect.TypeFor[appsv1.DaemonSet]()},
	"StatefulSet":           {"apps/v1", reflect.TypeFor[appsv1.StatefulSet]()},
	"Job":                   {"batch/v1", reflect.TypeFor[batchv1.Job]()},
}

var kindNames = append(slices.Sorted(maps.Keys(kinds)), "List")

// maxFileProblems is where the reader gives up on a file.
const maxFileProblems = 1000

// reader gathers the objects and problems of one file.
type reader struct {
	file     string
	opts     Options
	objects  []*Object
	problems Problems
	// hasSecrets is set if any document may, whose data a misplaced "---" would give to another.
	hasSecrets bool
}

// document reads an object or a list of them. The items of a typed list, such
// as a PodList, may leave their type implied.
func (r *reader) document(n *yaml.Node, implied metav1.TypeMeta) {
	if n.Shape == yaml.Null || n.Shape == yaml.Mapping && len(n.Members) == 0 || len(r.problems) > maxFileProblems {
		return
	}
	if n.Shape == yaml.List {
		for _, item := range n.Items {
			r.document(item, implied)
		}
		return
	}
	meta := n.Member("metadata")
	typ := metav1.TypeMeta{
		APIVersion: cmp.Or(n.Member("apiVersion").Scalar, implied.APIVersion),
		Kind:       cmp.Or(n.Member("kind").Scalar, implied.Kind),
	}
	object := &Object{Key: Key{Kind: typ.Kind, Name: meta.Member("name").Scalar}, File: r.file, Line: n.Line, lines: map[string]int{}}
	for _, m := range n.Members {
		object.lines[m.Key] = m.Line
	}
	c := newChecker(object, r.opts.Static)
	c.confidential = mayHoldSecrets(n, typ.Kind) || r.hasSecrets && n.Member("data").Shape != yaml.Null
	itemKind, isList := strings.CutSuffix(typ.Kind, "List")
	switch items := n.Member("items"); {
	case n.Shape != yaml.Mapping:
		c.rejectf("", "a document must be an object with apiVersion and kind, not %s", n.Shape)
	case typ.Kind == "" || typ.APIVersion == "":
		c.missingType(n, typ)
	case isList && (itemKind == "" || items.Shape == yaml.List || kinds[itemKind].goType != nil):
		for _, item := range c.listItems(n) {
			r.document(item, metav1.TypeMeta{APIVersion: typ.APIVersion, Kind: itemKind})
		}
	default:
		object.Namespace = cmp.Or(meta.Member("namespace").Scalar, r.opts.Namespace)
		if typ.Kind == "PersistentVolume" {
			object.Namespace = ""
		}
		c.read(n, typ)
		if c.problems.Count(Error) == 0 {
			r.objects = append(r.objects, object)
		}
	}
	r.problems = append(r.problems, c.problems...)
}

func (c *checker) missingType(n *yaml.Node, typ metav1.TypeMeta) {
	for _, field := range [][2]string{{"apiVersion", typ.APIVersion}, {"kind", typ.Kind}} {
		name := field[0]
		if field[1] != "" {
			continue
		}
		if i := slices.IndexFunc(n.Members, func(m yaml.Member) bool { return m.Key != name && Nearest(m.Key, []string{name}) != "" }); i >= 0 {
			c.rejectf(path(n.Members[i].Key), "unknown field; did you mean %q?", name)
		} else {
			c.rejectf(path(name), "required in a Kubernetes manifest")
		}
	}
}

func (c *checker) listItems(n *yaml.Node) []*yaml.Node {
	known := []string{"apiVersion", "kind", "metadata", "items"}
	for _, m := range c.distinct(n, path("").field) {
		if !slices.Contains(known, m.Key) {
			c.unknownField(m.Key, slices.Values(known), "")
		}
	}
	items := n.Member("items")
	if _, present := c.object.lines["items"]; !present {
		c.errorf("items", "required")
	} else if items.Shape != yaml.Null {
		c.expect(items, yaml.List, "items")
	}
	return items.Items
}

// read decodes, defaults and validates one object.
func (c *checker) read(n *yaml.Node, typ metav1.TypeMeta) {
	kind, known := kinds[typ.Kind]
	group, _, grouped := strings.Cut(typ.APIVersion, "/")
	builtIn := !grouped || !strings.Contains(group, ".")
	likely := Nearest(typ.Kind, kindNames)
	switch {
	case builtIn && !known && likely != "":
		// To skip it would turn a slip into the removal of a pod.
		c.rejectf("kind", "unknown kind; did you mean %q?", likely)
		return
	case len(validation.IsDNS1035Label(strings.ToLower(typ.Kind))) > 0:
		c.rejectf("kind", "%s is not the name of a kind", c.quote(typ.Kind))
		return
	case c.static && (!builtIn || typ.Kind != "Pod"):
		c.rejectf("kind", "a static manifest may hold only pods")
		return
	case !builtIn || !known:
		if known {
			c.object.Kind += "." + group
		}
		return
	case typ.APIVersion != kind.apiVersion:
		c.rejectf("apiVersion", "must be %q, not %s", kind.apiVersion, c.quote(typ.APIVersion))
	}
	value := reflect.New(kind.goType)
	c.decode(n, value.Elem(), "")
	value.Elem().FieldByName("TypeMeta").Set(reflect.ValueOf(typ))
	c.object.Value = value.Interface().(metav1.Object)
	c.identify()
	setDefaults(c.object.Value, c.static)
	c.validate()
}

// identify settles the name and namespace, and drops what a server sets.
func (c *checker) identify() {
	o := c.object
	if o.Name == "" && !c.static {
		o.Name = strings.TrimRight(o.Value.GetGenerateName(), "-.")
	}
	o.Value.SetName(o.Name)
	o.Value.SetNamespace(o.Namespace)
	o.Value.SetGenerateName("")
	o.Value.SetResourceVersion("")
	o.Value.SetSelfLink("")
	o.Value.SetGeneration(0)
	o.Value.SetCreationTimestamp(metav1.Time{})
	o.Value.SetDeletionTimestamp(nil)
	o.Value.SetDeletionGracePeriodSeconds(nil)
	o.Value.SetFinalizers(nil)
	o.Value.SetManagedFields(nil)
	annotations := o.Value.GetAnnotations()
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		// The last applied configuration of a Secret holds its values.
		return key == v1.LastAppliedConfigAnnotation || strings.HasPrefix(key, "kubernetes.io/config.")
	})
	if len(annotations) == 0 {
		o.Value.SetAnnotations(nil)
	}
}
