package manifest

import (
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelet/keelet/internal/base/yaml"
)

// A typing mistake can move a Secret's value anywhere in its document: a missing space
// makes it part of a key, a comma makes it a key of its own, and a wrong indent joins it
// to the name. So a problem of such a document quotes no value, and names only those
// keys that look meant as keys. The line number shows the rest.

// hiddenKey stands in a field's path for a key that is not shown.
const hiddenKey = "…"

// mayHoldSecrets reports whether a document seems meant as a Secret or a list with one,
// even if its kind is mistyped, repeated or missing.
func mayHoldSecrets(n *yaml.Node, kind string) bool {
	_, known := kinds[kind]
	return isSecretKind(kind) || slices.ContainsFunc(n.Members, func(m yaml.Member) bool {
		switch m.Key {
		case "kind":
			return isSecretKind(m.Value.Scalar)
		case "items":
			return slices.ContainsFunc(m.Value.Items, func(item *yaml.Node) bool { return mayHoldSecrets(item, item.Member("kind").Scalar) })
		case "data":
			return !known
		}
		return strings.EqualFold(m.Key, "stringData")
	})
}

func isSecretKind(kind string) bool {
	return strings.HasPrefix(kind, "Secret") || Nearest(kind, []string{"Secret"}) != ""
}

// quote returns a value of the document for a message.
func (c *checker) quote(value string) string {
	if c.confidential {
		return "what is written here"
	}
	return strconv.Quote(shorten(value))
}

// hideIfMalformed keeps a key out of messages unless it is well-formed and has a value.
func (c *checker) hideIfMalformed(m yaml.Member, pathOf func(string) path) {
	if !c.confidential || isSecretField(m.Key) {
		return
	}
	wellFormed := len(validation.IsConfigMapKey(m.Key)) == 0
	if at := pathOf(""); strings.HasPrefix(string(at), "metadata.") {
		wellFormed = len(content.IsLabelKey(strings.ToLower(m.Key))) == 0
	}
	if !wellFormed || m.Value.Shape == yaml.Null {
		c.hidden[pathOf(m.Key)] = pathOf(hiddenKey)
	}
}

// conceal takes out of a problem what may be a part of a Secret's value.
func (c *checker) conceal(p Problem) Problem {
	if !c.confidential {
		return p
	}
	if shown, ok := c.hidden[path(p.Field)]; ok {
		p.Field = string(shown)
	}
	key := c.object.Key
	if len(validation.IsDNS1035Label(strings.ToLower(key.Kind))) > 0 {
		key.Kind = ""
	}
	if len(validation.IsDNS1123Label(key.Namespace)) > 0 {
		key.Namespace = ""
	}
	if len(validation.IsDNS1123Subdomain(key.Name)) > 0 {
		key.Namespace, key.Name = "", ""
	}
	p.Object = key.String()
	return p
}

// isSecretField reports whether a name is that of one of a Secret's own fields, which may
// stand at the wrong depth.
func isSecretField(name string) bool {
	return slices.Contains([]string{"metadata", "name", "namespace", "labels", "annotations", "type", "immutable", "data", "stringData"}, name)
}
