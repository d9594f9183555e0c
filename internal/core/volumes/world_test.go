package volumes_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/volumes"
	"github.com/keelet/keelet/internal/testing/transcript"
)

// A volume's driver is the first, unless its name begins with that of the second.
const mainDriver, otherDriver = "main", "other"

// world is a node with an agent, two drivers and a control plane. Commands change it, and
// after each it runs until nothing more can happen.
type world struct {
	now lifecycle.Time
	// machine is nil while the agent is down.
	machine *volumes.Machine
	quiet   bool
	transcript.Log

	pods    map[types.UID]*pod
	volumes map[string]*volume
	// files are the mounts' files on disk. A damaged one is false.
	files map[place]bool
	drivers

	policy storagev1.CSIDriverSpec
	// inUse and attached are the Node's. unwritten is the agent's newest list.
	inUse, attached []v1.UniqueVolumeName
	unwritten       *volumes.InUse
	written         uint64
	writesLag       bool
	controllerOff   bool
	attachError     *storagev1.VolumeError
	apiDown         bool
}

// place is a publication or, without a pod, a staging.
type place struct {
	pod    types.UID
	volume string
}

func (p place) String() string { return strings.TrimPrefix(string(p.pod)+"/"+p.volume, "/") }

type volume struct {
	spec   *v1.PersistentVolume
	claim  *v1.PersistentVolumeClaim
	inline bool
}

type pod struct {
	request *volumes.Request
	volume  string
	// inAPI is false once the control plane has forgotten it.
	inAPI, running, ended bool
	// asked is set once this agent has been asked for the volume, or for its release.
	asked bool
	told  string
}

func newWorld() *world {
	w := &world{
		now:  lifecycle.Time{Wall: time.Unix(0, 0), Mono: lifecycle.Instant(time.Hour)},
		pods: map[types.UID]*pod{}, volumes: map[string]*volume{}, files: map[place]bool{}, drivers: newDrivers(),
		policy: storagev1.CSIDriverSpec{VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent, storagev1.VolumeLifecycleEphemeral}},
	}
	w.quiet = true
	w.startAgent()
	w.settle()
	w.quiet = false
	return w
}

func (w *world) print(format string, args ...any) {
	if !w.quiet {
		fmt.Fprintf(&w.Out, "  %7.2f %s\n", (time.Duration(w.now.Mono) - time.Hour).Seconds(), fmt.Sprintf(format, args...))
	}
}

func driverOf(volume string) string {
	if strings.HasPrefix(volume, otherDriver) {
		return otherDriver
	}
	return mainDriver
}

func size(text string) v1.ResourceList {
	return v1.ResourceList{v1.ResourceStorage: resource.MustParse(text)}
}

// volume returns a volume, whose name says what kind it is.
func (w *world) volume(name string) *volume {
	if w.volumes[name] != nil {
		return w.volumes[name]
	}
	v := &volume{inline: strings.Contains(name, "inline"), spec: &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}}
	spec := &v.spec.Spec
	spec.CSI, spec.Capacity = &v1.CSIPersistentVolumeSource{Driver: driverOf(name), VolumeHandle: name, FSType: "ext4"}, size("1Gi")
	spec.AccessModes = []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	switch {
	case strings.Contains(name, "block"):
		spec.VolumeMode = new(v1.PersistentVolumeBlock)
	case strings.Contains(name, "single"):
		spec.AccessModes[0] = v1.ReadWriteOncePod
	case strings.Contains(name, "many"):
		spec.AccessModes[0] = v1.ReadWriteMany
	}
	if !v.inline {
		v.claim = &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
		v.claim.Spec.AccessModes, v.claim.Spec.Resources.Requests, v.claim.Status.Capacity = spec.AccessModes, size("1Gi"), size("1Gi")
	}
	w.volumes[name] = v
	return v
}

func (w *world) describe(name string) volumes.Volume {
	v := w.volume(name)
	return volumes.Volume{ID: volumes.IDOf(v.spec), Name: name, Ephemeral: v.inline, Block: v.spec.Spec.VolumeMode != nil}
}

func (w *world) nameInNode(name string) v1.UniqueVolumeName {
	return v1.UniqueVolumeName(w.describe(name).String())
}

