package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

var (
	controllersSeeds  = flag.String("controllers-seeds", "9", "the seeds, with commas, of the workloads that keelet run and the controller manager both get")
	controllersRounds = flag.Int("controllers-rounds", 4, "how many versions of them are applied")
)

// A pod does nothing until the test releases it: a server then becomes ready, and a Job's
// pod exits. So both sides go through the same states, and each can be compared.
const gatedPod = `{metadata: {labels: {app: %[1]s, version: %[2]s}}, spec: {restartPolicy: %[3]s, terminationGracePeriodSeconds: 1,
  nodeSelector: {kubernetes.io/hostname: NODE}, volumes: [{name: gates, hostPath: {path: GATES}}],
  containers: [{name: app, image: BUSYBOX, ports: [{name: http, containerPort: 8080}], volumeMounts: [{name: gates, mountPath: /gates}],
    env: [{name: ID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}], readinessProbe: {tcpSocket: {port: http}, periodSeconds: 1, failureThreshold: 30},
    command: [sh, -c, "trap 'exit 143' TERM; until [ -s /gates/$ID ]; do sleep 0.1; done; . /gates/$ID"]}]}}`

const (
	serve  = "httpd -f -p 8080 & wait"
	broken = "broken"
)

// seededJobs each have the exit codes of their pods, in the order in which those are released.
var seededJobs = []struct {
	spec  string
	exits []int
}{
	{"completions: 3, parallelism: 2, backoffLimit: 1", []int{1, 0, 0, 0}},
	{"completions: 3, parallelism: 2, completionMode: Indexed, backoffLimitPerIndex: 0", []int{0, 1, 0}},
	{"completions: 2, parallelism: 2, podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [42]}}]}", []int{42}},
	{`completions: 2, parallelism: 2, completionMode: Indexed, successPolicy: {rules: [{succeededIndexes: "0"}]}`, []int{0}},
	{"completions: 1, backoffLimit: 0", []int{1}},
	{"parallelism: 2", []int{0, 0}},
}

// application is the workloads of one round.
type application struct {
	strategy, policy        string
	webVersion, dbVersion   string
	webReplicas, dbReplicas int
	partition               int
	jobs                    []int
}

func newApplication(random *rand.Rand) *application {
	strategies := []string{"{}", "{rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}", "{rollingUpdate: {maxSurge: 50%, maxUnavailable: 50%}}", "{type: Recreate}"}
	return &application{
		strategy: strategies[random.IntN(len(strategies))], policy: []string{"OrderedReady", "OrderedReady", "Parallel"}[random.IntN(3)],
		webVersion: "v0", dbVersion: "v0", webReplicas: 3, dbReplicas: 2, jobs: random.Perm(len(seededJobs))[:3],
	}
}

// edit changes each server's template or its replicas. The Deployment's second version never becomes ready.
func (a *application) edit(random *rand.Rand, round int) {
	version := fmt.Sprint("v", round)
	switch {
	case round == 1:
		a.webVersion = broken
	case a.webVersion == broken && random.IntN(3) > 0 || random.IntN(2) == 0:
		a.webVersion = version
	default:
		a.webReplicas = 1 + (a.webReplicas+random.IntN(3))%4
	}
	if round == 1 || random.IntN(2) == 0 {
		a.dbVersion, a.partition = version, min(random.IntN(3)/2, a.dbReplicas-1)
	} else {
		a.dbReplicas = 1 + (a.dbReplicas+random.IntN(2))%3
	}
}

