package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

// view is one side's state. It names a pod by its workload, version and index, since generated names differ.
type view struct {
	// pods are those that are neither terminating nor finished, by workload and in the order of their classes.
	pods map[string][]v1.Pod
	// lines are what is compared, by workload.
	lines map[string][]string
}

func classOf(pod v1.Pod) string {
	return strings.TrimSpace(pod.Labels["version"] + " " + cmp.Or(pod.Labels["apps.kubernetes.io/pod-index"], pod.Labels[batchv1.JobCompletionIndexAnnotation]))
}

func isReady(pod v1.Pod) bool { return lab.Version{Pod: &pod}.Ready() }

// newView takes each Service's targets as PORT=IP:PORT, and each finished Job's result.
func newView(pods []v1.Pod, targets map[string][]string, results map[string]string) view {
	v, classes := view{map[string][]v1.Pod{}, map[string][]string{}}, map[string]string{}
	slices.SortFunc(pods, func(a, b v1.Pod) int { return cmp.Compare(classOf(a), classOf(b)) })
	for _, pod := range pods {
		if pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed {
			continue
		}
		app := pod.Labels["app"]
		if pod.DeletionTimestamp != nil {
			v.lines[app] = append(v.lines[app], "terminating "+pod.Name+" "+string(pod.UID)) // No two sides agree on this.
			continue
		}
		classes[pod.Status.PodIP], v.pods[app] = classOf(pod), append(v.pods[app], pod)
		v.lines[app] = append(v.lines[app], fmt.Sprintf("pod %s, ready %v, hostname %q", classOf(pod), isReady(pod), pod.Spec.Hostname))
	}
	for app, list := range targets {
		for _, target := range list {
			from, address, _ := strings.Cut(target, "=")
			ip, to, _ := strings.Cut(address, ":")
			v.lines[app] = append(v.lines[app], fmt.Sprintf("port %s to %s of %s", from, to, classes[ip]))
		}
	}
	for app, result := range results {
		v.lines[app] = append(v.lines[app], result)
	}
	for _, lines := range v.lines {
		slices.Sort(lines)
	}
	return v
}

// clusterView has the Service "web" twice: by its endpoints, and by where kube-proxy sends it.
func (n *node) clusterView(proxy *laptop) view {
	pods, noPods := n.pods.List(n.ctx, metav1.ListOptions{})
	endpoints, noEndpoints := cluster.Client.DiscoveryV1().EndpointSlices(n.Name).List(n.ctx, metav1.ListOptions{})
	jobs, noJobs := cluster.Client.BatchV1().Jobs(n.Name).List(n.ctx, metav1.ListOptions{})
	n.must(errors.Join(noPods, noEndpoints, noJobs))
	targets, results := map[string][]string{}, map[string]string{}
	for _, slice := range endpoints.Items {
		app := slice.Labels[discoveryv1.LabelServiceName]
		for _, e := range slice.Endpoints {
			if *e.Conditions.Ready {
				targets[app] = append(targets[app], fmt.Sprintf("%d=%s:%d", map[string]int{"web": 80, "db": 8080}[app], e.Addresses[0], *slice.Ports[0].Port))
			}
		}
	}
	targets["web"] = append(targets["web"], targetsIn(proxy.do("iptables-save -t nat"), n.Name+"/web -> ")...)
	for _, job := range jobs.Items {
		for _, c := range job.Status.Conditions {
			if c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed {
				results[job.Name] = fmt.Sprintf("%s %s, %d succeeded, %d failed", c.Type, c.Reason, job.Status.Succeeded, job.Status.Failed)
			}
		}
	}
	return newView(pods.Items, targets, results)
}

var stateLine = regexp.MustCompile(`msg="State changed" object="(Job|Service) default/(\w+)" state="(.*)"`)

// runView likewise has the Service "web" by its endpoints, and by the kernel's rules.
func (l *laptop) runView(run *lab.Process) view {
	var pods v1.PodList
	l.must(json.Unmarshal([]byte(l.do("keelet get -o json")), &pods))
	targets, results := map[string][]string{}, map[string]string{}
	for _, match := range stateLine.FindAllStringSubmatch(run.Output(), -1) {
		if app, state := match[2], match[3]; match[1] == "Service" {
			targets[app] = strings.Fields(strings.Trim(strings.TrimPrefix(state, "targets "), "[]"))
		} else if !strings.HasPrefix(state, "Progressing") {
			results[app] = state
		}
	}
	targets["web"] = append(targets["web"], targetsIn(l.runRules(), "dnat to ")...)
	return newView(pods.Items, targets, results)
}

// runRules returns the Services' rules of the laptop's run, whose network is held by a descriptor.
func (l *laptop) runRules() (rules string) {
	for _, pid := range l.processes("keelet-net") {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, path := range descriptors {
			if link, _ := os.Readlink(path); strings.HasPrefix(link, "net:") {
				// The table is only in one namespace, and there only once a Service is.
				output, _ := l.RootCommand(l.t.Context(), "nsenter", "--net="+path, "nft", "list", "table", "ip", "keelet-services").Output()
				rules += string(output)
			}
		}
	}
	return rules
}

// startKubeProxy returns the machine that it runs on. There its rules touch no other test's traffic.
func startKubeProxy(n *node) *laptop {
	l := newLaptop(n.t, true, "kube-proxy")
	// The zeros leave the machine's own settings alone.
	l.background(fmt.Sprintf("kube-proxy --kubeconfig=%s --master=https://%s:6443 --hostname-override=%s --proxy-mode=iptables --oom-score-adj=0 "+
		"--conntrack-max-per-core=0 --conntrack-min=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0", cluster.Kubeconfig, lab.HostIP, n.Name))
	l.until("iptables-save -t nat", "default/kubernetes")
	return l
}

// targetsIn finds the addresses in rules, and gives each as a target of the Service "web".
func targetsIn(rules, prefix string) (targets []string) {
	for _, match := range regexp.MustCompile(prefix+`([\d.]+:\d+)`).FindAllStringSubmatch(rules, -1) {
		targets = append(targets, "80="+match[1])
	}
	return targets
}
