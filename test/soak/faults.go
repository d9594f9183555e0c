package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

// forgedMessage marks a status that the soak wrote.
const forgedMessage = "forged"

// fault does harm, and returns once all daemons run again. An error means that the
// soak itself failed, so a target that has gone meanwhile is not one.
type fault func(context.Context, *rand.Rand) error

// abuse injects faults until the end. Each kind comes once before any is drawn by its weight, so
// that a short soak has them all.
func (r *run) abuse(ctx context.Context, rng *rand.Rand, end time.Time) error {
	first := r.allFaults()
	rng.Shuffle(len(first), func(i, j int) { first[i], first[j] = first[j], first[i] })
	for ; len(first) > 0 || time.Now().Before(end); pause(ctx, rng, 8*time.Second) {
		if !r.node.Agent.Running() {
			return fmt.Errorf("the agent has exited by itself:\n%s", r.node.Agent.Tail(40))
		}
		faults := r.allFaults()
		if len(first) > 0 {
			faults, first = first[:1], first[1:]
		}
		if err := r.inject(ctx, rng, faults); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) allFaults() []choice[fault] {
	return slices.Concat(r.briefFaults(), r.faultsOfTheAgent(), []choice[fault]{
		// The node controller would step in if this prolonged the agent's absence.
		{"restart the API server", 1, r.restartAPIServer},
		// Each of these lasts through others.
		{"fill a disk", 3, r.fillDisks},
		{"hang the CSI driver", 1, r.hangDriver},
		{"hang the device plugin", 1, r.hangPlugin},
		{"hang the DRA driver", 1, r.hangDRADriver},
	})
}

func (r *run) faultsOfTheAgent() []choice[fault] {
	if !time.Now().Before(r.spareAgent) {
		return nil
	}
	return []choice[fault]{{"kill the agent", 10, r.killAgent}}
}

// briefFaults are those that may come during another.
func (r *run) briefFaults() []choice[fault] {
	faults := []choice[fault]{
		{"restart the CSI driver", 2, r.restartDriver},
		{"fail the CSI driver's calls", 2, r.failDriver},
		{"restart the device plugin", 2, r.restartPlugin},
		{"fail a device", 1, r.failDevice},
		{"restart the DRA driver", 2, r.restartDRADriver},
		{"freeze a shim or supervisor", 2, r.freezeShim},
		{"remove a container", 4, r.removeContainer},
		{"stop a sandbox", 1, r.stopSandbox},
		{"overwrite a status", 3, r.forgeStatus},
		{"damage a record", 3, r.damageRecord},
	}
	switch {
	case r.node.Kind == lab.OCI:
		return append(faults, choice[fault]{"kill a supervisor", 2, r.killSupervisor})
	case r.diskFull: // containerd would not start.
		return faults
	}
	return append(faults, choice[fault]{"restart containerd", 2, r.restartRuntime})
}

func (r *run) inject(ctx context.Context, rng *rand.Rand, faults []choice[fault]) error {
	chosen := choose(rng, faults)
	r.say("%s", chosen.name)
	if err := chosen.do(ctx, rand.New(rand.NewPCG(rng.Uint64(), 0))); err != nil {
		return fmt.Errorf("cannot %s: %w", chosen.name, err)
	}
	return nil
}

// meanwhile takes the time that a fault lasts, and may inject another halfway.
func (r *run) meanwhile(ctx context.Context, rng *rand.Rand) error {
	defer r.say("    that has ended")
	pause(ctx, rng, 6*time.Second)
	if rng.IntN(2) == 0 {
		if err := r.inject(ctx, rng, slices.Concat(r.briefFaults(), r.faultsOfTheAgent())); err != nil {
			return err
		}
	}
	pause(ctx, rng, 6*time.Second)
	return nil
}

// killAgent lets up to two more faults happen while the agent is dead.
func (r *run) killAgent(ctx context.Context, rng *rand.Rand) error {
	if err := r.node.Agent.Stop(syscall.SIGKILL); err != nil {
		return err
	}
	for range rng.IntN(3) {
		if err := r.inject(ctx, rng, r.briefFaults()); err != nil {
			return err
		}
	}
	pause(ctx, rng, 2*time.Second)
	r.say("start the agent")
	return r.node.Agent.Start()
}

func (r *run) restartRuntime(ctx context.Context, rng *rand.Rand) error {
	if err := r.node.Runtime.Stop(syscall.SIGTERM); err != nil {
		return err
	}
	pause(ctx, rng, 3*time.Second)
	return r.node.StartRuntime(ctx)
}

func (r *run) killSupervisor(_ context.Context, rng *rand.Rand) error {
	if pid, ok := pick(rng, r.node.Shims()); ok {
		r.sayHit(fmt.Sprint("process ", pid), syscall.Kill(pid, syscall.SIGKILL))
	}
	return nil
}

func (r *run) restartAPIServer(ctx context.Context, _ *rand.Rand) error {
	if err := r.lab.APIServer.Stop(syscall.SIGKILL); err != nil {
		return err
	}
	return r.lab.StartAPIServer(ctx)
}

func (r *run) freezeShim(ctx context.Context, rng *rand.Rand) error {
	if pid, ok := pick(rng, r.node.Shims()); ok && syscall.Kill(pid, syscall.SIGSTOP) == nil {
		pause(ctx, rng, 8*time.Second)
		_ = syscall.Kill(pid, syscall.SIGCONT) // The runtime may have killed it.
	}
	return nil
}

// expendable returns the runtime's objects that are not a steady pod's.
func expendable[T interface{ GetLabels() map[string]string }](objects []T) []T {
	return slices.DeleteFunc(objects, func(o T) bool { return strings.HasPrefix(o.GetLabels()["io.kubernetes.pod.name"], steadyKind) })
}

func (r *run) removeContainer(ctx context.Context, rng *rand.Rand) error {
	list, err := r.node.CRI.ListContainers(ctx, &cri.ListContainersRequest{})
	if c, ok := pick(rng, expendable(list.GetContainers())); ok {
		_, refused := r.node.CRI.RemoveContainer(ctx, &cri.RemoveContainerRequest{ContainerId: c.Id})
		r.sayHit(fmt.Sprintf("%s %s#%d", c.Labels["io.kubernetes.pod.name"], c.Metadata.Name, c.Metadata.Attempt), refused)
	}
	return err
}

func (r *run) stopSandbox(ctx context.Context, rng *rand.Rand) error {
	list, err := r.node.CRI.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if s, ok := pick(rng, expendable(list.GetItems())); ok {
		_, refused := r.node.CRI.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: s.Id})
		r.sayHit(s.Metadata.Name, refused)
	}
	return err
}