func (a *application) manifests(n *node) string {
	documents := []string{
		`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80, targetPort: http}]}}`,
		`{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {selector: {app: db}, clusterIP: None, ports: [{port: 8080}]}}`,
		fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: %d, strategy: %s, selector: {matchLabels: {app: web}}, template: %s}}`,
			a.webReplicas, a.strategy, fmt.Sprintf(gatedPod, "web", a.webVersion, "Always")),
		fmt.Sprintf(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {replicas: %d, podManagementPolicy: %s, serviceName: db,
  updateStrategy: {rollingUpdate: {partition: %d}}, selector: {matchLabels: {app: db}}, template: %s}}`,
			a.dbReplicas, a.policy, a.partition, fmt.Sprintf(gatedPod, "db", a.dbVersion, "Always")),
	}
	for _, i := range a.jobs {
		name := fmt.Sprint("job", i)
		documents = append(documents, fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {%s, template: %s}}`,
			name, seededJobs[i].spec, fmt.Sprintf(gatedPod, name, "v0", "Never")))
	}
	return strings.NewReplacer("NODE", n.Name, "GATES", n.journalDir()).Replace("---\n" + strings.Join(documents, "\n---\n"))
}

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

func isReady(pod v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue })
}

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

func (n *node) clusterView() view {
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

func (d *desk) runView(run *lab.Process) view {
	var pods v1.PodList
	d.must(json.Unmarshal([]byte(d.do("keelet get -o json")), &pods))
	targets, results := map[string][]string{}, map[string]string{}
	for _, match := range stateLine.FindAllStringSubmatch(run.Output(), -1) {
		if app, state := match[2], match[3]; match[1] == "Service" {
			targets[app] = strings.Fields(strings.Trim(strings.TrimPrefix(state, "targets "), "[]"))
		} else if !strings.HasPrefix(state, "Progressing") {
			results[app] = state
		}
	}
	return newView(pods.Items, targets, results)
}

// comparison drives both sides together.
type comparison struct {
	*application
	cluster *node
	desk    *desk
	run     *lab.Process
	// released has the pods that have been, and exits counts those of each Job.
	released map[string]bool
	exits    map[string]int
}

// advance releases one pod of a workload on each side, once both are in the same state, and
// the last release has taken effect. It returns nil when the workload has got where it should.
func (c *comparison) advance(app string, ours, theirs view) error {
	if !slices.Equal(ours.lines[app], theirs.lines[app]) {
		return fmt.Errorf("%s differs:\n  keelet run: %q\n  Kubernetes: %q", app, ours.lines[app], theirs.lines[app])
	}
	pending := fmt.Errorf("%s has stopped at %q", app, ours.lines[app])
	isPending := func(pod v1.Pod) bool { return c.released[string(pod.UID)] && !isReady(pod) }
	if slices.ContainsFunc(slices.Concat(ours.pods[app], theirs.pods[app]), isPending) {
		return pending
	}
	mayRelease := func(pod v1.Pod) bool { return !c.released[string(pod.UID)] && pod.Labels["version"] != broken }
	i, j := slices.IndexFunc(ours.pods[app], mayRelease), slices.IndexFunc(theirs.pods[app], mayRelease)
	command := serve
	if job, isJob := strings.CutPrefix(app, "job"); isJob {
		exits := seededJobs[job[0]-'0'].exits
		if c.exits[app] == len(exits) || i < 0 {
			if slices.ContainsFunc(ours.lines[app], func(line string) bool { return strings.Contains(line, "succeeded") }) {
				return nil
			}
			return pending
		}
		command = fmt.Sprint("exit ", exits[c.exits[app]])
		c.exits[app]++
	} else if i < 0 {
		if c.isRolledOut(app, ours.pods[app]) {
			return nil
		}
		return pending
	}
	c.cluster.t.Logf("%s is at %q on both sides", app, ours.lines[app])
	for n, pod := range map[*node]v1.Pod{c.desk.node: ours.pods[app][i], c.cluster: theirs.pods[app][j]} {
		c.released[string(pod.UID)] = true
		n.writeFile(n.journalDir()+"/"+string(pod.UID), command, 0o644)
	}
	return pending
}

// isRolledOut reports whether a server, none of whose pods waits for a release, has taken up the last edit.
func (c *comparison) isRolledOut(app string, pods []v1.Pod) bool {
	if app == "db" {
		isOld := func(pod v1.Pod) bool {
			return pod.Name >= fmt.Sprint("db-", c.partition) && pod.Labels["version"] != c.dbVersion
		}
		return len(pods) == c.dbReplicas && !slices.ContainsFunc(pods, isOld)
	}
	updated := slices.DeleteFunc(slices.Clone(pods), func(pod v1.Pod) bool { return pod.Labels["version"] != c.webVersion })
	if c.webVersion == broken {
		// The log has the replicas that keelet has taken up, which the pods of a stuck rollout do not show.
		states := regexp.MustCompile(`"Deployment default/web" state=".* of (\d+) available"`).FindAllStringSubmatch(c.run.Output(), -1)
		return len(updated) > 0 && states[len(states)-1][1] == fmt.Sprint(c.webReplicas)
	}
	return len(updated) == c.webReplicas && len(pods) == c.webReplicas
}

// settle advances the workloads until all have got where they should. Each release renews the patience.
func (c *comparison) settle(apps ...string) {
	for done := false; !done; {
		before := len(c.released)
		c.cluster.eventually(func() error {
			time.Sleep(100 * time.Millisecond) // Each look starts a process, and would otherwise take a whole CPU.
			ours, theirs := c.desk.runView(c.run), c.cluster.clusterView()
			errs := map[string]error{}
			for _, app := range append(c.jobNames(), "web", "db") {
				errs[app] = c.advance(app, ours, theirs)
			}
			maps.DeleteFunc(errs, func(app string, err error) bool { return err == nil || !slices.Contains(apps, app) })
			if done = len(errs) == 0; len(c.released) > before {
				return nil
			}
			return errors.Join(slices.Collect(maps.Values(errs))...)
		})
	}
}

func (a *application) jobNames() (names []string) {
	for _, i := range a.jobs {
		names = append(names, fmt.Sprint("job", i))
	}
	return names
}

func TestRunControllersAgreeWithTheControllerManager(t *testing.T) {
	t.Parallel()
	for text := range strings.SplitSeq(*controllersSeeds, ",") {
		seed, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			t.Fatal(err)
		}
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			compareControllers(t, rand.New(rand.NewPCG(seed, 0)))
		})
	}
}

func compareControllers(t *testing.T, random *rand.Rand) {
	c := &comparison{
		application: newApplication(random), cluster: startNode(t, lab.NodeOptions{}), desk: newDesk(newNode(t, lab.NodeOptions{}), "desk"),
		released: map[string]bool{}, exits: map[string]int{},
	}
	for round := range *controllersRounds {
		if round > 0 {
			c.edit(random, round)
		}
		t.Logf("round %d: %+v", round, *c.application)
		c.desk.write("next.yaml", c.manifests(c.desk.node))
		c.desk.do("mv next.yaml app.yaml")
		apply := c.cluster.kubectl("apply", "-f", "-")
		apply.Stdin = strings.NewReader(strings.ReplaceAll(c.manifests(c.cluster), "BUSYBOX", lab.BusyboxImage))
		c.cluster.output(apply)
		if round == 0 {
			c.run = c.desk.background("keelet run --verbose app.yaml")
			c.desk.until("keelet get", "^db-0 ")
		}
		c.settle("web", "db")
	}
	c.settle(c.jobNames()...)
	c.cluster.output(c.cluster.kubectl("delete", "deployments,statefulsets,jobs,services", "--all", "--cascade=foreground"))
	c.run.Signal(syscall.SIGINT)
	c.desk.endsWith(c.run, 130)
	c.desk.checkNothingLeft()
}
