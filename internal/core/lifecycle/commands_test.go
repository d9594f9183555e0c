package lifecycle_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/statussync"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// run carries out one command of a script.
func (s *harness) run(words []string, body string) {
	verb, args := words[0], slices.Concat(words[1:], []string{"", ""})
	rest := strings.Join(words[1:], " ")
	if !s.runOnPods(verb, args, body) && !s.runOnContainers(verb, args) && !s.runOnCalls(verb, rest) &&
		!s.runOnNode(verb, rest, body) && !s.runOnUsage(verb, args, body) && !s.runOnDevices(verb, args, body) {
		s.t.Fatalf("unknown command %q", words)
	}
}

// nameOf returns the name of the pod with a UID. "web" and "web2" share one.
func nameOf(uid string) string { return strings.TrimRight(uid, "0123456789") }

func (s *harness) runOnPods(verb string, args []string, body string) bool {
	name := nameOf(args[0])
	switch verb {
	case "pod":
		s.store(s.newPod(args[0], body))
	case "file", "run":
		pod := s.newPod(args[0], body)
		if args[1] != "" {
			pod.Annotations = map[string]string{lifecycle.BackoffLimitAnnotation: args[1]}
		}
		s.files[podspec.Source(verb)][name] = pod
		s.readFiles(podspec.Source(verb))
	case "unlink":
		delete(s.files[podspec.SourceFile], name)
		s.readFiles(podspec.SourceFile)
	case "patch":
		old := s.objects[name]
		pod := patched(old, body)
		if !equality.Semantic.DeepEqual(old.Spec, pod.Spec) {
			pod.Generation++
		}
		s.store(pod)
	case "delete":
		pod := s.objects[name].DeepCopy()
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(s.now.Wall)), pod.Spec.TerminationGracePeriodSeconds
		if args[1] != "" {
			pod.DeletionGracePeriodSeconds = new(must(strconv.ParseInt(args[1], 10, 64)))
		}
		if s.store(pod); *pod.DeletionGracePeriodSeconds == 0 || statussync.IsMirror(pod) {
			s.erase(name, pod.UID)
		}
	case "get":
		pod := s.objects[name]
		s.print("api", "%s %v generation %d: %s", pod.UID, pod.Labels, pod.Status.ObservedGeneration, summarize(&pod.Status))
	case "fields":
		status := &s.objects[name].Status
		s.print("api", "pod %v, host %v", status.PodIPs, status.HostIPs)
		for _, c := range status.ContainerStatuses {
			if c.State.Terminated != nil {
				s.print("api", "%s has the message %q", c.Name, c.State.Terminated.Message)
			} else if c.State.Waiting != nil {
				s.print("api", "%s has the message %q", c.Name, c.State.Waiting.Message)
			}
		}
	case "mounts":
		for _, m := range s.objects[name].Status.ContainerStatuses[0].VolumeMounts {
			s.print("api", "%s has recursiveReadOnly %s", m.Name, *m.RecursiveReadOnly)
		}
	case "why":
		why := s.agent.pods[types.UID(args[0])].Why()
		for _, w := range why.Waits {
			text := strings.TrimSpace(w.Container + " waits to " + w.To)
			if !w.Until.IsZero() {
				text += " for " + w.Until.Sub(s.now.Wall).String()
			}
			s.print("why", "%s", strings.TrimSuffix(text+": "+w.Detail, ": "))
		}
		for _, e := range why.Exits {
			s.print("why", "%s#%d: %s", e.Container, e.Attempt, strings.TrimSuffix(e.Explanation+": "+e.Detail, ": "))
		}
	case "stale":
		s.send(s.agent.pods[types.UID(args[0])], lifecycle.VolumeStale{Name: args[1]})
	case "stale-hosts":
		s.send(s.agent.pods[types.UID(args[0])], lifecycle.HostsStale{})
	case "retry":
		s.send(s.agent.pods[types.UID(args[0])], lifecycle.Retry{})
	case "restart":
		p := s.agent.pods[types.UID(args[0])]
		if err := p.CanRestart(args[1]); err != nil {
			s.print(args[0], "refused: %v", err)
		}
		s.send(p, lifecycle.Restart{Container: args[1]})
	default:
		return false
	}
	return true
}

