package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/keelet/keelet/internal/base/yaml"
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

	documents, err := yaml.Documents(data)
	if err != nil {
		return nil, err
	}
	if len(documents) == 0 {
		return nil, errors.New("empty; want a " + kind)
	} else if len(documents) > 1 {
		l.warn("%s: only the first of %d documents is read", path, len(documents))
	}
	for _, repeat := range documents[0].Repeats() {
		l.warn("%s: %s; the last value counts", path, repeat)
	}

	if data, err = json.Marshal(documents[0]); err != nil {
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

// withoutPath is for messages that name the path themselves.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
