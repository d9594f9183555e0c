package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

// desk is where someone types keelet's commands: a directory with the examples, a
// root directory of its own, and a node's runtime.
type desk struct {
	*node
	dir string
}

func newDesk(n *node, name string) *desk {
	d := &desk{n, filepath.Join(n.Dir, name)}
	n.must(os.CopyFS(filepath.Join(d.dir, "examples"), os.DirFS(filepath.Join(cluster.Checkout, "examples"))))
	return d
}

func (d *desk) env() []string {
	return append(os.Environ(), "KEELET_ROOT_DIR="+filepath.Join(d.dir, "state"), "CONTAINER_RUNTIME_ENDPOINT="+d.Socket)
}

func (d *desk) command(line string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	d.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "sh", "-c", line)
	cmd.Dir, cmd.Env = d.dir, d.env()
	return cmd
}

// do runs a command line that must succeed.
func (d *desk) do(line string) string {
	d.t.Helper()
	return d.output(d.command(line))
}

// until repeats a command line until its output matches.
func (d *desk) until(line, pattern string) {
	d.t.Helper()
	d.eventually(func() error {
		out, _ := d.command(line).CombinedOutput() // It may fail until then.
		return matching(line, string(out), pattern)
	})
}

func matching(what, text, pattern string) error {
	if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
		return fmt.Errorf("%s does not match %q:\n%s", what, pattern, text)
	}
	return nil
}

func (d *desk) background(line string) *lab.Process {
	d.t.Helper()
	p := cluster.Process(d.Name+"-"+filepath.Base(d.dir), "sh", "-c", `cd "$0" && exec `+line, d.dir)
	p.Env = d.env()
	d.must(p.Start())
	d.t.Cleanup(func() {
		if p.Running() {
			d.must(p.Stop(syscall.SIGTERM))
		}
	})
	return p
}

func (d *desk) shows(p *lab.Process, pattern string) {
	d.t.Helper()
	d.eventually(func() error { return matching("the output", p.Output(), pattern) })
}

func endsWith(t *testing.T, p *lab.Process, want int) {
	t.Helper()
	if code, err := p.Wait(patience); err != nil || code != want {
		t.Fatalf("exit code %d (%v), want %d:\n%s", code, err, want, p.Output())
	}
}

func (d *desk) write(name, text string) {
	d.writeFile(filepath.Join(d.dir, name), strings.ReplaceAll(text, "BUSYBOX", lab.BusyboxImage), 0o644)
}

func (d *desk) status(pod string) v1.PodStatus {
	d.t.Helper()
	var got v1.Pod
	d.must(json.Unmarshal([]byte(d.do("keelet get -o json "+pod)), &got))
	return got.Status
}

func (d *desk) checkNothingLeft() {
	d.t.Helper()
	left, err := d.Leftovers(d.ctx)
	d.must(err)
	if files := d.do("find state/run -type f; grep -F \"$PWD\" /proc/mounts || true"); len(left) > 0 || files != "" {
		d.t.Errorf("left behind: %v\n%s", left, files)
	}
}

func TestRunContainersExample(t *testing.T) {
	t.Parallel()
	onBothContainerds(t, func(t *testing.T, opts lab.NodeOptions) {
		d := newDesk(newNode(t, opts), "desk")
		files, err := lab.Busybox()
		d.must(err)
		d.must(d.Import(d.ctx, lab.Image{Names: []string{"docker.io/library/busybox:1.37"}, Files: files}))

		run := d.background("keelet run examples/containers.yaml")
		d.shows(run, `^visit/wget +\| Hello from web-0, start 1\.`)
		d.shows(run, `^web-0 +\* address 10\.[\d.]+:8080$`)
		d.until("keelet get", `visit +0/1 +Completed.*\nweb-0 +1/1 +Running +0 `)
		d.contains("exec", d.do("echo typed | keelet exec -i web-0 -- sh -c 'cat; grep web /etc/hosts'"),
			"typed\n", "web-0.web.default.svc.cluster.local")
		d.contains("exec's status", d.do("keelet exec web-0 -- sh -c 'exit 7'; echo $?"), "7\n")
		d.contains("logs", d.do("keelet logs visit"), "start 1.")

		// The next agent adopts the server, and does not run the finished Job again.
		before := d.status("web-0").ContainerStatuses[0].ContainerID
		d.must(run.Stop(syscall.SIGKILL))
		d.must(run.Start())
		d.shows(run, `^web-0/httpd +\* adopted`)
		d.until("keelet get", `visit +0/1 +Completed.*\nweb-0 +1/1 +Running +0 `)
		if after := d.status("web-0").ContainerStatuses[0].ContainerID; after != before {
			t.Errorf("the container was replaced: %s, then %s", before, after)
		}
		run.Signal(syscall.SIGINT)
		endsWith(t, run, 0)
		d.checkNothingLeft()

		// The run after that starts afresh, but for the claim.
		d.must(run.Start())
		d.shows(run, `^visit/wget +\| Hello from web-0, start 2\.`)
		d.until("keelet get visit", "Completed")
		run.Signal(syscall.SIGTERM)
		endsWith(t, run, 0)
		d.do("keelet claims rm data-web-0 && test ! -e state/claims/default/data-web-0")
	})
}

