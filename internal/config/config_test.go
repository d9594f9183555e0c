package config

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/internal/core/eviction"
	"github.com/keelet/keelet/internal/core/ledger"
)

const header = "apiVersion: " + apiVersion + "\nkind: " + kind + "\n"

const noSync = ": has no effect: keelet acts on each change as it comes, and has no periodic sync"

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// load reads the text as the file etc/k.yaml of the working directory.
func load(t *testing.T, text string, args ...string) (*Config, []string, error) {
	t.Helper()
	write(t, "etc/k.yaml", text)
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags := AddFlags(set)
	if err := set.Parse(append([]string{"--config=etc/k.yaml", "--hostname-override=Node1"}, args...)); err != nil {
		t.Fatal(err)
	}
	return flags.Load()
}

func mustLoad(t *testing.T, text string, args ...string) (*Config, []string) {
	t.Helper()
	c, warnings, err := load(t, text, args...)
	if err != nil {
		t.Fatal(err)
	}
	return c, warnings
}

func encode(t *testing.T, c *Config) string {
	text, err := json.MarshalIndent(c, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestKubeadmsFileInEverySpelling(t *testing.T) {
	data, err := os.ReadFile("testdata/kubeadm.yaml")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	text := string(data)
	want, _ := mustLoad(t, header, "--cgroup-driver=systemd", "--cluster-dns=10.96.0.10", "--cluster_domain=cluster.local",
		"--client-ca-file=/etc/kubernetes/pki/ca.crt", "--pod-manifest-path=/etc/kubernetes/manifests", "--rotate-certificates")
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		wide = binary.LittleEndian.AppendUint16(wide, unit)
	}
	compact, err := yaml.YAMLToJSON(data)
	if err != nil {
		t.Fatal(err)
	}
	asJSON := strings.ReplaceAll(string(compact), `,"`, ",\n \"")
	for name, spelling := range map[string]string{
		"plain": text, "BOM and CRLF": "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"), "UTF-16": string(wide),
		"empty documents": "# comment\n---\n---\n" + text + "---\n", "JSON with tabs": strings.ReplaceAll(asJSON, "\n ", "\n\t"),
	} {
		got, warnings := mustLoad(t, spelling)
		if diff := cmp.Diff(encode(t, want), encode(t, got)); diff != "" || len(warnings) > 0 {
			t.Errorf("%s: warnings %q\n%s", name, warnings, diff)
		}
	}
}

func TestFlagsOfK3sAndEKSWorkOrWarnOnce(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "drop/00.conf", header+"maxPods: 17")
	c, got := mustLoad(t, header, "--config-dir=drop", "--sync-frequency=30s", "--root-dir=/data", "--cert-dir=/certs", "--node-ip=10.0.0.1",
		"--node-labels=eks.amazonaws.com/nodegroup=a", "--cloud-provider=external", "--feature-gates=RotateKubeletServerCertificate=true",
		"--image-credential-provider-bin-dir=/plugins", "--image-credential-provider-config=/plugins.json",
		"--kubeconfig=/kubelet.conf", "--bootstrap-kubeconfig=/bootstrap.conf")
	if diff := cmp.Diff([]string{"--sync-frequency" + noSync}, got); diff != "" {
		t.Error(diff)
	}
	read := fmt.Sprintln(c.MaxPods, c.RootDir, c.CertDir, c.NodeIPs.Strings(), c.NodeLabels, c.Cloud,
		c.CredentialProviderBinDir, c.CredentialProviderConfig, c.Kubeconfig, c.BootstrapKubeconfig)
	if want := "17 /data /certs [10.0.0.1] map[eks.amazonaws.com/nodegroup:a] external /plugins /plugins.json /kubelet.conf /bootstrap.conf\n"; read != want {
		t.Errorf("got %swant %s", read, want)
	}
}

