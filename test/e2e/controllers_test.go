package e2e

import (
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

	v1 "k8s.io/api/core/v1"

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

func (a *application) manifests(node, gates string) string {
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
	return strings.NewReplacer("NODE", node, "GATES", gates).Replace("---\n" + strings.Join(documents, "\n---\n"))
}

// comparison drives both sides together.
type comparison struct {
	*application
	cluster *node
	proxy   *laptop
	laptop  *laptop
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
	for gates, pod := range map[string]v1.Pod{c.laptop.Home: ours.pods[app][i], c.cluster.journalDir(): theirs.pods[app][j]} {
		c.released[string(pod.UID)] = true
		c.cluster.writeFile(gates+"/"+string(pod.UID), command, 0o644)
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
			time.Sleep(100 * time.Millisecond) // Each look starts processes, and would otherwise take a whole CPU.
			ours, theirs := c.laptop.runView(c.run), c.cluster.clusterView(c.proxy)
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
		application: newApplication(random), cluster: startNode(t, lab.NodeOptions{}), laptop: newLaptop(t, false),
		released: map[string]bool{}, exits: map[string]int{},
	}
	c.proxy = startKubeProxy(c.cluster)
	for round := range *controllersRounds {
		if round > 0 {
			c.edit(random, round)
		}
		t.Logf("round %d: %+v", round, *c.application)
		c.laptop.write("next.yaml", c.manifests("laptop", c.laptop.Home))
		c.laptop.do("mv next.yaml app.yaml")
		apply := c.cluster.kubectl("apply", "-f", "-")
		apply.Stdin = strings.NewReader(strings.ReplaceAll(c.manifests(c.cluster.Name, c.cluster.journalDir()), "BUSYBOX", lab.BusyboxImage))
		c.cluster.output(apply)
		if round == 0 {
			c.run = c.laptop.background("keelet run --verbose app.yaml")
			c.laptop.until("keelet get", "^db-0 ")
		}
		c.settle("web", "db")
	}
	c.settle(c.jobNames()...)
	c.cluster.output(c.cluster.kubectl("delete", "deployments,statefulsets,jobs,services", "--all", "--cascade=foreground"))
	c.run.Signal(syscall.SIGINT)
	endsWith(t, c.run, 130)
	c.laptop.checkNothingLeft()
}
