package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	yamlv2 "go.yaml.in/yaml/v2"
	"sigs.k8s.io/yaml"
)

const (
	apiVersion = "kubelet.config.k8s.io/v1beta1"
	kind       = "KubeletConfiguration"
	maxFile    = 1 << 20
)

// parse returns the fields of a file's first document, as Kubernetes reads YAML.
func (l *loader) parse(path string) (fields map[string]json.RawMessage, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if err != nil {
		return nil, err
	} else if len(data) > maxFile {
		return nil, errors.New("larger than 1 MiB")
	}

	var documents []any
	for decoder := yamlv2.NewDecoder(bytes.NewReader(data)); ; {
		var document any
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, syntaxError(err)
		}
		if document != nil {
			documents = append(documents, document)
		}
	}
	if len(documents) == 0 {
		return nil, errors.New("empty; want a " + kind)
	} else if len(documents) > 1 {
		l.warn("%s: only the first of %d documents is read", path, len(documents))
	}
	if repeats, ok := errors.AsType[*yamlv2.TypeError](yamlv2.UnmarshalStrict(data, new(any))); ok {
		for _, repeat := range repeats.Errors {
			l.warn("%s: %s; the last value counts", path, repeat)
		}
	}

	if data, err = yamlv2.Marshal(documents[0]); err == nil {
		data, err = yaml.YAMLToJSON(data)
	}
	if err != nil {
		return nil, err
	}
	if json.Unmarshal(data, &fields) != nil {
		return nil, fmt.Errorf("want a %s, not %s", kind, abridge(data))
	}
	for _, header := range [][2]string{{"kind", kind}, {"apiVersion", apiVersion}} {
		name, want := header[0], header[1]
		if got := fields[name]; string(got) != `"`+want+`"` {
			return nil, fmt.Errorf("%s: want %s, not %s", name, want, cmp.Or(abridge(got), "nothing"))
		}
		delete(fields, name)
	}
	return fields, nil
}

// syntaxError adds the likely cause to the parser's least helpful message.
func syntaxError(err error) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.HasSuffix(text, "cannot start any token") {
		text += "; look for a tab in the indentation, or a value that starts with `, @ or %"
	}
	return errors.New(text)
}

// withoutPath is for messages that name the path themselves.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
