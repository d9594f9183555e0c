package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// cniNode is a workstation's root with the real plugins, each behind a script that logs its calls.
type cniNode struct{ *netAgent }

const cniWrapper = `#!/bin/sh
name=${0##*/}
echo "$CNI_COMMAND $name" >>"$HOME/calls"
echo "$CNI_ARGS netns=$CNI_NETNS" >"$HOME/arguments"
[ -e "$HOME/fail-$CNI_COMMAND-$name" ] && { echo '{"code": 11, "msg": "not now"}'; exit 1; }
[ -e "$HOME/hang-$CNI_COMMAND-$name" ] && { echo >"$HOME/hung"; exec sleep 1003; }
CNI_PATH=/usr/lib/cni exec /usr/lib/cni/$name
`

func newCNINode(t *testing.T) cniNode {
	t.Parallel()
	h := newNetHost(t, true)
	h.must(os.WriteFile(filepath.Join(h.Home, "wrapper"), []byte(cniWrapper), 0o755))
	h.sudo("mkdir plugins; for p in bridge ptp portmap bandwidth tuning; do cp wrapper plugins/$p; done")
	return startCNINode(h)
}

func startCNINode(h *netHost) cniNode {
	return cniNode{h.start("cni", "conf", "/nowhere:"+filepath.Join(h.Home, "plugins"), "cache")}
}

func (n cniNode) configure(file, text string) {
	n.t.Helper()
	n.must(os.MkdirAll(filepath.Join(n.Home, "conf"), 0o755))
	n.must(os.WriteFile(filepath.Join(n.Home, "conf", file), []byte(strings.ReplaceAll(text, "HOME", n.Home)), 0o644))
}

func (n cniNode) calls() string { return n.sudo("touch calls; paste -sd, calls; rm calls") }

// remains returns the leased addresses, and the files that are kept for pods.
func (n cniNode) remains() string {
	return n.sudo(`mkdir -p leases cache; find leases cache -type f ! -name lock ! -name 'last_*' -printf '%f\n' | sort | paste -sd' '`)
}

const cniDualStack = `{"cniVersion": "1.0.0", "name": "dual", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": {"type": "host-local", "dataDir": "HOME/leases",
   "ranges": [[{"subnet": "fd00:88::/64"}], [{"subnet": "10.88.0.0/24"}]], "routes": [{"dst": "0.0.0.0/0"}]}},
  {"type": "portmap", "capabilities": {"portMappings": true}},
  {"type": "bandwidth", "capabilities": {"bandwidth": true}}]}`

const cniTuned = `{"cniVersion": "1.0.0", "name": "tuned", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "dataDir": "HOME/leases", "subnet": "10.89.0.0/24"}}, {"type": "tuning"}]}`

const cniSingle = `{"cniVersion": "0.3.1", "name": "single", "type": "ptp",
  "ipam": {"type": "host-local", "dataDir": "HOME/leases", "subnet": "10.90.0.0/24"}}`

