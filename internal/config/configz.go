package config

import (
	"encoding"
	"encoding/json"
	"maps"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// document is a KubeletConfiguration, or a group of its fields.
type document = map[string]any

// Configz returns the KubeletConfiguration that the kubelet would serve for the same
// files and flags. The driver is the runtime's cgroup driver, or "" if it names none.
func (c *Config) Configz(driver string) map[string]any {
	shown := maps.Clone(c.document)
	if driver != "" {
		shown["cgroupDriver"] = driver
	}
	if !c.ServerTLSBootstrap && c.TLSCertFile == "" {
		shown["tlsCertFile"], shown["tlsPrivateKeyFile"] = filepath.Join(c.CertDir, "kubelet.crt"), filepath.Join(c.CertDir, "kubelet.key")
	}
	return shown
}

func (l *loader) document() document {
	root := document{"apiVersion": apiVersion, "kind": kind}
	for _, s := range l.settings {
		if s.field == "" || s.tag.Get("own") != "" && s.origin == "" {
			continue
		}
		group, names := root, strings.Split(s.field, ".")
		for _, name := range names[:len(names)-1] {
			if group[name] == nil {
				group[name] = document{}
			}
			group = group[name].(document)
		}
		if s.isShown() {
			group[names[len(names)-1]] = s.shown()
		}
	}
	// This is the one group that is optional in the kubelet's type.
	if group, ok := root["userNamespaces"].(document); ok && len(group) == 0 {
		delete(root, "userNamespaces")
	}
	return root
}

// applyReservedCPUs lets reservedSystemCPUs replace the reserved cpu of the maps that
// were given, which is as much of it as the kubelet shows.
func (l *loader) applyReservedCPUs() {
	count := l.config.ReservedSystemCPUs.Count()
	if count == 0 {
		return
	}
	if kube := l.settingOf(&l.config.KubeReserved); kube.raw != nil {
		kube.store(mergePatch(kube.raw, json.RawMessage(`{"cpu":null}`)), kube.origin)
	}
	if system := l.settingOf(&l.config.SystemReserved); system.raw != nil {
		system.store(mergePatch(system.raw, encodeJSON(map[string]string{"cpu": strconv.Itoa(count)})), system.origin)
	}
}

// isShown reports whether the kubelet's encoding of the settings has this one.
func (s *setting) isShown() bool {
	switch {
	case s.raw == nil:
		return false
	case s.keepsZero() || s.isNormalized():
		return true
	case s.value.Kind() == reflect.Bool:
		return s.value.Bool() || s.tag.Get("default") != ""
	}
	return !s.value.IsZero() && !s.isEmptyCollection()
}

// shown returns the value as the kubelet encodes it. What keelet parses from text,
// such as a threshold or an address, the kubelet keeps as it was written.
func (s *setting) shown() json.RawMessage {
	t := s.value.Type()
	if !parsesItself(t) && (t.Kind() == reflect.Map || t.Kind() == reflect.Slice) {
		t = t.Elem()
	}
	if parsesItself(t) && !s.isNormalized() {
		return s.raw
	}
	return encodeJSON(s.value.Addr().Interface())
}

// isNormalized reports whether the kubelet parses the setting too, and encodes it even when it is zero.
func (s *setting) isNormalized() bool {
	t := s.value.Type()
	return t == reflect.TypeFor[Duration]() || t == reflect.TypeFor[flushPeriod]() || t == reflect.TypeFor[resource.QuantityValue]()
}

func parsesItself(t reflect.Type) bool {
	t = reflect.PointerTo(t)
	return t.Implements(reflect.TypeFor[json.Unmarshaler]()) || t.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}