func (s *harness) newPod(uid, body string) *v1.Pod {
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: nameOf(uid), UID: types.UID(uid), Generation: 1},
		Spec:       v1.PodSpec{RestartPolicy: v1.RestartPolicyAlways, TerminationGracePeriodSeconds: new(int64(30))},
		Status:     v1.PodStatus{Phase: v1.PodPending},
	}
	if err := yaml.UnmarshalStrict([]byte(body), &pod.Spec); err != nil {
		s.t.Fatal(err)
	}
	if len(pod.Spec.Containers) == 0 {
		pod.Spec.Containers = []v1.Container{{Name: "app"}}
	}
	for _, list := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			list[i].Image = cmp.Or(list[i].Image, "busybox")
		}
	}
	return pod
}

func patched[T any](old *T, patch string) *T {
	var base, change any
	var result T
	err := errors.Join(json.Unmarshal(must(json.Marshal(old)), &base), yaml.Unmarshal([]byte(patch), &change))
	return must(&result, errors.Join(err, json.Unmarshal(must(json.Marshal(merged(base, change))), &result)))
}

// merged lays one JSON value over another. Items of lists match by name or type.
func merged(base, change any) any {
	switch old := base.(type) {
	case map[string]any:
		for name, value := range change.(map[string]any) {
			if old[name] = merged(old[name], value); value == nil {
				delete(old, name)
			}
		}
		return old
	case []any:
		key := func(item any) any { return cmp.Or(item.(map[string]any)["name"], item.(map[string]any)["type"]) }
		for _, item := range change.([]any) {
			if i := slices.IndexFunc(old, func(other any) bool { return key(other) == key(item) }); i >= 0 {
				old[i] = merged(old[i], item)
			} else {
				old = append(old, item)
			}
		}
		return old
	}
	return change
}

func (s *harness) runOnContainers(verb string, args []string) bool {
	uid := types.UID(args[0])
	newest := func() *backend.Container {
		for i, c := range slices.Backward(s.pods[uid].Containers) {
			if c.Name == args[1] {
				return &s.pods[uid].Containers[i]
			}
		}
		s.t.Fatalf("%s has no container %s", uid, args[1])
		return nil
	}
	switch verb {
	case "exit":
		s.exit(uid, newest(), int32(must(strconv.Atoi(args[2]))), args[3])
		s.killOverdue()
	case "oom":
		exit := *newest().Exit
		exit.Reason = "OOMKilled"
		newest().Exit = &exit
	case "message":
		exit := *newest().Exit
		exit.Message, exit.MessageUnread = args[2], false
		newest().Exit = &exit
	case "interrupt":
		s.interrupt(uid, newest())
	case "state":
		newest().State = backend.State(args[2])
		s.changed(uid, "")
	case "prune":
		s.remove(uid, lifecycle.RunID{Name: args[1], Attempt: newest().Attempt})
	case "kill-sandbox":
		sandboxes := s.pods[uid].Sandboxes
		s.killSandbox(uid, sandboxes[len(sandboxes)-1].Attempt)
	case "wipe":
		s.pods[uid].Sandboxes, s.pods[uid].Containers = nil, nil
	case "ignore-signals":
		s.ignoresSignals[args[0]] = true
	case "result":
		s.results[args[0]+" "+args[1]] = args[2]
	case "no-image":
		s.missingImages[args[0]] = true
	case "load-image":
		delete(s.missingImages, args[0])
	case "ps":
		for _, p := range s.list() {
			for _, b := range p.Sandboxes {
				s.print("runtime", "%s has sandbox %d, ready: %v", p.Ref.UID, b.Attempt, b.Ready)
			}
			for _, c := range p.Containers {
				s.print("runtime", "%s has %s#%d, %s", p.Ref.UID, c.Name, c.Attempt, c.State)
			}
		}
		s.print("runtime", "pods %v, records %v", slices.Sorted(maps.Keys(s.pods)), slices.Sorted(maps.Keys(s.records)))
	default:
		return false
	}
	return true
}

