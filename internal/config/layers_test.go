package config

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// shownAt returns the JSON of a field of /configz, or "absent".
func shownAt(t *testing.T, c *Config, field string) string {
	t.Helper()
	raw := encodeJSON(c.Configz(""))
	for name := range strings.SplitSeq(field, ".") {
		var group map[string]json.RawMessage
		if err := json.Unmarshal(raw, &group); err != nil {
			t.Fatal(err)
		}
		if raw = group[name]; raw == nil {
			return "absent"
		}
	}
	var value any
	if err := json.Unmarshal(raw, &value); err != nil {
		t.Fatal(err)
	}
	return string(encodeJSON(value))
}

// loadLayers takes the main file, then drop-ins and flags, parted by " | ".
func loadLayers(t *testing.T, layers string) (*Config, []string, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	parts := strings.Split(layers, " | ")
	var args []string
	for i, part := range parts[1:] {
		if strings.HasPrefix(part, "--") {
			args = append(args, part)
			continue
		}
		write(t, fmt.Sprintf("drop/%d.conf", i), header+part)
		args = append(args, "--config-dir=drop")
	}
	return load(t, header+parts[0], args...)
}

func TestLayersGiveTheKubeletsConfigz(t *testing.T) {
	const disks = `"imagefs.available":"15%","imagefs.inodesFree":"5%",%s"nodefs.available":"10%","nodefs.inodesFree":"5%"`
	defaultsWith := func(memory string) string { return "{" + strings.Replace(disks, "%s", memory, 1) + "}" }
	for _, c := range []struct{ layers, field, want string }{
		{"allowedUnsafeSysctls: [net.*] | allowedUnsafeSysctls: []", "allowedUnsafeSysctls", "absent"},
		{"allowedUnsafeSysctls: [net.*] | allowedUnsafeSysctls: null", "allowedUnsafeSysctls", "absent"},
		{"allowedUnsafeSysctls: [net.*] | allowedUnsafeSysctls: [kernel.sem]", "allowedUnsafeSysctls", `["kernel.sem"]`},
		{`staticPodPath: /m | staticPodPath: ""`, "staticPodPath", "absent"},
		{"staticPodPath: /m | staticPodPath:", "staticPodPath", "absent"},
		{"staticPodPath: /m | staticPodPath: relative", "staticPodPath", `"relative"`},
		{"maxPods: 5 | maxPods: 0", "maxPods", "110"},
		{"maxPods: 5 | --max-pods=0", "maxPods", "absent"},
		{"maxPods: 5 | --max-pods=0x10", "maxPods", "16"},
		{"healthzPort: 1 | healthzPort: 0", "healthzPort", "0"},
		{"healthzPort: 0 | healthzPort: null", "healthzPort", "10248"},
		{"podPidsLimit: -7", "podPidsLimit", "-1"},
		{"podPidsLimit: 0", "podPidsLimit", "0"},
		{"authentication: {anonymous: {enabled: true}} | authentication: null", "authentication",
			`{"anonymous":{"enabled":false},"webhook":{"cacheTTL":"2m0s","enabled":true},"x509":{}}`},
		{"authentication: {webhook: {cacheTTL: 0s}}", "authentication.webhook.cacheTTL", `"2m0s"`},
		{" | --authentication-token-webhook-cache-ttl=0s", "authentication.webhook.cacheTTL", `"0s"`},
		{"shutdownGracePeriod: 30s | shutdownGracePeriod: 0s\nshutdownGracePeriodByPodPriority: [{priority: 1}]", "shutdownGracePeriod", `"0s"`},
		{"shutdownGracePeriodByPodPriority: [{priority: 1}]", "shutdownGracePeriodByPodPriority", `[{"priority":1,"shutdownGracePeriodSeconds":0}]`},

		{" | evictionHard: {memory.available: 200Mi}", "evictionHard", defaultsWith(`"memory.available":"200Mi",`)},
		{" | evictionHard: {memory.available: null}", "evictionHard", defaultsWith("")},
		{" | evictionHard: null", "evictionHard", "absent"},
		{"evictionHard: {}", "evictionHard", "absent"},
		{"evictionHard: {memory.available: 1024Mi}", "evictionHard", `{"memory.available":"1024Mi"}`},
		{"evictionHard: {memory.available: 1Gi}\nmergeDefaultEvictionSettings: true", "evictionHard", defaultsWith(`"memory.available":"1Gi",`)},
		{"evictionHard: {memory.available: 1Gi} | mergeDefaultEvictionSettings: true", "evictionHard", `{"memory.available":"1Gi"}`},
		{"mergeDefaultEvictionSettings: true | --eviction-hard=pid.available<5%", "evictionHard", `{"pid.available":"5%"}`},
		{" | --eviction-hard=", "evictionHard", "absent"},

		{"nodeStatusUpdateFrequency: 4s", "nodeStatusReportFrequency", `"4s"`},
		{" | nodeStatusUpdateFrequency: 4s", "nodeStatusReportFrequency", `"5m0s"`},
		{" | --node-status-update-frequency=4s", "nodeStatusReportFrequency", `"5m0s"`},
		{" | nodeStatusReportFrequency: 0s", "nodeStatusReportFrequency", `"10s"`},
		{"maxParallelImagePulls: 3", "serializeImagePulls", "false"},
		{"enforceNodeAllocatable: []", "enforceNodeAllocatable", "absent"},
		{"enforceNodeAllocatable: [] | maxPods: 1", "enforceNodeAllocatable", `["pods"]`},
		{" | enforceNodeAllocatable: []", "enforceNodeAllocatable", "absent"},
		{"kubeReserved: {cpu: 1000m, memory: 1Gi} | kubeReserved: {memory: null, pid: '9'}", "kubeReserved", `{"cpu":"1000m","pid":"9"}`},
		{"kubeReserved: {cpu: 1000m} | --kube-reserved=pid=9 | --kube-reserved=memory=1G", "kubeReserved", `{"memory":"1G","pid":"9"}`},
		{"reservedSystemCPUs: 0-1\nsystemReserved: {memory: 1G}", "systemReserved", `{"cpu":"2","memory":"1G"}`},
		{"reservedSystemCPUs: 0-1", "systemReserved", "absent"},

		{"featureGates: {EnvFiles: false, PodsAPI: false} | --feature-gates=PodsAPI=true", "featureGates", `{"EnvFiles":false,"PodsAPI":true}`},
		{"featureGates: {KubeletCrashLoopBackOffMax: false}", "crashLoopBackOff", "{}"},
		{" | --feature-gates=KubeletEnsureSecretPulledImages=false", "imagePullCredentialsVerificationPolicy", "absent"},
		{" | --seccomp-default", "seccompDefault", "false"},
		{" | --register-with-taints=a:NoSchedule | --register-with-taints=b=c:NoExecute", "registerWithTaints", `[{"effect":"NoExecute","key":"b","value":"c"}]`},
		{"address: '::0' | --address=", "address", `"::0"`},
		{" | --manifest-url-header=a:1,a:2,b: x=y", "staticPodURLHeader", `{"a":["1","2"],"b":["x=y"]}`},
		{" | --reserved-memory=0:memory=1024Mi;1:memory=1G", "reservedMemory", `[{"limits":{"memory":"1Gi"},"numaNode":0},{"limits":{"memory":"1G"},"numaNode":1}]`},
		{" | --vmodule=a*=3", "logging.vmodule", `[{"filePattern":"a*","verbosity":3}]`},
		{"logging: {flushFrequency: 0}", "logging",
			`{"flushFrequency":"5s","format":"text","options":{"json":{"infoBufferSize":"0"},"text":{"infoBufferSize":"0"}},"verbosity":0}`},
		{"logging: {flushFrequency: 1000}", "logging.flushFrequency", "1000"},
		{" | clusterDns: [10.0.0.1]", "clusterDNS", `["10.0.0.1"]`},
		{"clusterDns: [10.0.0.1]", "clusterDNS", "absent"},
		{" | MaxPods: 3", "maxPods", "110"},
		{"", "tlsCertFile", `"/var/lib/kubelet/pki/kubelet.crt"`},
		{"", "memorySwap", "{}"},
		{"", "earlyProbes", "absent"},
		{"earlyProbes: false", "earlyProbes", "false"},
	} {
		config, _, err := loadLayers(t, c.layers)
		if err != nil {
			t.Errorf("%s: %v", c.layers, err)
		} else if got := shownAt(t, config, c.field); got != c.want {
			t.Errorf("%s: %s is %s, want %s", c.layers, c.field, got, c.want)
		}
	}
}

