package volumes_test

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/internal/core/volumes"
)

// drivers is the state of both. They fail a check on any call that is out of order.
type drivers struct {
	mounted map[place]bool
	labels  map[string]string
	// registrations is zero for a driver that is not registered.
	registrations map[string]uint64
	// answers says how the main driver answers each verb, if not with success.
	answers map[string]string
	// locks makes it refuse a call while an earlier one is running.
	locks bool

	pending []*call
	// late are the calls that are still running, though their caller has given up.
	late []*call
}

type call struct {
	volumes.Call
	verb string
	at   place
	// These are those of a set-up.
	first, mustMount bool
}

func newDrivers() drivers {
	return drivers{
		mounted: map[place]bool{}, labels: map[string]string{}, answers: map[string]string{},
		registrations: map[string]uint64{mainDriver: 1, otherDriver: 1},
	}
}

func (w *world) registerDrivers() {
	all := volumes.Drivers{}
	for name, registration := range w.registrations {
		if registration != 0 {
			all[name] = volumes.Driver{Registration: registration, Stages: true, Expands: true}
		}
	}
	w.send(all)
}

func (c *call) setsUp() bool { return c.verb == "stage" || c.verb == "publish" }
func (c *call) undoes() bool { return c.verb == "unstage" || c.verb == "unpublish" }

func (c *call) changesVolume() bool { return c.setsUp() || c.undoes() || c.verb == "expand" }

func (w *world) begin(issued volumes.Call) {
	c := &call{Call: issued}
	switch a := issued.Action.(type) {
	case volumes.Stage:
		c.verb, c.at, c.first, c.mustMount = "stage", place{volume: a.Handle}, a.First, a.MustMount
		w.labels[a.Handle] = a.Label
	case volumes.Publish:
		c.verb, c.at, c.first, c.mustMount = "publish", place{a.Pod, a.Handle}, a.First, a.MustMount
	case volumes.Unpublish:
		c.verb, c.at = "unpublish", place{a.Pod, a.Handle}
	case volumes.Unstage:
		c.verb, c.at = "unstage", place{volume: a.Handle}
	case volumes.Expand:
		c.verb, c.at = "expand", place{a.Pod, a.Handle}
	case volumes.Measure:
		c.verb, c.at = "measure", place{a.Pod, a.Handle}
	case volumes.GiveToGroup:
		c.verb, c.at = "group", place{volume: a.Path}
	case volumes.ReadAttachment:
		c.verb, c.at = "read-attachment", place{volume: a.Handle}
	case volumes.ReadClaim:
		c.verb, c.at = "read-claim", place{volume: a.Known.Name}
	case volumes.WriteClaim:
		c.verb, c.at = "write-claim", place{volume: a.Old.Name}
	case volumes.Identify:
		c.verb, c.at = "identify", place{a.Pod, a.Name}
	case volumes.Discard:
		c.verb, c.at = "discard", place{a.Pod, a.Name}
	case volumes.InitFlex:
		w.Require(false, "driver-order", "the CSI driver %s is taken for a Flex driver", a.Driver)
	}
	busy := slices.ContainsFunc(w.pending, func(other *call) bool { return other.changesVolume() && other.at.volume == c.at.volume })
	w.Require(!busy || !c.changesVolume(), "driver-order", "%s %s joins another call for its volume", c.verb, c.at)
	if c.setsUp() {
		w.files[c.at] = true
	}
	w.pending = append(w.pending, c)
}

func (w *world) cancel(id volumes.CallID) {
	c := w.pending[slices.IndexFunc(w.pending, func(c *call) bool { return c.ID == id })]
	w.Require(!c.changesVolume(), "driver-order", "%s %s is cancelled", c.verb, c.at)
	c.verb = "cancelled " + c.verb
}

func (w *world) answerFor(c *call) string {
	if driverOf(c.at.volume) == otherDriver {
		return ""
	}
	return w.answers[c.verb]
}

// stepCalls answers the oldest call that does not hang.
func (w *world) stepCalls() (acted bool) {
	i := slices.IndexFunc(w.pending, func(c *call) bool { return w.answerFor(c) != "hang" })
	if i < 0 {
		return false
	}
	c := w.pending[i]
	w.pending = slices.Delete(w.pending, i, i+1)
	var result volumes.Result
	if c.changesVolume() {
		result = w.callDriver(c, w.answerFor(c))
	} else {
		result = w.callOther(c)
	}
	if result.ID = c.ID; result.Outcome != volumes.Succeeded && result.Error == "" {
		result.Error = "failed"
	}
	w.send(result)
	return true
}

// landLate lets the late calls of a volume take effect, or those of all volumes if it is empty.
func (w *world) landLate(volume string) {
	w.late = slices.DeleteFunc(w.late, func(c *call) bool {
		lands := volume == "" || c.at.volume == volume
		if lands {
			w.print("driver: %s %s takes effect", c.verb, c.at)
			w.perform(c)
		}
		return lands
	})
}

