package differ

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// facts is what was observed of one agent, as values by path, such as
// "status.containerStatuses[app].ready".
type facts map[string]string

// listKeys names, for each list whose order means nothing, the field that identifies an entry.
var listKeys = map[string]string{
	"conditions": "type", "containerStatuses": "name", "initContainerStatuses": "name", "ephemeralContainerStatuses": "name",
	"mounts": "containerPath", "volumeMounts": "mountPath", "hugepageLimits": "pageSize", "runtimeHandlers": "name", "taints": "key",
}

// addJSON adds each leaf of a JSON text.
func (f facts) addJSON(path string, text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	f.addValue(path, "", value)
	return nil
}

func (f facts) addValue(path, field string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		if len(value) == 0 {
			f[path] = "{}"
		}
		for key, inner := range value {
			f.addValue(path+"."+key, key, inner)
		}
	case []any:
		for i, inner := range value {
			key := strconv.Itoa(i)
			if entry, ok := inner.(map[string]any); ok && listKeys[field] != "" {
				key, _ = entry[listKeys[field]].(string)
			}
			f.addValue(path+"["+key+"]", "", inner)
		}
	default:
		f[path] = fmt.Sprint(value)
	}
}

// addObject adds each leaf of a value's JSON form.
func addObject[T any](f facts, path string, object T) error {
	text, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return f.addJSON(path, text)
}

// rewritten returns the facts with a function applied to each path and value.
func (f facts) rewritten(rewrite func(string) string) facts {
	result := make(facts, len(f))
	for path, value := range f {
		result[rewrite(path)] = rewrite(value)
	}
	return result
}

// under returns the facts with a prefix on each path.
func (f facts) under(prefix string) facts {
	result := make(facts, len(f))
	for path, value := range f {
		result[prefix+path] = value
	}
	return result
}

// difference is a fact on which the agents disagree. A nil value means that an agent lacks the fact.
type difference struct {
	path            string
	kubelet, keelet *string
}

// compare returns the differences in the order of their paths.
func compare(kubelet, keelet facts) (differences []difference) {
	both := facts{}
	maps.Copy(both, kubelet)
	maps.Copy(both, keelet)
	lookUp := func(f facts, path string) *string {
		if value, ok := f[path]; ok {
			return &value
		}
		return nil
	}
	for _, path := range slices.Sorted(maps.Keys(both)) {
		d := difference{path, lookUp(kubelet, path), lookUp(keelet, path)}
		if d.kubelet == nil || d.keelet == nil || *d.kubelet != *d.keelet {
			differences = append(differences, d)
		}
	}
	return differences
}

// common returns those differences whose paths are also among the others.
func common(differences, others []difference) []difference {
	return slices.DeleteFunc(differences, func(d difference) bool {
		return !slices.ContainsFunc(others, func(other difference) bool { return other.path == d.path })
	})
}

// signed returns the path after "+" if only keelet has the fact, "-" if only the kubelet has, and else "~".
func (d difference) signed() string {
	switch {
	case d.kubelet == nil:
		return "+" + d.path
	case d.keelet == nil:
		return "-" + d.path
	}
	return "~" + d.path
}

var subscript = regexp.MustCompile(`\[[^\]]*\]`)

// kind is the same for the same difference in another container, variable or mount.
func (d difference) kind() string {
	if strings.HasPrefix(d.path, "files.") {
		return d.signed()
	}
	return subscript.ReplaceAllString(d.signed(), "[]")
}

func (d difference) String() string {
	show := func(value *string) string {
		if value == nil {
			return "nothing"
		}
		return fmt.Sprintf("%.400q", *value)
	}
	return fmt.Sprintf("%s\n    kubelet: %s\n    keelet:  %s", d.signed(), show(d.kubelet), show(d.keelet))
}