func TestCNIGivesAddressesPortsAndLimits(t *testing.T) {
	n := newCNINode(t)
	n.configure("10-dual.conflist", cniDualStack)
	plain := n.pod("plain")
	n.is("the addresses", plain.ip, "10.88.0.2 fd00:88::2")
	n.is("the calls for a plain pod", n.calls(), "ADD bridge")
	n.is("the arguments", n.sudo("cat arguments"),
		"IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME=plain;K8S_POD_UID=uid-plain;K8S_POD_INFRA_CONTAINER_ID=plain netns="+plain.NetNS)

	full := n.sandbox("full", netPort{HostPort: 8080, ContainerPort: 80}, netPort{Protocol: "UDP", HostPort: 8080, ContainerPort: 80})
	full.Annotations = map[string]string{"kubernetes.io/ingress-bandwidth": "fast"}
	n.refuses("attach", full, `kubernetes.io/ingress-bandwidth is "fast"`)
	full.Annotations = map[string]string{"kubernetes.io/ingress-bandwidth": "80M", "kubernetes.io/egress-bandwidth": "40M"}
	n.do("attach", full)
	n.is("the calls", n.calls(), "ADD bridge,ADD portmap,ADD bandwidth")
	n.mirror(full.network, ":80")
	n.reaches(full.network, "127.0.0.1:80", "127.0.0.1")
	n.reaches(plain.network, "10.88.0.3:80", "10.88.0.2")
	n.reaches(plain.network, "[fd00:88::3]:80", "fd00:88::2")
	n.reaches(labNetwork, n.IP+":8080", n.Gateway)
	n.has("the queues", n.sudo("tc qdisc"), "rate 80Mbit", "rate 40Mbit")

	n.do("detach", full)
	n.do("detach", plain)
	n.is("the calls", n.calls(), "DEL bandwidth,DEL portmap,DEL bridge,DEL bridge")
	n.do("detach", plain)
	n.is("what is left", n.remains()+n.sudo("{ iptables-save; ip6tables-save; tc qdisc; ip -o link; } | grep -E '8080|tbf|veth|ifb' || :"), "")
}

func TestCNIFollowsItsConfiguration(t *testing.T) {
	n := newCNINode(t)
	first := n.sandbox("first")
	n.refuses("ready", nil, "no CNI configuration in conf")
	n.refuses("attach", first, "no CNI configuration in conf")
	n.do("detach", first)

	n.configure("20-single.conf", cniSingle)
	n.do("ready", nil)
	n.is("the address", n.do("attach", first), "10.90.0.2")
	n.configure("10-tuned.conflist", cniTuned[:20])
	n.refuses("ready", nil, "conf/10-tuned.conflist")
	n.configure("10-tuned.conflist", strings.Replace(cniTuned, "tuning", "missing", 1))
	n.refuses("ready", nil, `needs the plugin "missing"`)
	n.configure("10-tuned.conflist", cniTuned)
	second := n.pod("second")
	n.is("the address", second.ip, "10.89.0.2")

	// Each DEL needs the configuration of its ADD.
	n.do("detach", first)
	n.sudo("rm -r conf")
	n.do("detach", second)
	n.is("what is left", n.remains(), "")
}

func TestCNILeaksNoAddress(t *testing.T) {
	n := newCNINode(t)
	n.configure("10-tuned.conflist", cniTuned)

	failed := n.sandbox("failed")
	n.sudo("touch fail-ADD-tuning fail-DEL-ptp")
	n.refuses("attach", failed, "tuning", "not now")
	n.refuses("detach", failed, "ptp", "not now")
	n.has("what is kept", n.remains(), "10.89.0.2", "failed.json")

	slow, killed := n.sandbox("slow"), n.sandbox("killed")
	n.sudo("rm fail-*; touch hang-ADD-tuning")
	n.has("a slow ADD's error", n.send(netRequest{Verb: "attach", Pod: slow, Timeout: time.Second}).Error, "deadline exceeded")
	n.sudo("rm -f hung")
	n.must(n.requests.Encode(netRequest{Verb: "attach", Pod: killed, Timeout: patience}))
	n.eventually(func() error { _, err := os.Stat(filepath.Join(n.Home, "hung")); return err })
	n.die()
	n.sudo("rm hang-*")

	n = startCNINode(n.netHost)
	rebooted, damaged := n.pod("rebooted"), n.pod("damaged")
	// A loss of power leaves empty files, and no namespace.
	n.sudo(fmt.Sprintf("umount -l %s %s; truncate -s 0 cache/*/*damaged*", rebooted.NetNS, damaged.NetNS))
	n.do("detach", damaged)
	n.configure("10-tuned.conflist", cniDualStack)
	for _, p := range []*netPod{failed, slow, killed, rebooted} {
		n.do("detach", p)
	}
	if arguments := n.sudo("cat arguments"); !strings.HasSuffix(arguments, " netns=") {
		t.Errorf("a namespace that has gone was passed on: %s", arguments)
	}
	n.is("what is left", n.remains(), "")
}
