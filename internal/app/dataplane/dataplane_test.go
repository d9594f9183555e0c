package dataplane_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/app/dataplane"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/sys/runnet"
)

// rig is a network that writes down what the plane does.
type rig struct {
	*testing.T
	plane *dataplane.Plane

	mu        sync.Mutex
	log       []string
	urls      map[string][]string
	failure   error
	portInUse bool
}

func inRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t}
		r.plane = dataplane.New(dataplane.Config{Namespace: "ns", Update: r.update, SetURLs: func(urls map[string][]string) { r.with(func() { r.urls = urls }) }})
		go r.plane.Run(t.Context(), func(message string) { r.with(func() { r.log = append(r.log, message) }) })
		test(r)
	})
}

func (r *rig) with(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *rig) update(_ context.Context, u runnet.ServiceUpdate) (failures []runnet.ListenerFailure, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var names []string
	for _, s := range u.Set {
		names = append(names, s.Name)
	}
	r.log = append(r.log, fmt.Sprint(map[bool]string{true: "all ", false: "some "}[u.Complete], names, u.Remove))
	if r.portInUse {
		listener := runnet.Listener{Protocol: "tcp", Host: netip.MustParseAddrPort("127.0.0.1:30080"), Frontend: netip.MustParseAddrPort("10.96.1.1:80")}
		failures = append(failures, runnet.ListenerFailure{Service: "ns/web", Listener: listener, Cause: "in use"})
	}
	return failures, r.failure
}

// did checks what has happened since its last call.
func (r *rig) did(want ...string) {
	r.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.log, want) {
		r.Errorf("got\n%s\nwant\n%s", strings.Join(r.log, "\n"), strings.Join(want, "\n"))
	}
	r.log = nil
}

const (
	announced = "Service web is at http://127.0.0.1:30080"
	inUse     = "Service web: in use; --publish chooses another port"
)

func webAnd(others ...string) []workloads.Service {
	all := []workloads.Service{{Namespace: "ns", Name: "web", ClusterIP: "10.96.1.1", Ports: []workloads.ServicePort{{Protocol: v1.ProtocolTCP, Port: 80, NodePort: 30080}}}}
	for _, name := range others {
		all = append(all, workloads.Service{Namespace: "ns", Name: name, Headless: true})
	}
	return all
}

func TestOnlyChangesAreSentUntilTheNetworkIsLost(t *testing.T) {
	inRig(t, func(r *rig) {
		r.plane.Lost()
		r.did()
		r.plane.SetServices(r.Context(), webAnd("a"))
		r.did("all [ns/a ns/web] []", announced)
		r.plane.SetServices(r.Context(), webAnd("b"))
		time.Sleep(time.Minute)
		r.did("some [ns/b] [ns/a]")
		r.plane.Lost()
		r.did("all [ns/b ns/web] []")
	})
}

func TestAPortInUseIsReportedOnceAndAnnouncedWhenItOpens(t *testing.T) {
	inRig(t, func(r *rig) {
		r.portInUse = true
		if err := r.plane.Open(r.Context(), webAnd()); fmt.Sprint(err) != inUse {
			r.Errorf("Open gives %v", err)
		}
		r.did("all [ns/web] []")
		r.plane.SetServices(r.Context(), webAnd())
		time.Sleep(time.Second)
		r.did("error: "+inUse, "some [] []")
		urls := func(want string) {
			r.with(func() {
				if got := fmt.Sprint(r.urls); got != want {
					r.Errorf("the URLs are %s, want %s", got, want)
				}
			})
		}
		urls("map[]")
		r.with(func() { r.portInUse = false })
		time.Sleep(time.Minute)
		r.did("some [] []", announced)
		urls("map[ns/web:[http://127.0.0.1:30080]]")
	})
}

func TestAFailedUpdateIsRepeatedInFull(t *testing.T) {
	inRig(t, func(r *rig) {
		r.plane.SetServices(r.Context(), webAnd())
		r.did("all [ns/web] []", announced)
		r.with(func() { r.failure = errors.New("no memory") })
		r.plane.SetServices(r.Context(), webAnd("a"))
		r.did("some [ns/a] []", "all [ns/a ns/web] []", "error: Services do not work: no memory")
		r.with(func() { r.failure = nil })
		time.Sleep(time.Minute)
		r.did("all [ns/a ns/web] []")
	})
}

func TestARunWithoutServicesNeedsNoNetwork(t *testing.T) {
	inRig(t, func(r *rig) {
		r.failure = errors.New("no network")
		if err := r.plane.Open(r.Context(), nil); err != nil {
			r.Error(err)
		}
		r.plane.SetServices(r.Context(), nil)
		time.Sleep(time.Minute)
		r.did("all [] []", "all [] []")
	})
}
