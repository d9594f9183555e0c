package claims_test

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/claims"
)

// A device's driver is the first, unless its name begins with that of the second.
const mainDriver, otherDriver = "main", "other"

func driverOf(device string) string {
	if strings.HasPrefix(device, otherDriver) {
		return otherDriver
	}
	return mainDriver
}

func cdiName(d claims.Allocated) string { return d.Driver + "=" + d.Device }

// part is one driver's share of a claim.
type part struct {
	claim  types.UID
	driver string
}

func (p part) String() string { return string(p.claim) + "@" + p.driver }

func sortedParts[T any](set map[part]T) []part {
	return slices.SortedFunc(maps.Keys(set), func(a, b part) int { return cmp.Or(cmp.Compare(a.claim, b.claim), cmp.Compare(a.driver, b.driver)) })
}

// drivers is what the two drivers and the disk have, and how they answer.
type drivers struct {
	// endpoint is that of the main driver, or zero while it is down. lastEndpoint is the newest that there has been.
	endpoint, lastEndpoint uint64
	// answers is by verb.
	answers  map[string]string
	prepared map[part][]claims.Allocated
	// owed has each part from when a prepare is sent until an unprepare has succeeded.
	owed    map[part]bool
	pending []*call
	// late is the work that goes on though nobody waits for it.
	late        []work
	showsHealth bool
}

const otherEndpoint = 1

func newDrivers() drivers {
	return drivers{endpoint: 2, lastEndpoint: 2, answers: map[string]string{}, prepared: map[part][]claims.Allocated{}, owed: map[part]bool{}}
}

type call struct {
	claims.Call
	verb, driver string
	work         []work
	hanging      bool
}

// work is a call's for one claim. It has no devices if it unprepares.
type work struct {
	part
	devices []claims.Allocated
}

func (w *world) registerDrivers() {
	all := []claims.Endpoint{{ID: otherEndpoint, Driver: otherDriver}}
	if w.endpoint != 0 {
		all = append(all, claims.Endpoint{ID: w.endpoint, Driver: mainDriver})
	}
	w.send(claims.Endpoints{All: all, Complete: true})
	for _, e := range all {
		w.send(claims.Connected{Endpoint: e.ID, Is: true})
	}
}

// stopDriver ends the main driver's process. What it has prepared stays.
func (w *world) stopDriver() {
	var cut []*call
	w.pending = slices.DeleteFunc(w.pending, func(c *call) bool {
		if c.driver == mainDriver {
			cut = append(cut, c)
		}
		return c.driver == mainDriver
	})
	w.late, w.endpoint = nil, 0
	w.registerDrivers()
	for _, c := range cut {
		w.send(claims.Result{ID: c.ID, Error: "the connection was lost", Unanswered: true})
	}
}

func (w *world) begin(issued claims.Call) {
	c := &call{Call: issued}
	switch a := issued.Action.(type) {
	case claims.Save:
		c.verb = "save"
	case claims.DeleteSlices:
		c.verb = "delete-slices"
	case claims.Prepare:
		c.verb, c.driver = "prepare", a.Endpoint.Driver
		for _, ref := range a.Claims {
			at := part{ref.UID, c.driver}
			undoing := slices.ContainsFunc(w.late, func(l work) bool { return l.part == at && l.devices == nil })
			w.Require(!undoing, "driver-order", "%s is prepared while an unprepare of it may still take effect", at)
			c.work, w.owed[at] = append(c.work, work{at, w.allocation(at)}), true
		}
	case claims.Unprepare:
		c.verb, c.driver = "unprepare", a.Endpoint.Driver
		for _, ref := range a.Claims {
			c.work = append(c.work, work{part: part{ref.UID, c.driver}})
		}
	}
	for _, other := range w.pending {
		for _, job := range c.work {
			w.Require(!slices.ContainsFunc(other.work, func(o work) bool { return o.part == job.part }), "driver-order", "%s has two calls at once", job.part)
		}
	}
	w.pending = append(w.pending, c)
}