const namedServer = `
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {selector: {app: db}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Pod
metadata: {name: db, labels: {app: db}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - {name: app, image: BUSYBOX, command: [sh, -c, "echo VERSION >/tmp/index.html; exec httpd -f -h /tmp"]}
`

const patientClient = `
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: opensesame}
---
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  terminationGracePeriodSeconds: 1
  volumes: [{name: login, secret: {secretName: login}}]
  containers:
  - name: app
    image: BUSYBOX
    command: [sh, -c, "grep -q db /etc/hosts && echo named from the start; exec sleep 600"]
    volumeMounts: [{name: login, mountPath: /login}]
`

func TestRunServiceNameFollowsItsPod(t *testing.T) {
	t.Parallel()
	n := newNode(t, lab.NodeOptions{Runtime: containerd()})
	d := newDesk(n, "desk")
	d.write("app/db.yaml", strings.Replace(namedServer, "VERSION", "one", 1))
	d.write("app/client.yaml", patientClient)
	run := d.background("keelet run app")
	const fetch = "keelet exec client -- timeout 2 wget -q -O - http://db"
	d.until(fetch, "^one$")
	d.shows(run, "named from the start")
	first := d.status("db").PodIP

	// Another run of the same pods shares the runtime, and takes only its own away.
	other := newDesk(n, "other")
	second := other.background("keelet run ../desk/app")
	other.until(fetch, "^one$")
	second.Signal(syscall.SIGINT)
	endsWith(t, second, 130)

	// The client is an adopted one by the time that the address changes.
	d.must(run.Stop(syscall.SIGKILL))
	d.write("app/db.yaml", strings.Replace(namedServer, "VERSION", "two", 1))
	d.must(run.Start())
	d.until(fetch, "^two$")
	if d.status("db").PodIP == first || d.status("client").ContainerStatuses[0].RestartCount != 0 {
		t.Errorf("want a new address for db and no restart of the client:\n%s", d.do("keelet get -o wide"))
	}
	d.write("app/client.yaml", strings.Replace(patientClient, "opensesame", "rotated", 1))
	d.until("keelet exec client -- cat /login/password", "^rotated$")

	run.Signal(syscall.SIGINT)
	endsWith(t, run, 130)
	d.checkNothingLeft()
}

func TestRunAdoptsAContainerWhoseRecordIsLost(t *testing.T) {
	t.Parallel()
	d := newDesk(newNode(t, lab.NodeOptions{Runtime: containerd()}), "desk")
	d.write("job.yaml", `{apiVersion: v1, kind: Pod, metadata: {name: job}, spec: {restartPolicy: Never,
		volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],
		containers: [{name: app, image: BUSYBOX, volumeMounts: [{name: data, mountPath: /data}],
		command: [sh, -c, "echo started >>/data/journal; echo up; until [ -e /data/go ]; do sleep 0.1; done"]}]}}`)
	run := d.background("keelet run job.yaml")
	d.shows(run, `^job/app \| up`)
	before := d.status("job").ContainerStatuses[0].ContainerID
	d.must(run.Stop(syscall.SIGKILL))
	d.do("for record in state/run/records/pod-*.json; do : >$record; done; ! keelet run slip.yaml && ! keelet claims rm data")

	// The pod is found although the runtime is out of reach when the run begins.
	d.must(d.Runtime.Stop(syscall.SIGTERM))
	d.must(run.Start())
	d.until("keelet get", "^job ")
	d.must(d.Runtime.Start())
	d.until("keelet get", `job +1/1 +Running +0 `)
	if after := d.status("job").ContainerStatuses[0].ContainerID; after != before {
		t.Errorf("the container was replaced: %s, then %s", before, after)
	}
	d.do("touch state/claims/default/data/go")
	endsWith(t, run, 0)
	d.must(matching("the starts", d.do("grep -c . state/claims/default/data/journal && keelet claims rm data"), "^1$"))
	d.checkNothingLeft()
}

func TestRunShowsAllOutputToAReaderThatPauses(t *testing.T) {
	t.Parallel()
	d := newDesk(newNode(t, lab.NodeOptions{Runtime: containerd()}), "desk")
	// The log is rotated while nothing is read.
	d.write("job.yaml", `{apiVersion: v1, kind: Pod, metadata: {name: job}, spec: {restartPolicy: Never,
		volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],
		containers: [{name: app, image: BUSYBOX, volumeMounts: [{name: data, mountPath: /data}],
		command: [sh, -c, "for i in 1 2 3; do yes $(printf %01000d 0) | head -n 11000; sleep 2; done; touch /data/done"]}]}}`)
	shown := d.do(`keelet run job.yaml | (until [ -e state/claims/default/data/done ]; do sleep 0.1; done; grep -c '^job/app | 0')`)
	d.must(matching("the number of lines", shown, "^33000$"))
}