func TestPullsAreSerialOnlyOnRequest(t *testing.T) {
	t.Chdir(t.TempDir())
	for fields, want := range map[string]int32{
		"":                           8,
		"serializeImagePulls: false": 8,
		"serializeImagePulls: true":  1,
		"maxParallelImagePulls: 20":  20,
	} {
		if c, _ := mustLoad(t, header+fields); c.MaxParallelImagePulls != want {
			t.Errorf("with %q, %d pulls may run at once, want %d", fields, c.MaxParallelImagePulls, want)
		}
	}
}

func TestLayers(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "drop/10-a.conf", header+"maxPods: 20\nport: 2\nkubeReserved: {memory: 1Gi}")
	write(t, "drop/20-b.conf", header+"maxPods: 30")
	write(t, "drop/README", "not read")
	c, _ := mustLoad(t, header+`
maxPods: 10
port: 1
healthzPort: 0
oomScoreAdj: 0
resolvConf: ""
staticPodPath: manifests
earlyProbes: no
kubeReserved: {cpu: 1}
nodeStatusUpdateFrequency: 4s
maxParallelImagePulls: 3`,
		"--config-dir=drop", "--port=3", "--anonymous-auth", "-v=4", "--node-ip=10.0.0.1,fd00::1", "--node-labels=a=1,b=", "--node-labels=node.kubernetes.io/c=3",
		"--register-with-taints=gpu=yes:NoSchedule", "--eviction-hard=nodefs.available<5%", "--runtime-request-timeout=0")
	for what, ok := range map[string]bool{
		"drop-ins in order":        c.MaxPods == 30,
		"maps merge":               c.KubeReserved.Cpu().Value() == 1 && c.KubeReserved.Memory().Value() == 1<<30,
		"flags win":                c.Port == 3 && c.Authentication.Anonymous.Enabled && c.Logging.Verbosity == 4,
		"zeros that are values":    c.HealthzPort == 0 && c.OOMScoreAdj == 0 && c.ResolvConf == "" && !c.EarlyProbes,
		"zero duration":            c.RuntimeRequestTimeout.Duration == 2*time.Minute,
		"paths follow their file":  filepath.IsAbs(c.StaticPodPath) && strings.HasSuffix(c.StaticPodPath, "/etc/manifests"),
		"lists add up":             len(c.NodeLabels) == 3 && len(c.NodeIPs) == 2 && c.RegisterWithTaints[0].Value == "yes",
		"thresholds replace":       len(c.EvictionHard) == 1 && c.EvictionHard["nodefs.available"].Percent == 5,
		"defaults that follow":     c.NodeStatusReportFrequency.Duration == 4*time.Second && c.CertDir == "/var/lib/kubelet/pki" && !c.SerializeImagePulls,
		"the name is in lowercase": c.NodeName == "node1",
	} {
		if !ok {
			t.Errorf("%s: got %+v", what, c)
		}
	}
}

func TestProtection(t *testing.T) {
	t.Chdir(t.TempDir())
	c, _ := mustLoad(t, header+`
evictionHard: {memory.available: 1Gi}
evictionSoft: {memory.available: 20%}
evictionMinimumReclaim: {memory.available: 1Mi}
evictionMaxPodGracePeriod: 7
imageMaximumGCAge: 24h
shutdownGracePeriod: 30s
shutdownGracePeriodCriticalPods: 10s`, "--eviction-soft-grace-period=memory.available=1m")
	reclaim := eviction.Amount{Quantity: 1 << 20}
	want := ledger.Protection{
		Policy: eviction.Policy{
			Thresholds: []eviction.Threshold{
				{Signal: eviction.MemoryAvailable, Least: eviction.Amount{Quantity: 1 << 30}, MinReclaim: reclaim},
				{Signal: eviction.MemoryAvailable, Least: eviction.Amount{Percent: 20}, MinReclaim: reclaim, Soft: true, Grace: time.Minute},
			},
			MaxPodGrace: 7 * time.Second, Transition: 5 * time.Minute, StorageLimits: true,
			Images: eviction.ImagePolicy{HighPercent: 85, LowPercent: 80, MinAge: 2 * time.Minute, MaxAge: 24 * time.Hour},
		},
		ReportOOMs: true,
		Shutdown:   []ledger.ShutdownStage{{Grace: 20 * time.Second}, {Priority: 2e9, Grace: 10 * time.Second}},
	}
	if diff := cmp.Diff(want, c.Protection()); diff != "" {
		t.Error(diff)
	}

	c, _ = mustLoad(t, header+"evictionHard: {}\nshutdownGracePeriodByPodPriority: [{priority: 9, shutdownGracePeriodSeconds: 1}, {priority: 0, shutdownGracePeriodSeconds: 2}]")
	if p := c.Protection(); len(p.Thresholds) != 0 || p.Shutdown[0].Grace != 2*time.Second {
		t.Errorf("got %+v", p)
	}
}

