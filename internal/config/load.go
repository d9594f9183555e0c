package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	yamlv2 "go.yaml.in/yaml/v2"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/internal/manifest"
)

const (
	apiVersion = "kubelet.config.k8s.io/v1beta1"
	kind       = "KubeletConfiguration"
	maxFile    = 1 << 20
)

// Load reads the files that the flags name, and lays the flags over them. Its
// error has a line for each fault. The warnings name each setting that has no
// effect, once.
func (f *Flags) Load() (_ *Config, warnings []string, _ error) {
	l := newLoader()
	if paths := f.given["config"]; len(paths) > 0 && paths[len(paths)-1] != "" {
		l.readFile(paths[len(paths)-1])
	}
	if dirs := f.given["config-dir"]; len(dirs) > 0 && dirs[len(dirs)-1] != "" {
		l.readDir(dirs[len(dirs)-1])
	}
	for _, s := range l.settings {
		if texts := f.given[s.flag]; len(texts) > 0 {
			l.fail(s.setFlag(texts))
		}
	}
	l.complete()
	l.validate()
	for _, s := range l.settings {
		if warning := s.warning(); warning != "" {
			l.warnings = append(l.warnings, warning)
		}
	}
	if len(l.errs) > 0 {
		return nil, l.warnings, errors.Join(l.errs...)
	}
	return &l.config, l.warnings, nil
}

type loader struct {
	config   Config
	ignored  unimplemented
	settings []*setting
	errs     []error
	warnings []string
}

func newLoader() *loader {
	l := &loader{config: defaults()}
	l.settings = append(settingsOf(reflect.ValueOf(&l.config).Elem(), "", true), settingsOf(reflect.ValueOf(&l.ignored).Elem(), "", false)...)
	return l
}

func (l *loader) fail(err error) {
	if err != nil {
		l.errs = append(l.errs, err)
	}
}

func (l *loader) warn(format string, args ...any) {
	l.warnings = append(l.warnings, fmt.Sprintf(format, args...))
}

func (l *loader) readDir(dir string) {
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Ext(path) == ".conf" {
			l.readFile(filepath.Join(dir, path))
		}
		return err
	})
	if err != nil {
		l.fail(fmt.Errorf("--config-dir %s: %w", dir, err))
	}
}

func (l *loader) readFile(path string) {
	fields, err := l.parse(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		l.fail(fmt.Errorf("%s: %w", path, err))
		return
	}
	for _, header := range [][2]string{{"kind", kind}, {"apiVersion", apiVersion}} {
		name, want := header[0], header[1]
		if got := fields[name]; string(got) != `"`+want+`"` {
			l.fail(fmt.Errorf("%s: %s: want %s, not %s", path, name, want, cmp.Or(abridge(got), "nothing")))
			return
		}
		delete(fields, name)
	}
	l.readGroup(path, "", fields)
}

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
	return fields, nil
}

func (l *loader) readGroup(path, prefix string, fields map[string]json.RawMessage) {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		field, raw := prefix+name, fields[name]
		origin := path + ": " + field
		s := l.find(func(known string) bool { return known == field && !strings.Contains(name, ".") })
		switch {
		case string(raw) == "null":
		case s != nil:
			l.fail(s.set(raw, origin, false))
			if s.tag.Get("path") == "file" && s.origin == origin && s.value.Len() > 0 && !filepath.IsAbs(s.value.String()) {
				s.value.SetString(filepath.Join(filepath.Dir(path), s.value.String()))
			}
		case l.find(func(known string) bool { return strings.HasPrefix(known, field+".") }) != nil:
			var group map[string]json.RawMessage
			if json.Unmarshal(raw, &group) != nil {
				l.fail(fmt.Errorf("%s: want a map, not %s", origin, abridge(raw)))
			}
			l.readGroup(path, field+".", group)
		default:
			// As in the kubelet, this is no error: the file may be for a newer release.
			l.warn("%s: unknown field %q, ignored%s", path, field, l.hint(field))
		}
	}
}

func (l *loader) find(match func(field string) bool) *setting {
	for _, s := range l.settings {
		if s.field != "" && match(s.field) {
			return s
		}
	}
	return nil
}

func (l *loader) hint(field string) string {
	var known []string
	for _, s := range l.settings {
		if s.field != "" && s.field != field {
			known = append(known, s.field)
		}
	}
	if likely := manifest.Nearest(field, known); likely != "" {
		return "; did you mean " + likely + "?"
	}
	return ""
}

// syntaxError adds the likely cause to the parser's least helpful message.
func syntaxError(err error) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.HasSuffix(text, "cannot start any token") {
		text += "; look for a tab in the indentation, or a value that starts with `, @ or %"
	}
	return errors.New(text)
}
