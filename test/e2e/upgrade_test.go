package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/test/lab"
)

// releasedAgent is the name, on the lab's PATH, of the last release's keelet.
const releasedAgent = "keelet-released"

var fixturesFlag = flag.Bool("release-fixtures", false, "let TestWriteFixturesOfTheRelease write to the checkout")

// willRun reports whether the -run flag selects a test, so that others need not wait for its tools.
func willRun(test string) bool {
	pattern, _, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	selected, _ := regexp.MatchString(pattern, test)
	return selected
}

var errNoHistory = errors.New("the checkout lacks the released commit")

// provideRelease puts the released keelet on the lab's PATH, if the checkout has its commit.
func provideRelease(ctx context.Context, checkout, dir string) error {
	if !willRun("TestUpgradeFromTheReleaseRestartsNoPod") && !willRun("TestRunAdoptsTheWorkloadsOfTheRelease") && !*fixturesFlag {
		return nil
	}
	text, err := os.ReadFile(filepath.Join(checkout, "test/release/commit"))
	if err != nil {
		return err
	}
	commit := strings.TrimSpace(string(text))
	program, err := lab.Cached("keelet-"+commit, func(partial string) error { return buildCommit(ctx, checkout, commit, partial) })
	if errors.Is(err, errNoHistory) {
		return nil
	} else if err != nil {
		return err
	}
	return os.Symlink(program, filepath.Join(dir, "bin", releasedAgent))
}

func buildCommit(ctx context.Context, checkout, commit, output string) error {
	if err := exec.CommandContext(ctx, "git", "-C", checkout, "cat-file", "-e", commit).Run(); err != nil {
		return errors.Join(errNoHistory, err)
	}
	source, err := os.MkdirTemp("", "keelet-release")
	if err != nil {
		return err
	}
	defer os.RemoveAll(source)
	const script = `git -C "$0" archive "$1" | tar -x && CGO_ENABLED=0 go build -o "$2" ./cmd/keelet`
	build := exec.CommandContext(ctx, "sh", "-c", script, checkout, commit, output)
	build.Dir = source
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", commit, err, out)
	}
	return nil
}

// needRelease skips a test that cannot have the released keelet. The tests of
// internal/testing/released check the same promises without it.
func needRelease(t *testing.T) {
	t.Helper()
	if _, err := exec.LookPath(releasedAgent); err != nil {
		t.Skipf("%v; run git fetch --unshallow", errNoHistory)
	}
	if *agentFlag == "kubelet" {
		t.Skip("a kubelet does not know the UIDs that the release gave to static pods")
	}
}

func TestUpgradeFromTheReleaseRestartsNoPod(t *testing.T) {
	t.Parallel()
	needRelease(t)
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Agent: releasedAgent})
	static := mount(n.static("static", webServer()), "scratch", v1.VolumeSource{})
	static.Spec.InitContainers = []v1.Container{exits("init", 0)}
	n.create(n.server("api", webServer()))
	mirror := n.writeStatic(static)
	before := []lab.Version{n.await(mirror, ready), n.await("api", ready)}
	stopRequesting := n.keepRequesting(before)

	n.swapTo(*agentFlag)
	// A static pod that is added now shows that the new agent has read the manifests.
	n.await(n.writeStatic(n.static("later", polite("app"))), ready)
	// The second start reads the records as the new agent has rewritten them.
	n.restartAgent()

	stopRequesting()
	n.journalIs(mirror, "init start", "web start")
	n.journalIs("api", "web start")
	for _, pod := range before {
		n.untouched(pod)
		n.never(pod.Name, newerThan(pod.Pod), not(hasUID(pod.UID)))
	}
}

// releasedApplication has a volume that the release skipped, and that suits the claim which it made a directory for.
const releasedApplication = `
{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {hostPath: {path: /tmp}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 2, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: BUSYBOX,
    command: [sh, -c, "trap 'exit 0' TERM; sleep 600 & wait"]}]}}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {selector: {matchLabels: {app: db}}, volumeClaimTemplates: [{metadata: {name: data}}],
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: app, image: BUSYBOX, volumeMounts: [{name: data, mountPath: /data}],
    command: [sh, -c, "trap 'exit 0' TERM; echo run >>/data/runs; echo start $(wc -l </data/runs); sleep 600 & wait"]}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, annotations: {helm.sh/hook: pre-install}}, spec: {template: {spec: {restartPolicy: Never,
  volumes: [{name: data, persistentVolumeClaim: {claimName: migrations}}],
  containers: [{name: app, image: BUSYBOX, volumeMounts: [{name: data, mountPath: /data}], command: [sh, -c, "echo run >>/data/runs"]}]}}}}
`

