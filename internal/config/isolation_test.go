package config

import (
	"strings"
	"testing"
)

func TestSettingsForPodsNamespaces(t *testing.T) {
	const gate = "featureGates: {DefaultPodSysctls: true}\n"
	for layers, want := range map[string]string{
		"userNamespaces: {}":                                 "",
		"userNamespaces: {idsPerPod: 131072}":                "",
		"userNamespaces: {idsPerPod: 0}":                     "multiple of 65536",
		"userNamespaces: {idsPerPod: 100000}":                "multiple of 65536",
		"userNamespaces: {idsPerPod: 4294967296}":            "32 bits",
		"defaultPodSysctls: {net.a: '1'}":                    "feature gate",
		gate + "defaultPodSysctls: {net.a: '1'}":             "",
		gate + "defaultPodSysctls: {vm.a: '1'}":              "not known to be namespaced",
		gate + "defaultPodSysctls: {net.*: '1'}":             "not the name of a sysctl",
		gate + "defaultPodSysctls: {net.a: '1', net/a: '2'}": "given twice",
	} {
		_, _, err := loadLayers(t, layers)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", layers, err, want)
		}
	}
}