func (s *harness) runOnCalls(verb, pattern string) bool {
	hanging := slices.DeleteFunc(slices.Clone(s.pending), func(c *call) bool { return !s.matches(c, pattern) })
	switch verb {
	case "show":
		s.shown[pattern] = true
	case "hide":
		delete(s.shown, pattern)
	case "hang":
		s.hangs[pattern] = true
	case "unhang":
		delete(s.hangs, pattern)
		for _, c := range hanging {
			s.proceed(c)
		}
	case "time-out":
		delete(s.hangs, pattern)
		for _, c := range hanging {
			s.answer(c, lifecycle.Result{Err: context.DeadlineExceeded})
		}
		s.lateCalls = append(s.lateCalls, hanging...)
	case "take-effect":
		for _, c := range s.lateCalls {
			s.perform(c)
		}
		s.lateCalls = nil
	case "fail":
		pattern, fault, _ := strings.Cut(pattern, " with ")
		class, message, _ := strings.Cut(fault, ": ")
		class, reason, _ := strings.Cut(class, " ")
		s.faults[pattern] = backend.Errorf(map[string]backend.Class{
			"absent": backend.ErrAbsent, "retry": backend.ErrRetry, "permanent": backend.ErrPermanent, "unknown": backend.ErrUnknown,
		}[class], "%s", message).WithReason(reason)
	case "unfail":
		delete(s.faults, pattern)
	default:
		return false
	}
	return true
}

func (s *harness) runOnNode(verb, arg, body string) bool {
	switch verb {
	case "wait":
		s.wait(must(time.ParseDuration(arg)))
	case "set-clock":
		s.now.Wall = s.now.Wall.Add(must(time.ParseDuration(arg)))
	case "node":
		s.node = patched(s.node, body)
		s.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.SetNode(s.node) })
	case "node-addresses":
		s.node = s.node.DeepCopy()
		s.node.Status.Addresses = nil
		for address := range strings.FieldsSeq(arg) {
			s.node.Status.Addresses = append(s.node.Status.Addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: address})
		}
		s.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.SetNode(s.node) })
	case "no-restart-rules":
		s.config.NoRestartRules = true
	case "no-early-probes":
		s.config.NoEarlyProbes = true
	case "prefer-ipv6":
		s.config.PreferIPv6 = true
	case "await-host-ip":
		s.config.AwaitHostIP = true
	case "addresses":
		s.addresses = strings.Fields(arg)
	case "refuse":
		s.refuses = arg
	case "kill-agent":
		s.killAgent()
	case "start-agent":
		s.startAgent()
	case "restart-agent":
		s.killAgent()
		s.startAgent()
	case "reboot":
		s.killAgent()
		s.reboot()
		s.startAgent()
	case "lose-records":
		clear(s.records)
	case "lose-logs":
		clear(s.pods[types.UID(arg)].Traces)
	case "events":
		s.eventsLost = arg == "off"
	case "replay-events":
		for _, change := range slices.Backward(s.history) {
			s.deliverEvent(change)
		}
	case "relist":
		s.relist()
	case "runtime":
		if s.runtimeDown, s.listingLags = arg == "down", arg == "unlisted"; s.agent != nil {
			s.relist()
		}
	case "api":
		s.apiDown = arg == "down"
		s.listPods()
	case "watch":
		s.watchLags = arg == "lags"
		for _, deliver := range s.backlog {
			deliver()
		}
		s.backlog = nil
	default:
		return false
	}
	return true
}

// killAgent drops the calls that have not taken effect, and so the kills of its stops.
func (s *harness) killAgent() { s.agent, s.pending = nil, nil }

func (s *harness) reboot() {
	s.config.Boot += "+"
	s.now.Mono = lifecycle.Instant(time.Minute)
	clear(s.hangs)
	for uid, p := range s.pods {
		for i := range p.Containers {
			if p.Containers[i].State == backend.Running {
				s.exit(uid, &p.Containers[i], 255, "Unknown")
			}
		}
		for _, b := range p.Sandboxes {
			s.killSandbox(uid, b.Attempt)
		}
	}
}
