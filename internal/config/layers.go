package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
)

// defaultEvictionHard is not a tag, because the kubelet gives it to the main file only.
const defaultEvictionHard = `{"memory.available":"100Mi","nodefs.available":"10%","nodefs.inodesFree":"5%",` +
	`"imagefs.available":"15%","imagefs.inodesFree":"5%"}`

// readMain reads --config, whose relative paths start at its own directory.
func (l *loader) readMain(path string) {
	dir, err := filepath.Abs(filepath.Dir(path))
	l.fail(err)
	l.readFile(path, false)
	for _, s := range l.settings {
		if s.isRelativePath() {
			s.store(encodeJSON(filepath.Join(dir, s.value.String())), s.origin)
		}
	}
}

// readDropIns applies each *.conf file under a directory as a JSON merge patch.
func (l *loader) readDropIns(dir string) {
	// The kubelet patches its encoding of the settings, which has no empty list or map.
	for _, s := range l.settings {
		if s.isEmptyCollection() && !s.keepsZero() {
			s.store(nil, "")
		}
	}
	root := dir
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		root += string(filepath.Separator) // This follows a link to the directory.
	}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Ext(path) == ".conf" {
			l.readFile(path, true)
		}
		return err
	})
	if err != nil {
		l.fail(fmt.Errorf("--config-dir %s: %w", dir, withoutPath(err)))
	}
	for _, s := range l.settings {
		if s.isRelativePath() {
			l.warn("%s: a relative path in a drop-in starts at the working directory", s.origin)
		}
	}
}

func (l *loader) readFile(path string, dropIn bool) {
	fields, err := l.parse(path)
	if err != nil {
		l.fail(fmt.Errorf("%s: %w", path, withoutPath(err)))
		return
	}
	l.readGroup(path, "", fields, dropIn)
}

func (l *loader) readGroup(path, prefix string, fields map[string]json.RawMessage, dropIn bool) {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		field, raw := prefix+name, fields[name]
		if dropIn {
			field = l.correctCase(path, field)
		}
		origin := path + ": " + field
		s, children := l.find(func(known string) bool { return known == field }), l.group(field)
		switch {
		case strings.Contains(name, ".") || s == nil && len(children) == 0:
			// As in the kubelet, this is no error: the file may be for a newer release.
			l.warn("%s: unknown field %q, ignored%s", path, field, l.hint(field))
		case s != nil && dropIn:
			s.store(mergePatch(s.raw, raw), origin)
		case s != nil:
			s.store(raw, origin)
		case isNull(raw):
			for _, child := range children {
				child.store(nil, "")
			}
		default:
			var group map[string]json.RawMessage
			if json.Unmarshal(raw, &group) != nil {
				l.fail(fmt.Errorf("%s: want a map, not %s", origin, abridge(raw)))
			}
			l.readGroup(path, field+".", group, dropIn)
		}
	}
}

// correctCase returns the field that a drop-in means by a name in the wrong case. The
// kubelet decodes the patched settings without regard to case and in the order of
// their names, so such a name counts unless the right one is there and comes later.
func (l *loader) correctCase(path, field string) string {
	s := l.find(func(known string) bool { return strings.EqualFold(known, field) })
	if s == nil || s.field == field || s.isShown() && field < s.field {
		return field
	}
	l.warn("%s: %q is read as %s", path, field, s.field)
	return s.field
}

// mergePatch applies a patch as RFC 7386 says. A null patch gives null.
func mergePatch(target, patch json.RawMessage) json.RawMessage {
	var merged, changes map[string]json.RawMessage
	if json.Unmarshal(patch, &changes) != nil || changes == nil {
		return patch
	}
	if json.Unmarshal(target, &merged) != nil || merged == nil {
		merged = map[string]json.RawMessage{}
	}
	for key, change := range changes {
		if merged[key] = mergePatch(merged[key], change); isNull(change) {
			delete(merged, key)
		}
	}
	return encodeJSON(merged)
}

// applyDefaults gives each setting that is unset the kubelet's default.
func (l *loader) applyDefaults() {
	c := &l.config
	if report, update := l.settingOf(&c.NodeStatusReportFrequency), l.settingOf(&c.NodeStatusUpdateFrequency); report.isUnset() && !update.isUnset() {
		report.store(update.raw, update.origin)
	}
	if serialize := l.settingOf(&c.SerializeImagePulls); serialize.isUnset() {
		serialize.store(encodeJSON(c.MaxParallelImagePulls < 2), "")
	}
	if c.PodPidsLimit < 0 {
		l.settingOf(&c.PodPidsLimit).store(nil, "")
	}
	for _, s := range l.settings {
		if s.isUnset() {
			s.store(s.defaultValue(), "")
		}
	}
}

// defaultValue returns nil for a setting that has none.
func (s *setting) defaultValue() json.RawMessage {
	text := s.tag.Get("default")
	if s.value.Type() == reflect.TypeFor[Duration]() {
		text = cmp.Or(text, "0s")
	}
	if text == "" {
		return nil
	}
	return s.parseTag(text)
}

// applyDefaultThresholds runs between the main file and the drop-ins, so a drop-in
// adds to the defaults, and its mergeDefaultEvictionSettings comes too late.
func (l *loader) applyDefaultThresholds() {
	switch hard := l.settingOf(&l.config.EvictionHard); {
	case hard.raw == nil:
		hard.store(json.RawMessage(defaultEvictionHard), "")
	case l.config.MergeDefaultEvictionSettings:
		hard.store(mergePatch(json.RawMessage(defaultEvictionHard), hard.raw), hard.origin)
	}
}

// applyFlags replaces what the files gave. Only feature gates are merged.
func (l *loader) applyFlags(given map[string][]string) {
	for _, s := range l.settings {
		texts, origin := given[s.flag], "--"+s.flag
		if len(texts) == 0 {
			continue
		}
		raw, err := s.parseFlag(texts)
		switch {
		case err != nil:
			l.fail(fmt.Errorf("%s: %w", origin, err))
		case s == l.settingOf(&l.config.FeatureGates):
			s.store(mergePatch(s.raw, raw), origin)
		case s.value.Type() == reflect.TypeFor[IP]() && string(raw) == `""`:
			// The kubelet takes an empty address for no flag.
		case s == l.settingOf(&l.config.SeccompDefault):
			// The kubelet keeps this flag apart from the field, and either turns it on.
			on, err := decode(raw, s.value.Type(), origin)
			l.fail(err)
			l.seccompFlag = on.Bool()
		default:
			s.store(raw, origin)
		}
	}
}

// reportUnreadable reports each value that cannot be read, and puts the default in its place so
// that validation does not report it again.
func (l *loader) reportUnreadable() {
	for _, s := range l.settings {
		switch {
		case s.unreadable:
			l.fail(s.err)
			s.store(s.defaultValue(), "")
		case s.err != nil:
			l.warn("%v; a later value replaces it", s.err)
		}
	}
}

// applyOwnDefaults gives keelet's own default to each setting that has one and is not set.
func (l *loader) applyOwnDefaults() {
	for _, s := range l.settings {
		if text, ok := s.tag.Lookup("unset"); ok && s.origin == "" {
			s.store(s.parseTag(text), "")
		}
	}
}