func TestRunAdoptsTheWorkloadsOfTheRelease(t *testing.T) {
	t.Parallel()
	needRelease(t)
	d := newDesk(newNode(t, lab.NodeOptions{}), "desk")
	d.write("app.yaml", releasedApplication)
	old := d.background(releasedAgent + " run app.yaml")
	const started = `db-0 +1/1 +Running +0 .*\nmigrate +0/1 +Completed.*\nweb +1/1 +Running +0 `
	d.until(releasedAgent+" get", started)
	d.shows(old, `db-0/app +\| start 1`)
	const identities = ` get -o json | grep -E '"(uid|containerID)"' | tr -d ' ,' | sort -u`
	before := strings.Fields(d.do(releasedAgent + identities))
	d.must(old.Stop(syscall.SIGKILL))

	run := d.background("keelet run app.yaml")
	for range 2 { // The second start reads the record that the first has written.
		d.until("keelet get", started+`.*\nweb-\w{5} +1/1 +Running +0 `)
		d.contains("the pods", d.do("keelet"+identities), before...)
		d.must(run.Stop(syscall.SIGKILL))
		d.must(run.Start())
	}
	d.shows(run, "not used, because claim default/data-db-0 has a directory")
	d.write("app.yaml", strings.Replace(releasedApplication, "echo start", "echo edited start", 1))
	d.shows(run, `db-0/app +\| edited start 2`)
	d.must(matching("the Job's runs", d.do("grep -c . state/claims/default/migrations/runs"), "^1$"))
	run.Signal(syscall.SIGINT)
	endsWith(t, run, 0)
	d.checkNothingLeft()
}

// TestWriteFixturesOfTheRelease has the released keelet write the files that the tests of
// internal/testing/released open.
func TestWriteFixturesOfTheRelease(t *testing.T) {
	if !*fixturesFlag {
		t.Skip("make release-fixtures runs this")
	}
	needRelease(t)
	fixtures := filepath.Join(cluster.Checkout, "internal/testing/released/testdata")
	n := newNode(t, lab.NodeOptions{Runtime: containerd(), Agent: releasedAgent, Standard: true})
	d := newDesk(n, "desk")
	keep := func(from, name string) {
		n.must(os.RemoveAll(filepath.Join(fixtures, name)))
		n.must(os.CopyFS(filepath.Join(fixtures, name), os.DirFS(from)))
	}

	run := d.background(releasedAgent + " run " + filepath.Join(fixtures, "db.yaml"))
	d.shows(run, "has run 1 times")
	n.must(run.Stop(syscall.SIGINT))
	keep(filepath.Join(d.dir, "state/claims"), "claims")

	n.must(os.CopyFS(n.Manifests, os.DirFS(filepath.Join(fixtures, "manifests"))))
	n.must(n.StartAgent(n.ctx))
	stopping := n.server("stopping", stubborn("app"))
	stopping.Spec.InitContainers = []v1.Container{exits("init", 0), sidecar(polite("sidecar"))}
	n.create(n.server("crashing", exits("app", 1)), n.pod("failed", v1.RestartPolicyNever, exits("app", 3)))
	n.run(stopping)
	n.delete("stopping", 600)
	n.awaitNote("stopping", "app TERM", 1)
	n.await("failed", phase(v1.PodFailed))
	n.await("crashing", restarted("app", 1), waiting("app", "CrashLoopBackOff"))
	n.output(n.kubectl("wait", "--for=condition=Ready", "--namespace=kube-system", "pod/control-plane-node1"))
	n.output(n.kubectl("wait", "--for=condition=Ready", "--namespace=default", "pod/pod-limits-node1", "pod/pod-requests-node1", "pod/fixed-node1"))
	n.killAgent()
	keep(filepath.Join(n.RootDir, "records"), "records")
}
