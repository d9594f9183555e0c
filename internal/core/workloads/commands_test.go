package workloads_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/manifest"
)

// run carries out a line of a transcript. testdata/README.md lists the commands.
func (w *world) run(line string) {
	fmt.Fprintf(&w.out, "> %s\n", line)
	line, spec, _ := strings.Cut(line, " | ")
	args := strings.Fields(line)
	switch command := args[0]; command {
	case "write", "apply":
		w.write(args[1], args[2], args[3:], spec)
		if command == "write" {
			return
		}
		w.unreadable = false
		w.apply()
	case "delete":
		if i := w.object(args[1], args[2]); i >= 0 {
			w.objects = slices.Delete(w.objects, i, i+1)
		}
		w.apply()
	case "ready", "unready", "exit", "evict", "reject", "restarts", "waiting", "end", "report":
		for _, p := range w.choose(command, args[1]) {
			w.change(p, command, args[len(args)-1])
		}
	case "wait":
		w.wait(duration(args[1]))
		return
	case "sleep":
		w.now = w.now.Add(duration(args[1]))
	case "crash":
		w.unreadable = slices.Contains(args, "unreadable")
		if slices.Contains(args, "lose-record") {
			w.saved = nil
		}
		w.start(!slices.Contains(args, "slow"))
	case "die-before":
		w.dieAt = args[1]
		return
	case "drain":
		w.config.Drain = duration(args[1])
		w.start(true)
	case "replicas":
		w.machine.MaxReplicas = number(args[1])
		w.start(true)
	case "restart", "run-again":
		w.command(command, manifest.Key{Kind: args[1], Namespace: "default", Name: args[2]})
	case "interrupt":
		w.controller.Stop()
		clear(w.tallies)
	case "kill":
		w.controller.Kill()
	default:
		panic("unknown command: " + line)
	}
	w.settle()
}

func duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		panic(err)
	}
	return d
}

func number(text string) int32 {
	n, _ := strconv.ParseInt(text, 10, 32)
	return int32(n)
}

func (w *world) command(command string, key manifest.Key) {
	do := w.controller.Restart
	if command == "run-again" {
		do = w.controller.RunAgain
	}
	w.dieAt = "" // A command whose answer never came need not take effect.
	if err := do(w.now, key); err != nil {
		w.printf("error: %v", err)
	} else {
		w.runs[key.Name]++
	}
}

// document returns a manifest. The words are the image, and then annotations and traits of the pod.
func document(kind, name string, words []string, spec string) string {
	if kind == "Service" {
		return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {app: %s}, %s}}", name, words[0], spec)
	}
	if kind == "ConfigMap" {
		return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}}", name)
	}
	var annotations []string
	port, podSpec, container, policy := "{name: http, containerPort: 8080}", "", "", "Never"
	for _, word := range words[1:] {
		switch word {
		case "hostPort":
			port = "{containerPort: 80, hostPort: 80}"
		case "claim", "readOnlyClaim":
			podSpec = "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}], "
			container += fmt.Sprintf(", volumeMounts: [{name: data, mountPath: /data, readOnly: %t}]", word != "claim")
		case "config":
			container += fmt.Sprintf(", envFrom: [{configMapRef: {name: %s}}]", words[0])
		case "OnFailure":
			policy = word
		default:
			key, value, _ := strings.Cut(word, "=")
			annotations = append(annotations, fmt.Sprintf("%s: %q", strings.Replace(key, "argo/", "argocd.argoproj.io/", 1), value))
		}
	}
	podSpec += fmt.Sprintf("containers: [{name: app, image: %s, ports: [%s]%s}]", words[0], port, container)
	apiVersion, labels := "apps/v1", "{app: "+name+"}"
	switch kind {
	case "Pod":
		apiVersion, spec = "v1", "restartPolicy: Never, "+podSpec
	case "Job":
		apiVersion, spec = "batch/v1", fmt.Sprintf("template: {spec: {restartPolicy: %s, %s}}, %s", policy, podSpec, spec)
	case "CronJob":
		apiVersion, spec = "batch/v1", fmt.Sprintf("jobTemplate: {spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, %s}}}}, %s", podSpec, spec)
	case "ReplicationController":
		apiVersion, spec = "v1", fmt.Sprintf("template: {metadata: {labels: %s}, spec: {%s}}, %s", labels, podSpec, spec)
	default:
		spec = fmt.Sprintf("selector: {matchLabels: %s}, template: {metadata: {labels: %[1]s}, spec: {%s}}, %s", labels, podSpec, spec)
	}
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, annotations: {%s}}, spec: {%s}}", apiVersion, kind, name, strings.Join(annotations, ", "), spec)
}