func TestTheNodeActsOnWhatTheLayersLeave(t *testing.T) {
	c, warnings, err := loadLayers(t, "allowedUnsafeSysctls: [net.*]\nstaticPodPath: /m\nseccompDefault: true\nclusterDomain: 7 | "+
		"allowedUnsafeSysctls: []\nstaticPodPath: null\nevictionHard: {memory.available: 200Mi}\nresolvConf: r.conf\nclusterDomain: d | "+
		"--seccomp-default=false | --node-labels=a,b=1 | --node-ip=10.0.0.1 | --node-ip=10.0.0.2 | --authorization-webhook-cache-authorized-ttl=0")
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintf("%v %q %d %t %v %v %v", c.AllowedUnsafeSysctls, c.StaticPodPath, len(c.EvictionHard), c.SeccompDefault, c.NodeLabels,
		c.NodeIPs.Strings(), c.Authorization.Webhook.AllowedTTL.Duration)
	if want := `[] "" 5 true map[a: b:1] [10.0.0.2] 0s`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	want := []string{
		"drop/0.conf: resolvConf: a relative path in a drop-in starts at the working directory",
		"etc/k.yaml: clusterDomain: want a string, not 7; a later value replaces it",
	}
	if diff := cmp.Diff(want, warnings); diff != "" {
		t.Error(diff)
	}
}

