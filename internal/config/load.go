package config

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/keelet/keelet/internal/manifest"
)

// Load reads the settings in the kubelet's order: the main file, the defaults, the
// drop-ins, the defaults again, and the flags. Its error has a line for each fault.
// The warnings name each setting that has no effect, once.
func (f *Flags) Load() (_ *Config, warnings []string, _ error) {
	l := newLoader()
	if path := f.last("config"); path != "" {
		l.readMain(path)
	}
	l.applyDefaults()
	l.applyDefaultThresholds()
	if dir := f.last("config-dir"); dir != "" {
		l.readDropIns(dir)
		l.applyDefaults()
	}
	l.applyFlags(f.given)
	l.reportUnreadable()
	l.dropGatedDefaults()
	l.applyReservedCPUs()
	l.config.document = l.document()

	l.applyOwnDefaults()
	l.complete()
	l.validate()
	l.validateGates()
	l.reportUnimplemented()
	if len(l.errs) > 0 {
		return nil, l.warnings, errors.Join(l.errs...)
	}
	return &l.config, l.warnings, nil
}

type loader struct {
	config   Config
	ignored  unimplemented
	settings []*setting
	// seccompFlag is --seccomp-default.
	seccompFlag bool
	errs        []error
	warnings    []string
}

func newLoader() *loader {
	l := &loader{}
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

// settingOf takes a pointer to a field of the loader's.
func (l *loader) settingOf(field any) *setting {
	return l.settings[slices.IndexFunc(l.settings, func(s *setting) bool { return s.value.Addr().Interface() == field })]
}

func (l *loader) find(match func(field string) bool) *setting {
	for _, s := range l.settings {
		if s.field != "" && match(s.field) {
			return s
		}
	}
	return nil
}

// group returns the settings below a field.
func (l *loader) group(field string) []*setting {
	return slices.DeleteFunc(slices.Clone(l.settings), func(s *setting) bool { return !strings.HasPrefix(s.field, field+".") })
}

func (l *loader) hint(field string) string {
	var known []string
	for _, s := range l.settings {
		if s.field != "" && s.field != field {
			known = append(known, s.field)
		}
	}
	return suggest(manifest.Nearest(field, known))
}

func suggest(likely string) string {
	if likely == "" {
		return ""
	}
	return "; did you mean " + likely + "?"
}