func (r *run) sayHit(victim string, missed error) {
	if missed != nil {
		victim += fmt.Sprint(", missed: ", missed)
	}
	r.say("    %s", victim)
}

func (r *run) forgeStatus(ctx context.Context, rng *rand.Rand) error {
	pods := r.lab.Client.CoreV1().Pods(namespace)
	list, err := pods.List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Running"})
	if err != nil {
		return err
	}
	pod, ok := pick(rng, list.Items)
	if !ok {
		return nil
	}
	status := &pod.Status
	status.Message = forgedMessage
	switch rng.IntN(3) {
	case 0:
		status.Phase, status.PodIP, status.PodIPs = v1.PodPending, "", nil
	case 1:
		for i := range status.Conditions {
			status.Conditions[i].Status = v1.ConditionFalse
		}
	case 2:
		status.ContainerStatuses = nil
	}
	_, refused := pods.UpdateStatus(ctx, &pod, metav1.UpdateOptions{})
	r.sayHit(pod.Name, refused)
	return nil
}

func (r *run) records() []string {
	paths, _ := filepath.Glob(filepath.Join(r.node.RootDir, "records", "*.json"))
	return paths
}

// damageRecord never makes a file, which would be a leftover of its own.
func (r *run) damageRecord(_ context.Context, rng *rand.Rand) error {
	path, ok := pick(rng, r.records())
	if !ok {
		return nil
	}
	var err error
	if rng.IntN(3) == 0 {
		err = os.Remove(path)
	} else {
		err = os.Truncate(path, rng.Int64N(200))
	}
	if r.sayHit(filepath.Base(path), err); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}