func (w *world) write(kind, name string, words []string, spec string) {
	objects, problems := manifest.Read("f", []byte(document(kind, name, words, spec)), manifest.Options{})
	if len(problems) > 0 {
		panic(fmt.Sprint(problems))
	}
	w.noteManifest(objects[0])
	if i := w.object(kind, name); i >= 0 {
		w.objects[i] = objects[0]
	} else {
		w.objects = append(w.objects, objects[0])
	}
}

// choose returns the pods that a word names, of those that a command can change.
func (w *world) choose(command, word string) []*agentPod {
	pods := slices.DeleteFunc(slices.Clone(w.pods), func(p *agentPod) bool {
		switch command {
		case "report":
			return !p.unreported
		case "end":
			return !p.stopping()
		case "exit":
			return p.ended() || p.Spec.RestartPolicy == v1.RestartPolicyAlways
		}
		return p.ended()
	})
	if n, isPosition := strings.CutPrefix(word, "#"); isPosition && len(pods) > 0 {
		return pods[int(number(n))%len(pods):][:1]
	}
	return slices.DeleteFunc(pods, func(p *agentPod) bool {
		return !slices.Contains([]string{"all", p.Name, p.version(), "index" + p.Labels[batchv1.JobCompletionIndexAnnotation]}, word)
	})
}

func (w *world) change(p *agentPod, command, value string) {
	status := p.status.DeepCopy()
	setReady := func(ready v1.ConditionStatus) {
		if len(status.Conditions) == 0 || status.Conditions[0].Status != ready {
			status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: ready, LastTransitionTime: metav1.NewTime(w.now)}}
		}
	}
	end := func(code int32) {
		setReady(v1.ConditionFalse)
		status.Phase = map[bool]v1.PodPhase{true: v1.PodSucceeded, false: v1.PodFailed}[code == 0]
		status.ContainerStatuses = []v1.ContainerStatus{{Name: "app", State: v1.ContainerState{Terminated: &v1.ContainerStateTerminated{ExitCode: code}}}}
	}
	switch command {
	case "ready":
		status.Phase = v1.PodRunning
		setReady(v1.ConditionTrue)
	case "unready":
		setReady(v1.ConditionFalse)
	case "exit", "end":
		end(number(value))
	case "evict":
		end(137)
		status.Reason = "Evicted"
		status.Conditions = append(status.Conditions, v1.PodCondition{Type: v1.DisruptionTarget, Status: v1.ConditionTrue})
	case "reject":
		status = &v1.PodStatus{Phase: v1.PodFailed, Reason: "Unsupported", Message: "Pod was rejected"}
	case "restarts":
		status.ContainerStatuses = []v1.ContainerStatus{{Name: "app", RestartCount: number(value)}}
	case "waiting":
		setReady(v1.ConditionFalse)
		if len(status.ContainerStatuses) == 0 {
			status.ContainerStatuses = []v1.ContainerStatus{{Name: "app"}}
		}
		status.ContainerStatuses[0].State.Waiting = &v1.ContainerStateWaiting{Reason: value}
	}
	hadEnded := p.ended()
	p.status, p.unreported = status, false
	if p.ended() && !hadEnded {
		w.noteEnd(p)
	}
	w.controller.Observe(p.UID, status)
}