func (w *world) callDriver(c *call, answer string) volumes.Result {
	running := slices.ContainsFunc(w.late, func(other *call) bool { return other.at.volume == c.at.volume })
	if running && w.locks && answer != "unreachable" {
		answer = "aborted"
	}
	if publish, ok := c.Action.(volumes.Publish); ok && publish.FromMount && !w.mounted[place{volume: c.at.volume}] {
		answer = "unstaged"
	}
	// A driver that says that nothing is under way has ended its earlier calls. Only a set-up can overtake an undo.
	lateUndo := slices.ContainsFunc(w.late, func(other *call) bool { return other.at == c.at && other.undoes() })
	if ends := answer == "" || strings.HasPrefix(answer, "refuse"); ends && (!c.setsUp() || !lateUndo) {
		w.landLate(c.at.volume)
	}
	w.print("driver: %s", strings.TrimSuffix(fmt.Sprintf("%s %s%s: %s", c.verb, c.at, detailOf(c), answer), ": "))
	result := volumes.Result{Target: volumes.Target{Path: c.at.volume, MountPoint: true}}
	switch answer {
	case "":
		w.perform(c)
	case "pretend":
		if result.Target.MountPoint = w.mounted[c.at]; c.mustMount && !w.mounted[c.at] {
			result.Outcome, result.Error = volumes.Uncertain, "nothing is mounted"
		}
	case "unstaged":
		result.Outcome, result.Refusal = volumes.NotSent, volumes.Unstaged
	case "unreachable":
		result.Outcome = volumes.NotSent
	case "refuse", "refuse-infeasible", "refuse-offline":
		result.Outcome = volumes.Refused
		result.Refusal = map[string]volumes.Refusal{"refuse-infeasible": volumes.Infeasible, "refuse-offline": volumes.OnlyOffline}[answer]
	case "fail":
		result.Outcome = volumes.Uncertain
	case "fail-after":
		w.perform(c)
		result.Outcome = volumes.Uncertain
	case "time-out":
		w.late = append(w.late, c)
		result.Outcome = volumes.Unanswered
	case "aborted":
		result.Outcome = volumes.Unanswered
	default:
		panic("no such answer: " + answer)
	}
	didNothing := result.Outcome == volumes.NotSent || result.Outcome == volumes.Refused
	if c.first && didNothing || c.undoes() && result.Outcome == volumes.Succeeded {
		delete(w.files, c.at)
	}
	return result
}

func detailOf(c *call) string {
	switch a := c.Action.(type) { //nolint:gochecksumtype // The others have no argument that a transcript is about.
	case volumes.Stage:
		return strings.TrimSuffix(" "+strings.Join(a.Flags, ","), " ")
	case volumes.Expand:
		return " to " + resource.NewQuantity(a.Size, resource.BinarySI).String()
	}
	return ""
}

func (w *world) perform(c *call) {
	name := c.at.volume
	attached := !w.needsAttaching(name) || slices.Contains(w.attached, w.nameInNode(name))
	switch c.verb {
	case "stage":
		w.Require(attached, "driver-order", "%s is staged, and not attached", name)
		w.mounted[c.at] = true
	case "publish":
		w.Require(w.volume(name).inline || w.mounted[place{volume: name}], "driver-order", "%s is published, and not staged", c.at)
		w.mounted[c.at] = true
	case "unstage":
		for at := range w.mounted {
			w.Require(at.volume != name || at.pod == "", "driver-order", "%s is unstaged under %s", name, at)
		}
		delete(w.mounted, c.at)
	case "unpublish":
		delete(w.mounted, c.at)
	case "expand":
	}
}

func (w *world) callOther(c *call) (r volumes.Result) {
	failed := volumes.Result{Outcome: volumes.NotSent}
	switch a := c.Action.(type) { //nolint:gochecksumtype // The others go to the driver.
	case volumes.GiveToGroup:
		w.print("%s %s", c.verb, c.at)
		if c.verb != "group" || w.answers["group"] != "" {
			return failed
		}
	case volumes.ReadAttachment:
		r.Attachment = &storagev1.VolumeAttachment{Status: storagev1.VolumeAttachmentStatus{
			Attached: slices.Contains(w.attached, w.nameInNode(a.Handle)), AttachError: w.attachError,
		}}
	case volumes.ReadClaim:
		r.Claim, r.Spec = w.volume(a.Known.Name).claim, w.volume(a.Known.Name).spec
	case volumes.WriteClaim:
		v := w.volume(a.Old.Name)
		if w.apiDown || a.Old != v.claim {
			w.print("api: the claim %s is not written", a.Old.Name)
			return failed
		}
		w.print("api: the claim %s has %s", a.Old.Name, summarize(&a.New.Status))
		v.claim, r.Claim = a.New, a.New
	case volumes.Identify:
		if w.answers["identify"] == "unreachable" {
			return failed
		}
		if w.answers["identify"] == "" && !w.apiDown {
			w.print("identified %s", c.at)
			r.Mount = new(w.mountAt(c.at))
		}
	case volumes.Discard:
		if w.mounted[c.at] && !a.Unmount || slices.ContainsFunc(w.late, func(late *call) bool { return late.at == c.at }) {
			return volumes.Result{Outcome: volumes.Uncertain, Error: "something is mounted there"}
		}
		w.print("discarded %s", c.at)
		delete(w.mounted, c.at)
		if !w.files[c.at] {
			delete(w.files, c.at)
		}
		return r
	}
	if w.apiDown && c.verb != "group" {
		return failed
	}
	return r
}

func summarize(status *v1.PersistentVolumeClaimStatus) string {
	words := []string{status.Capacity.Storage().String(), string(status.AllocatedResourceStatuses[v1.ResourceStorage])}
	for _, condition := range status.Conditions {
		words = append(words, string(condition.Type))
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}
