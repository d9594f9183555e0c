package volumes_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/internal/core/volumes"
)

// run carries out one command. testdata/README.md describes them.
func (w *world) run(command string) {
	w.Out.WriteString("> " + command + "\n")
	command, w.quiet = strings.CutPrefix(command, "quietly ")
	verb, rest, _ := strings.Cut(command, " ")
	args := append(strings.Fields(rest), "", "")
	if !w.runOnPods(verb, args) && !w.runOnNode(verb, args) && !w.runOnControlPlane(verb, args, rest) {
		panic("no such command: " + command)
	}
	w.settle()
}

func (w *world) runOnPods(verb string, args []string) bool {
	uid := types.UID(args[0])
	p := w.pods[uid]
	switch {
	case verb == "pod":
		w.addPod(uid, args[1], args[2:])
	case verb != "delete" && verb != "force-delete" && verb != "unmount" && verb != "correct":
		return false
	case p == nil || p.ended:
	case verb == "delete":
		p.running, p.ended, p.asked, p.inAPI, p.told = false, true, false, false, ""
	case verb == "correct":
		request := *p.request
		request.Spec = request.Spec.DeepCopy()
		request.Spec.ResourceVersion, request.Spec.Spec.MountOptions = args[1], args[1:2]
		p.request = &request
		w.send(volumes.Want{Request: p.request})
	case verb == "force-delete":
		p.inAPI = false
	case verb == "unmount":
		// The pod's processes keep their own mount, but a new container would need this one.
		p.running, p.told = false, ""
		delete(w.mounted, place{uid, p.volume})
		w.send(volumes.Unmounted{Key: p.request.Key()})
	}
	return true
}

func (w *world) runOnNode(verb string, args []string) bool {
	switch verb {
	case "wait":
		d, _ := time.ParseDuration(args[0])
		w.wait(d)
	case "answer":
		w.answers[args[0]] = args[1]
	case "land":
		w.landLate("")
	case "driver":
		w.setDriver(args[0])
	case "kill-agent":
		w.killAgent()
	case "restart-agent":
		w.killAgent()
		w.startAgent()
	case "reboot":
		w.killAgent()
		w.late = nil
		clear(w.mounted)
		for _, p := range w.pods {
			p.running = false
		}
	case "damage":
		for at := range w.files {
			if at.String() == args[0] {
				w.files[at] = false
			}
		}
	case "unmount-staging":
		// A running pod keeps its own mount, which the checks do not model.
		for _, p := range w.pods {
			p.running = false
		}
		delete(w.mounted, place{volume: args[0]})
	case "show":
		w.print("mounted %v, files %v, in use %v, attached %v", sortedPlaces(w.mounted), sortedPlaces(w.files), handles(w.inUse), handles(w.attached))
	case "drained":
		w.print("drained: %t", w.machine.Drained([]types.UID{types.UID(args[0])}))
	default:
		return false
	}
	return true
}

func sortedPlaces(set map[place]bool) []place {
	return slices.SortedFunc(maps.Keys(set), comparePlaces)
}

func (w *world) setDriver(state string) {
	switch state {
	case "down":
		w.registrations[mainDriver] = 0
	case "up":
		w.registrations[mainDriver] = uint64(w.Out.Len())
	case "locks":
		w.locks = true
	}
	w.registerDrivers()
}

// killAgent leaves the driver working on the calls that it has.
func (w *world) killAgent() {
	for _, c := range w.pending {
		if c.changesVolume() {
			w.late = append(w.late, c)
		}
	}
	w.machine, w.pending = nil, nil
}

func (w *world) runOnControlPlane(verb string, args []string, rest string) bool {
	switch verb {
	case "policy":
		if err := yaml.UnmarshalStrict([]byte(rest), &w.policy); err != nil {
			panic(err)
		}
		w.sendAPI()
	case "api":
		w.apiDown = args[0] == "down"
		w.sendAPI()
	case "writes":
		w.writesLag = args[0] == "lag"
	case "controller":
		w.controllerOff = args[0] == "off"
	case "attacher":
		w.attachError = nil
		if code := int32(0); args[0] != "works" {
			_, _ = fmt.Sscan(args[0], &code)
			w.attachError = &storagev1.VolumeError{Message: "the attacher has failed", ErrorCode: &code}
		}
	case "grow":
		w.grow(w.volume(args[0]), args[1], args[2])
	default:
		return false
	}
	return true
}

// grow does the resizer's part of an expansion.
func (w *world) grow(v *volume, to, how string) {
	if v.inline {
		return
	}
	v.spec, v.claim = v.spec.DeepCopy(), v.claim.DeepCopy()
	v.spec.Spec.Capacity, v.claim.Spec.Resources.Requests = size(to), size(to)
	status := &v.claim.Status
	switch how {
	case "elsewhere":
		status.Capacity = size(to)
	case "legacy":
		status.Conditions = []v1.PersistentVolumeClaimCondition{{Type: v1.PersistentVolumeClaimFileSystemResizePending}}
	default:
		status.AllocatedResources = size(to)
		status.AllocatedResourceStatuses = map[v1.ResourceName]v1.ClaimResourceStatus{v1.ResourceStorage: v1.PersistentVolumeClaimNodeResizePending}
	}
}