func TestEachSettingWarnsOnce(t *testing.T) {
	t.Chdir(t.TempDir())
	_, got := mustLoad(t, header+`
failSwapOn: false
memoryManagerPolicy: None
cpuManagerReconcilePeriod: 5s
syncFrequency: 1m
reservedSystemCPUs: 0-1
maxPod: 3
port: 1
port: 2`, "--sync-frequency=2m", "--read-only-port=0", "--hairpin-mode=promiscuous-bridge")
	want := []string{
		`etc/k.yaml: line 11: key "port" already set in map; the last value counts`,
		`etc/k.yaml: unknown field "maxPod", ignored; did you mean maxPods?`,
		"--sync-frequency" + noSync,
		"etc/k.yaml: cpuManagerReconcilePeriod: has no effect: keelet moves containers as soon as the shared CPUs change",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestEntriesWithoutEffectWarnOnceForEachField(t *testing.T) {
	t.Chdir(t.TempDir())
	c, got := mustLoad(t, header+`
evictionHard: {containerfs.available: 5%, containerfs.inodesFree: 5%, imagefs.available: 7%}
evictionSoft: {containerfs.available: 9%}
evictionSoftGracePeriod: {containerfs.available: 1m}`, "--eviction-minimum-reclaim=containerfs.inodesFree=1")
	const why = ": as with the kubelet, containerfs has the thresholds of nodefs or of imagefs"
	want := []string{
		"etc/k.yaml: evictionHard: ignoring containerfs.available and containerfs.inodesFree" + why,
		"etc/k.yaml: evictionSoft: ignoring containerfs.available" + why,
		"--eviction-minimum-reclaim: ignoring containerfs.inodesFree" + why,
		"etc/k.yaml: evictionSoftGracePeriod: ignoring containerfs.available" + why,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]eviction.Threshold{{Signal: eviction.ImageFSAvailable, Least: eviction.Amount{Percent: 7}}}, c.Protection().Thresholds); diff != "" {
		t.Error(diff)
	}
	if _, got := mustLoad(t, header+"enforceNodeAllocatable: [none]"); len(got) > 0 {
		t.Errorf("none gets %q", got)
	}
}

func TestErrorsNameFileFieldAndCause(t *testing.T) {
	t.Chdir(t.TempDir())
	for input, want := range map[string]string{
		"maxPods: many":                              `etc/k.yaml: maxPods: want a whole number (32 bits), not "many"`,
		"maxPods: -1":                                "etc/k.yaml: maxPods: want at least 0, not -1",
		"syncFrequency: 10":                          "etc/k.yaml: syncFrequency: want a duration such as 30s or 5m, not 10",
		"clusterDNS: 10.0.0.1":                       `etc/k.yaml: clusterDNS: want a list, not "10.0.0.1"`,
		"clusterDNS: [10.0.0.1, dns]":                `etc/k.yaml: clusterDNS[1]: want an IP address, not "dns"`,
		"authentication: {webhook: {enabled: 1}}":    "etc/k.yaml: authentication.webhook.enabled: want true or false, not 1",
		"authentication: true":                       "etc/k.yaml: authentication: want a map, not true",
		"authorization: {mode: webhook}":             `etc/k.yaml: authorization.mode: want Webhook or AlwaysAllow, not "webhook"`,
		"evictionHard: {memory.available: 120%}":     `etc/k.yaml: evictionHard["memory.available"]: want a quantity such as 100Mi, or a percentage, not "120%"`,
		"evictionHard: {memory: 1Gi}":                `etc/k.yaml: evictionHard: unknown signal "memory"`,
		"evictionSoft: {pid.available: 5%}":          `etc/k.yaml: evictionSoft: "pid.available" needs a period in evictionSoftGracePeriod`,
		"imageGCHighThresholdPercent: 50":            "etc/k.yaml: imageGCHighThresholdPercent: want more than imageGCLowThresholdPercent (80), not 50",
		"shutdownGracePeriodCriticalPods: 5s":        "etc/k.yaml: shutdownGracePeriodCriticalPods: want at most shutdownGracePeriod (0s), of which it is a part",
		"reservedSystemCPUs: two":                    `etc/k.yaml: reservedSystemCPUs: want CPU numbers and ranges such as 0-1,4, not "two"`,
		"--bootstrap-kubeconfig=b.conf":              "--bootstrap-kubeconfig: needs --kubeconfig, the file to write",
		"kubeReserved: {gpu: 1}":                     `etc/k.yaml: kubeReserved: want cpu, memory, ephemeral-storage or pid, not "gpu"`,
		"fileCheckFrequency: -1s":                    "etc/k.yaml: fileCheckFrequency: want a positive duration, not -1s",
		"tlsCertFile: /a.crt":                        "etc/k.yaml: tlsCertFile: needs tlsPrivateKeyFile too",
		"port: 70000\ncgroupDriver: none":            "etc/k.yaml: port: want a number from 1 to 65535, not 70000\n" + `etc/k.yaml: cgroupDriver: want cgroupfs or systemd, not "none"`,
		"port: 1\n\tmaxPods: 2":                      "etc/k.yaml: line 4: invalid YAML: found a tab character that violates indentation; indent with spaces, not tabs",
		"kind: Pod":                                  `etc/k.yaml: kind: want KubeletConfiguration, not "Pod"`,
		"--config=absent":                            "absent: no such file or directory",
		"--config=" + os.DevNull:                     os.DevNull + ": empty; want a KubeletConfiguration",
		"--max-pods=1.5":                             `--max-pods: want a whole number (32 bits), not "1.5"`,
		"--node-ip=10.0.0.1,10.0.0.2":                "--node-ip: want one address, or one IPv4 and one IPv6 address",
		"--kube-reserved=cpu":                        `--kube-reserved: want key=value, not "cpu"`,
		"--node-labels=node-role.kubernetes.io/w=":   `--node-labels: a node may not give itself the label "node-role.kubernetes.io/w"; set it with kubectl label`,
		"--register-with-taints=a=b":                 `--register-with-taints: want key=value:effect, not "a=b"`,
		"--hostname-override=my_node":                `--hostname-override: the node's name must be a DNS name, not "my_node"`,
		"--container-runtime-endpoint=tcp://runtime": `--container-runtime-endpoint: want a socket such as unix:///run/containerd/containerd.sock, not "tcp://runtime"`,
	} {
		text, args := header+input, []string(nil)
		if strings.HasPrefix(input, "--") {
			text, args = header, []string{input}
		}
		if _, _, err := load(t, text, args...); err == nil || err.Error() != want {
			t.Errorf("%s:\n got %v\nwant %s", input, err, want)
		}
	}
}

func TestNoSettingIsListedTwice(t *testing.T) {
	var names []string
	for _, s := range newLoader().settings {
		for _, name := range []string{s.field, "--" + s.flag} {
			if name != "" && name != "--" && slices.Contains(names, name) {
				t.Errorf("%s is listed twice", name)
			}
			names = append(names, name)
		}
	}
}