// allocation returns the devices that a driver finds in a claim. For one that the API server
// no longer has allocated, they are those of the pod that it is being prepared for.
func (w *world) allocation(at part) []claims.Allocated {
	for _, uid := range w.sortedPods() {
		p := w.pods[uid]
		i := slices.IndexFunc(p.claims, func(c *claims.Object) bool { return c.UID == at.claim })
		holds := slices.ContainsFunc(w.checkpoint, func(s claims.Stored) bool { return s.UID == at.claim && slices.Contains(s.Pods, uid) })
		if i >= 0 && holds && !p.ended {
			return slices.DeleteFunc(slices.Clone(devicesOf(p.claims[i])), func(d claims.Allocated) bool { return d.Driver != at.driver })
		}
	}
	w.Require(false, "undone-in-order", "%s is prepared, and the checkpoint names no pod that wants it", at)
	return nil
}

// stepCalls ends the oldest call that does not hang.
func (w *world) stepCalls() (acted bool) {
	for i, c := range w.pending {
		how := w.answers[c.verb]
		if c.driver == otherDriver {
			how = ""
		}
		if how == "hang" && c.hanging {
			continue
		}
		w.printCall(c, how)
		if c.hanging = how == "hang"; !c.hanging {
			w.pending = slices.Delete(w.pending, i, i+1)
			w.send(w.execute(c, how))
		}
		return true
	}
	return false
}

func (w *world) printCall(c *call, how string) {
	words := []string{cmp.Or(c.driver, "agent") + ":", c.verb}
	for _, job := range c.work {
		words = append(words, string(job.claim))
	}
	if a, ok := c.Action.(claims.DeleteSlices); ok {
		words = append(words, "of", cmp.Or(a.Driver, "all but "+strings.Join(a.Except, " and ")))
	}
	if c.verb != "save" || how != "" {
		w.print("%s", strings.TrimSuffix(strings.Join(words, " ")+": "+how, ": "))
	}
}

func (w *world) execute(c *call, how string) claims.Result {
	result := claims.Result{ID: c.ID, Claims: map[types.UID]claims.Answer{}}
	if save, ok := c.Action.(claims.Save); ok && (how == "" || how == "fail-after") {
		w.checkpoint = save.Claims
	}
	for _, job := range c.work {
		switch how {
		case "", "fail-after":
			// A driver takes the calls for one claim in order.
			w.landLate(job.part)
			w.apply(job)
		case "time-out":
			w.late = append(w.late, job)
		}
		if how == "" && job.devices == nil {
			delete(w.owed, job.part)
		}
		if how == "" || how == "refuse" {
			result.Claims[job.claim] = w.answerFor(job, how)
		}
	}
	if how != "" && (c.work == nil || how != "refuse" && how != "omit") {
		result.Error, result.Unanswered = "it has failed", how == "time-out"
	}
	return result
}

func (w *world) answerFor(job work, how string) (answer claims.Answer) {
	if how == "refuse" {
		return claims.Answer{Error: "it is refused"}
	}
	for _, d := range w.prepared[job.part] {
		answer.Devices = append(answer.Devices, claims.Device{Pool: d.Pool, Name: d.Device, ShareID: d.ShareID, CDI: []string{cdiName(d)}})
	}
	return answer
}

// apply leaves a claim that is already prepared as it is, as drivers do.
func (w *world) apply(job work) {
	if job.devices == nil {
		delete(w.prepared, job.part)
	} else if w.prepared[job.part] == nil {
		w.prepared[job.part] = job.devices
	}
	w.check()
}

// landLate lets the late work on one part take effect, or all of it for the zero part.
func (w *world) landLate(only part) {
	w.late = slices.DeleteFunc(w.late, func(job work) bool {
		lands := only == part{} || job.part == only
		if lands {
			w.apply(job)
		}
		return lands
	})
}