func (w *world) needsAttaching(name string) bool {
	return !w.volume(name).inline && (w.policy.AttachRequired == nil || *w.policy.AttachRequired)
}

func (w *world) addPod(uid types.UID, name string, options []string) {
	spec := &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid, Name: string(uid)}}
	v := w.volume(name)
	request := &volumes.Request{Pod: spec, Volume: w.describe(name), Spec: v.spec, Claim: v.claim, ReadOnly: slices.Contains(options, "read-only")}
	for _, option := range options {
		if label, ok := strings.CutPrefix(option, "label="); ok {
			request.Label = label
		}
	}
	if slices.Contains(options, "fsGroup") {
		spec.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(2000))}
	}
	w.pods[uid] = &pod{request: request, volume: name, inAPI: true}
}

func (w *world) startAgent() {
	w.machine = volumes.New(volumes.Config{})
	w.unwritten, w.written = nil, 0
	var found volumes.Found
	for _, at := range slices.SortedFunc(maps.Keys(w.files), comparePlaces) {
		if w.files[at] {
			found.Mounts = append(found.Mounts, w.mountAt(at))
		} else {
			found.Damaged = append(found.Damaged, w.damagedAt(at))
		}
	}
	w.send(found)
	w.registerDrivers()
	w.sendAPI()
	for _, p := range w.pods {
		p.asked, p.told = false, ""
	}
}

func comparePlaces(a, b place) int { return cmp.Compare(a.String(), b.String()) }

func (w *world) mountAt(at place) volumes.Mount {
	return volumes.Mount{Pod: at.pod, Volume: w.describe(at.volume), Label: w.labels[at.volume]}
}

func (w *world) damagedAt(at place) volumes.Damaged {
	v, dir := w.describe(at.volume), at.String()
	if at.pod == "" {
		dir = "/" + v.StagingDir()
	}
	return volumes.Damaged{Key: volumes.Key{Pod: at.pod, Plugin: volumes.CSI, Name: at.volume}, Block: v.Block, Dir: dir}
}

func (w *world) sendAPI() {
	if !w.apiDown {
		policy := w.policy
		w.send(volumes.Policies{mainDriver: &policy, otherDriver: &policy})
		w.sendNode()
	}
}

func (w *world) sendNode() {
	if !w.apiDown {
		w.send(volumes.NodeStatus{Written: w.written, InUse: w.inUse, Attached: slices.Clone(w.attached)})
	}
}

func (w *world) send(in volumes.Input) {
	if w.machine == nil {
		return
	}
	for _, effect := range w.machine.Step(w.now, in) {
		switch e := effect.(type) {
		case volumes.Call:
			w.begin(e)
		case volumes.Cancel:
			w.cancel(e.ID)
		case volumes.InUse:
			w.unwritten = &e
		case volumes.Event:
			w.print("%s: event %s: %s", e.Pod.UID, e.Reason, e.Message)
		case volumes.LimitReached:
			w.print("the limit of %s is read again", e.Driver)
		case volumes.Changed:
		}
	}
}

// settle lets each part of the world act until none can.
func (w *world) settle() {
	for steps := 0; w.Broken == "" && (w.stepPods() || w.stepCalls() || w.writeNode() || w.stepController()); steps++ {
		w.check()
		w.Require(steps < 1000, "converges", "the calls never end, though no time passes")
	}
	w.check()
	w.showWaits()
}

func (w *world) sortedPods() []types.UID { return slices.Sorted(maps.Keys(w.pods)) }

func (w *world) stepPods() (acted bool) {
	if w.machine == nil {
		return false
	}
	for _, uid := range w.sortedPods() {
		switch p := w.pods[uid]; {
		case !p.asked && p.ended:
			p.asked = true
			w.send(volumes.Release{Pod: uid})
		case !p.asked && (!w.apiDown || w.volume(p.volume).inline):
			p.asked, p.request.InUse = true, p.running
			p.request.Claim, p.request.Spec = w.volume(p.volume).claim, w.volume(p.volume).spec
			w.send(volumes.Want{Request: p.request})
		case p.ended && w.machine.Released(uid, 0).Done:
			w.print("%s: gone", uid)
			at := place{uid, p.volume}
			_, hasFile := w.files[at]
			w.Require(!w.mounted[at] && !hasFile, "undone-in-order", "%s has gone, and left its publication", uid)
			delete(w.pods, uid)
		case p.asked && !p.ended && p.told != "ready" && w.machine.Status(w.now.Mono, p.request).Done:
			w.print("%s: ready", uid)
			w.Require(w.usable(uid), "ready-before-use", "%s starts on a volume that is not there", uid)
			p.running, p.told = true, "ready"
		default:
			continue
		}
		return true
	}
	return false
}

