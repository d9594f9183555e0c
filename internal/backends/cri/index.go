package cri

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
)

// key identifies a container, or without a name a sandbox.
type key struct {
	pod     types.UID
	name    string
	attempt uint32
}

func sandboxKey(k backend.SandboxKey) key     { return key{pod: k.Pod.UID, attempt: k.Attempt} }
func containerKey(k backend.ContainerKey) key { return key{k.Pod.UID, k.Name, k.Attempt} }

// podKey and volumeKey only name locks. No container has a slash in its name.
func podKey(pod types.UID) key                 { return key{pod: pod, name: "/"} }
func volumeKey(pod types.UID, name string) key { return key{pod: pod, name: "/" + name} }

func (k key) isSandbox() bool { return k.name == "" }

// object is what never changes about a sandbox or a container.
type object struct {
	key
	id  string
	ref backend.PodRef
	// sandbox is the attempt of a container's sandbox.
	sandbox uint32
	// seenAt is the index's clock when the object was last known to exist.
	seenAt uint64
}

func (o object) containerKey() backend.ContainerKey {
	return backend.ContainerKey{Pod: o.ref, Name: o.name, Attempt: o.attempt}
}

// index remembers the runtime's IDs. The zero value is empty.
type index struct {
	mu    sync.Mutex
	clock uint64
	byKey map[key]*object
	byID  map[string]*object
}

// now returns a time to pass to merge, with a listing that begins after the call.
func (x *index) now() uint64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.clock++
	return x.clock
}

// merge takes in a listing of one pod, or of all if pod is empty. An entry that
// has changed since the listing began is newer, and stays.
func (x *index) merge(began uint64, pod types.UID, listed []object) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, o := range listed {
		known := x.byKey[o.key]
		if known != nil && known.seenAt > began {
			continue
		}
		if known != nil && known.id == o.id {
			known.seenAt = began
			continue
		}
		o.seenAt = began
		x.putLocked(o)
	}
	for k, o := range x.byKey {
		covered := pod == "" || k.pod == pod
		if covered && o.seenAt < began {
			x.forgetLocked(k)
		}
	}
}

// put records an object that has just been made.
func (x *index) put(o object) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.clock++
	o.seenAt = x.clock
	x.putLocked(o)
}

func (x *index) putLocked(o object) {
	if x.byKey == nil {
		x.byKey, x.byID = map[key]*object{}, map[string]*object{}
	}
	x.forgetLocked(o.key)
	x.byKey[o.key], x.byID[o.id] = &o, &o
}

func (x *index) forget(k key) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.forgetLocked(k)
}

func (x *index) forgetLocked(k key) {
	if o := x.byKey[k]; o != nil {
		delete(x.byKey, k)
		delete(x.byID, o.id)
	}
}

func (x *index) get(k key) (object, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return copyOf(x.byKey[k])
}

func (x *index) withID(id string) (object, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return copyOf(x.byID[id])
}

func (x *index) ofPod(pod types.UID) []object {
	x.mu.Lock()
	defer x.mu.Unlock()
	var objects []object
	for k, o := range x.byKey {
		if k.pod == pod {
			objects = append(objects, *o)
		}
	}
	return objects
}

func copyOf(o *object) (object, bool) {
	if o == nil {
		return object{}, false
	}
	return *o, true
}
