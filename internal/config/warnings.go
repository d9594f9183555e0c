package config

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// reportUnimplemented gives one warning for each setting that asks for what keelet will not do.
func (l *loader) reportUnimplemented() {
	for _, s := range l.settings {
		if s.origin != "" && !s.implemented && !s.isInert() {
			l.warn("%s: has no effect: %s", s.origin, s.tag.Get("why"))
		}
	}
}

// isInert reports whether a setting is zero or the default, or has its quiet value.
func (s *setting) isInert() bool {
	if quiet, ok := s.tag.Lookup("quiet"); ok && fmt.Sprint(s.value) == quiet {
		return true
	}
	text := encodeJSON(s.value.Addr().Interface())
	if usual, err := decode(s.defaultValue(), s.value.Type(), ""); err == nil && bytes.Equal(text, encodeJSON(usual.Addr().Interface())) {
		return true
	}
	var plain any
	return s.value.IsZero() || json.Unmarshal(text, &plain) == nil && blank(plain)
}

// blank recognises the empty structures that installers write out for defaults.
func blank(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		for _, item := range value {
			if !blank(item) {
				return false
			}
		}
		return true
	case []any:
		return len(value) == 0
	}
	return value == nil || value == 0.0 || value == "" || value == "0" || value == "0s"
}