func TestAFaultNamesTheLayerThatMadeIt(t *testing.T) {
	for layers, want := range map[string]string{
		"kubeReserved: {cpu: x} | kubeReserved: {pid: '1'}": `etc/k.yaml: kubeReserved["cpu"]: want a quantity such as 500m or 100Mi, not "x"`,
		"maxPods: 1 | maxPods: [] | port: 1":                "drop/0.conf: maxPods: want a whole number (32 bits), not []",
		"staticPodURLHeader: {Authorization: hunter2}":      "etc/k.yaml: staticPodURLHeader: want a list of values for each name",
		"staticPodURL: me:hunter2@host/pods":                "etc/k.yaml: staticPodURL: want an http or https URL",
		" | --pod-cidr=10.0.0.0/24,fd00::":                  `--pod-cidr: want a range such as 10.244.0.0/24, not "fd00::"`,
		" | --config-dir=absent":                            "--config-dir absent: no such file or directory",
		" | --manifest-url-header=hunter2":                  "--manifest-url-header: want name:value,…",
	} {
		if _, _, err := loadLayers(t, layers); err == nil || err.Error() != want {
			t.Errorf("%s:\n got %v\nwant %s", layers, err, want)
		}
	}
}

func TestDropInsAreFoundAsTheKubeletFindsThem(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "drop/10.conf", header+"maxPods: 1\nport: 1")
	write(t, "drop/20/nested.conf", header+"maxPods: 2")
	write(t, "drop/30.conf.bak", header+"maxPods: 3")
	if err := os.Symlink("drop", "link"); err != nil {
		t.Fatal(err)
	}
	for dir, want := range map[string]int32{"drop": 2, "link": 2, "drop/10.conf": 1} {
		if c, _ := mustLoad(t, header, "--config-dir="+dir); c.MaxPods != want || c.Port != 1 {
			t.Errorf("%s gives maxPods %d and port %d, want %d and 1", dir, c.MaxPods, c.Port, want)
		}
	}
}

func TestEveryDefaultCanBeRead(t *testing.T) {
	for _, s := range newLoader().settings {
		for _, tag := range []string{"default", "unset"} {
			if text := s.tag.Get(tag); text != "" {
				raw, err := s.parseFlag([]string{text})
				if s.store(raw, tag); err != nil || s.unreadable {
					t.Errorf("%s --%s: %v, %v", s.field, s.flag, err, s.err)
				}
			}
		}
	}
}

func TestAnUnusedFlagGetsOneWarning(t *testing.T) {
	t.Chdir(t.TempDir())
	special := map[string]string{"vmodule": "a=1", "reserved-memory": "0:memory=1", "log-flush-frequency": "7s"}
	for _, s := range newLoader().settings {
		if s.implemented || s.flag == "" {
			continue
		}
		value, ok := special[s.flag]
		if !ok {
			value = map[string]string{"duration": "7s", "bool": "true", "int": "7", "list": "a=1", "string": "7"}[flagValue{setting: s}.Type()]
		}
		want := 1
		if s.value.Kind() == reflect.Bool && s.tag.Get("default") == "true" {
			want = 0
		}
		_, warnings, err := load(t, header, "--"+s.flag+"="+value)
		if err != nil || len(warnings) != want || slices.ContainsFunc(warnings, func(w string) bool { return !strings.HasPrefix(w, "--"+s.flag+": has no effect: ") }) {
			t.Errorf("--%s=%s: %v, with the warnings %q", s.flag, value, err, warnings)
		}
	}
}
