package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/yaml"
)

// The limits on a manifest, beside those of package [yaml].
const (
	MaxSize    = yaml.MaxSize // bytes in a file
	MaxItems   = 10_000       // in one list within an object
	MaxKeySize = 1024         // bytes
)

// Options selects the rules.
type Options struct {
	// Static applies the rules for static pods: only pods, which refer to no API
	// object. Unknown and repeated fields only warn.
	Static bool
	// Namespace is for objects that name none. The default is "default".
	Namespace string
}

// Key identifies an object.
type Key struct {
	Kind, Namespace, Name string
}

func (k Key) String() string {
	if k.Namespace == metav1.NamespaceDefault || k.Namespace == "" {
		return strings.TrimSpace(k.Kind + " " + k.Name)
	}
	return k.Kind + " " + k.Namespace + "/" + k.Name
}

// Object is one valid document, or one valid item of a list.
type Object struct {
	Key
	// Value has its defaults, and neither a status nor metadata that a server
	// sets, but for the UID and the owners. It is nil for a kind that keelet has
	// no use for. It must not be modified.
	Value metav1.Object
	// Schedule is a CronJob's, in its time zone.
	Schedule Schedule
	File     string
	Line     int
	lines    map[string]int // by field path
	// kubeletHash is the state of the hash behind [Object.KubeletUID], if that can be told.
	kubeletHash []byte
}

// Problemf describes something about a field of the object, or about all of it
// if the field is "".
func (o *Object) Problemf(severity Severity, field, format string, args ...any) Problem {
	return Problem{
		Severity: severity,
		File:     o.File,
		Line:     o.lineOf(field),
		Object:   Key{shorten(o.Kind), shorten(o.Namespace), shorten(o.Name)}.String(),
		Field:    field,
		Cause:    fmt.Sprintf(format, args...),
	}
}

// shorten cuts a text of the file that is longer than any valid name.
func shorten(text string) string {
	const longest = 320
	if len(text) <= longest {
		return text
	}
	return strings.ToValidUTF8(text[:longest], "") + "…"
}

// lineOf falls back on the nearest enclosing field that the file has.
func (o *Object) lineOf(field string) int {
	for ; field != ""; field = parent(field) {
		if line, ok := o.lines[field]; ok {
			return line
		}
	}
	return o.Line
}

func parent(field string) string {
	return field[:max(0, strings.LastIndexAny(field, ".["))]
}

// Read returns the valid objects in a file's content, and all that is wrong with
// the rest. An error in one document does not affect the others.
func Read(file string, content []byte, opts Options) ([]*Object, Problems) {
	opts.Namespace = cmp.Or(opts.Namespace, metav1.NamespaceDefault)
	r := reader{file: file, opts: opts}
	documents, errs := yaml.Parse(content)
	for _, err := range errs {
		r.problems = append(r.problems, Problem{Severity: Error, File: file, Line: err.Line, Cause: err.Cause})
	}
	r.hasSecrets = slices.ContainsFunc(documents, func(n *yaml.Node) bool { return mayHoldSecrets(n, n.Member("kind").Scalar) })
	for _, document := range documents {
		r.document(document, metav1.TypeMeta{})
	}
	if len(r.problems) > maxFileProblems {
		r.problems = append(r.problems[:maxFileProblems], Problem{Severity: Error, File: file, Cause: "too many problems; the rest of the file was not read"})
	}
	if opts.Static && len(r.objects) > 0 && r.problems.Count(Error) == 0 {
		hashAsKubelet(documents[0], r.objects)
	}
	r.problems.Sort()
	return r.objects, r.problems
}