// showWaits prints what each pod that waits would be told now, if that is new.
func (w *world) showWaits() {
	for _, uid := range w.sortedPods() {
		p := w.pods[uid]
		if w.machine == nil || !p.asked {
			continue
		}
		status := w.machine.Status(w.now.Mono, p.request)
		if p.ended {
			status = w.machine.Released(uid, 0)
		} else if p.told == "ready" {
			w.Require(status.Done, "plugin-only-delays", "%s has lost its volume: %s", uid, status.Message)
		}
		if text := strings.TrimSpace(cmp.Or(status.Reason, "Failure") + ": " + status.Message); !status.Done && text != p.told {
			p.told = text
			w.print("%s: %s", uid, text)
		}
	}
}

func (w *world) writeNode() (acted bool) {
	if w.unwritten == nil || w.writesLag || w.apiDown || w.machine == nil {
		return false
	}
	next := w.unwritten
	if !slices.Equal(w.inUse, next.Names) {
		w.print("node: in use %v", handles(next.Names))
	}
	w.inUse, w.written, w.unwritten = next.Names, next.Generation, nil
	w.sendNode()
	return true
}

func handles(names []v1.UniqueVolumeName) (all []string) {
	for _, name := range names {
		_, handle, _ := strings.Cut(string(name), "^")
		all = append(all, handle)
	}
	return all
}

// stepController attaches what a pod wants, and detaches as soon as it may.
func (w *world) stepController() (acted bool) {
	if w.controllerOff {
		return false
	}
	for _, name := range slices.Sorted(maps.Keys(w.volumes)) {
		inNode := w.nameInNode(name)
		wanted := w.needsAttaching(name) && slices.ContainsFunc(slices.Collect(maps.Values(w.pods)), func(p *pod) bool { return p.volume == name && p.inAPI })
		switch attached := slices.Contains(w.attached, inNode); {
		case wanted && !attached && w.attachError == nil:
			w.print("controller: attach %s", name)
			w.attached = append(w.attached, inNode)
		case !wanted && attached && !slices.Contains(w.inUse, inNode):
			w.print("controller: detach %s", name)
			w.attached = slices.DeleteFunc(w.attached, func(other v1.UniqueVolumeName) bool { return other == inNode })
		default:
			continue
		}
		w.sendNode()
		return true
	}
	return false
}

// wait passes time, and stops at each of the machine's timers.
func (w *world) wait(d time.Duration) {
	for end := w.now.Mono.Add(d); w.now.Mono < end && w.Broken == ""; {
		next := end
		if w.machine != nil {
			if at, ok := w.machine.Wake(); ok {
				next = min(at, end)
			}
		}
		w.now = lifecycle.Time{Wall: w.now.WallAt(next), Mono: next}
		w.send(volumes.Tick{})
		w.settle()
	}
}

func (w *world) usable(uid types.UID) bool {
	name := w.pods[uid].volume
	return w.mounted[place{uid, name}] && (w.volume(name).inline || w.mounted[place{volume: name}])
}

// check holds what must be true at every moment.
func (w *world) check() {
	owners := map[string]types.UID{}
	for _, uid := range w.sortedPods() {
		p := w.pods[uid]
		if !p.running {
			continue
		}
		w.Require(w.usable(uid), "kept-during-use", "%s has lost the volume under its processes", uid)
		if strings.Contains(p.volume, "single") {
			w.Require(owners[p.volume] == "", "one-owner", "%s and %s both have %s", owners[p.volume], uid, p.volume)
			owners[p.volume] = uid
		}
	}
	for at := range w.mounted {
		_, recorded := w.files[at]
		w.Require(recorded, "undone-in-order", "no file says that %s is mounted", at)
		w.Require(!w.needsAttaching(at.volume) || slices.Contains(w.inUse, w.nameInNode(at.volume)), "in-use-covers-mounts", "%s is mounted, and not in use", at)
	}
}