func TestRunShowsPullsAndExplainsAnOOMKill(t *testing.T) {
	t.Parallel()
	d := newDesk(newNode(t, lab.NodeOptions{Runtime: containerd()}), "desk")
	registry := lab.NewRegistry()
	defer registry.Close()
	files, err := lab.Busybox()
	d.must(err)
	files["etc/unique"] = lab.File{Data: []byte(t.Name())}
	image, err := registry.Push("greedy:1", lab.Image{Files: files})
	d.must(err)
	resume := registry.Stall()
	d.write("pod.yaml", `{apiVersion: v1, kind: Pod, metadata: {name: greedy}, spec: {containers: [{name: app, image: "`+image+`",
		command: [sh, -c, "sleep 1; exec dd if=/dev/zero of=/dev/null bs=200M"], resources: {limits: {memory: 32Mi}}}]}}`)

	run := d.background("keelet run pod.yaml")
	d.shows(run, `still pulling \S+greedy:1 \(\d+s\)`)
	d.contains("why", d.do("keelet why greedy"), "waiting to pull the image")
	resume()
	d.shows(run, `pulled \S+greedy:1 in \d`)
	d.until("keelet why greedy", `(?s)\(OOMKilled\).*for lack of memory; its limit is 32Mi.*app +pull the image`)
	run.Signal(syscall.SIGINT)
	endsWith(t, run, 130)

	images, err := d.Images.ImageStatus(d.ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: image}})
	if err != nil || images.Image == nil {
		t.Errorf("the image has gone: %v", err)
	}
}

func TestRunSaysThatThereIsNoNetwork(t *testing.T) {
	t.Parallel()
	d := newDesk(newNode(t, lab.NodeOptions{Runtime: containerd()}), "desk")
	config := filepath.Join(d.Dir, "cni", "10-lab.conflist")
	saved, err := os.ReadFile(config)
	d.must(err)
	d.must(os.Remove(config))
	d.must(d.Runtime.Stop(syscall.SIGTERM))
	d.must(d.Runtime.Start())
	d.write("pod.yaml", `{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {restartPolicy: Never, containers: [{name: app, image: BUSYBOX, command: ["true"]}]}}`)

	run := d.background("keelet run pod.yaml")
	d.shows(run, "/etc/cni/net.d")
	d.until("keelet why a", "/etc/cni/net.d")
	d.must(os.WriteFile(config, saved, 0o644))
	endsWith(t, run, 0)
}

func TestRunRefusesANodesRuntimeButItsCommandsServeTheNode(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Agent: "keelet", Relay: true})
	d := newDesk(n, "desk")
	d.write("pod.yaml", strings.Replace(namedServer, "VERSION", "one", 1))
	n.output(n.kubectl("create", "secret", "generic", "login", "--from-literal=password=opensesame"))
	pod := n.pod("resident", v1.RestartPolicyAlways, v1.Container{
		Name: "app", Image: lab.BusyboxImage, Command: []string{"sh", "-c", "trap 'exit 0' TERM; echo here; sleep 600 & wait"},
		EnvFrom: []v1.EnvFromSource{{SecretRef: &v1.SecretEnvSource{LocalObjectReference: v1.LocalObjectReference{Name: "login"}}}},
		ReadinessProbe: &v1.Probe{ProbeHandler: v1.ProbeHandler{
			Exec: &v1.ExecAction{Command: []string{"sh", "-c", "echo denied: $password; exit 1"}},
		}, PeriodSeconds: 1},
	})
	n.create(pod)
	n.await("resident", phase(v1.PodRunning))

	d.contains("run", d.do("keelet run pod.yaml 2>&1; echo status $?"), "holds a node agent's pods", "status 1")
	d.contains("run in the node's directory", d.do("keelet run --root-dir "+n.RootDir+" pod.yaml 2>&1; true"), "another keelet")

	n.Relay.Cut()
	onNode := "KEELET_ROOT_DIR=" + n.RootDir + " keelet "
	d.until(onNode+"get -o wide", `resident +0/1 +Running +0 .* api `)
	d.until(onNode+"why resident", `waiting to pass the readiness probe.*\n.*denied: \[secret\]`)
	d.contains("logs", d.do(onNode+"logs resident"), "here")
	d.do(onNode + "restart resident")
	d.until(onNode+"get", `resident +0/1 +Running +1 `)
	n.must(n.Relay.Restore())
}

// This one builds a program, and so runs alone.
func TestRunServerExample(t *testing.T) {
	d := newDesk(newNode(t, lab.NodeOptions{Runtime: containerd()}), "desk")
	serves := func(text string) error {
		response, err := http.Get("http://127.0.0.1:8642")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		if err != nil {
			return err
		}
		return matching("the page", string(page), text)
	}
	run := d.background("keelet run examples/server.yaml")
	d.shows(run, `^server +\* Ready`)
	d.must(serves("Served by keelet"))
	d.do("sed -i 's/Served by/Edited under/' examples/server.yaml")
	d.eventually(func() error { return serves("Edited under keelet") })
	run.Signal(syscall.SIGINT)
	endsWith(t, run, 0)
	if starts := strings.Count(run.Output(), "serving on"); starts != 1 {
		t.Errorf("the server started %d times", starts)
	}
}
