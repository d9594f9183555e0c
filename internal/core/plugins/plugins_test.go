package plugins_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/plugins"
	"github.com/keelet/keelet/internal/core/volumes"
)

var (
	node    = &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "uid", Labels: map[string]string{"zone": "a"}}}
	errDown = errors.New("connection refused")
)

func at(d time.Duration) lifecycle.Instant { return lifecycle.Instant(time.Hour + d) }

func socket(path string, made int64) plugins.Socket { return plugins.Socket{Path: path, Made: made} }

// driver has its socket's path for an endpoint.
func driver(name string, s plugins.Socket) plugins.Plugin {
	return plugins.Plugin{Type: plugins.CSIPlugin, Name: name, Versions: []string{"1.0.0"}, NodeID: "id", Driver: volumes.Driver{Endpoint: s.Path}}
}

func expect(t *testing.T, effects []plugins.Effect, want string) {
	t.Helper()
	var lines []string
	for _, effect := range effects {
		switch e := effect.(type) {
		case plugins.Describe:
			lines = append(lines, "describe "+e.Path)
		case plugins.Notify:
			lines = append(lines, strings.TrimSpace("notify "+e.Path+" "+e.Error))
		case plugins.Warn:
			lines = append(lines, "warn")
		case plugins.Registered:
			text := "drivers"
			for _, d := range e.Drivers {
				text += fmt.Sprintf(" %s@%s#%d", d.Name, d.Driver.Endpoint, d.Driver.Registration)
			}
			if !e.Complete {
				text += " so far"
			}
			lines = append(lines, text)
		}
	}
	if got := strings.Join(lines, "; "); got != want {
		t.Errorf("the effects are %q, want %q", got, want)
	}
}

// started returns a machine that has asked each socket for a description.
func started(sockets ...plugins.Socket) *plugins.Machine {
	m := &plugins.Machine{}
	m.SetNode(at(0), node)
	m.Listed(at(0), sockets)
	return m
}

func TestNoPluginIsAskedBeforeTheNodeIsKnown(t *testing.T) {
	m, a, b := &plugins.Machine{}, socket("a", 1), socket("b", 1)
	expect(t, m.Listed(at(0), []plugins.Socket{a, b}), "")
	expect(t, m.SetNode(at(0), node), "describe a; describe b")
	expect(t, m.Described(at(0), a, driver("x", a), nil), "drivers x@a#1 so far; notify a")
	expect(t, m.Described(at(0), b, plugins.Plugin{}, errDown), "drivers x@a#1; warn")
}

func TestASocketThatIsMadeAgainIsANewPlugin(t *testing.T) {
	old, again := socket("a", 1), socket("a", 2)
	m := started(old)
	expect(t, m.Listed(at(0), []plugins.Socket{again}), "describe a")
	// kubernetes#71424: what is still heard of the old socket changes nothing.
	expect(t, m.Described(at(0), again, driver("x", again), nil), "drivers x@a#1; notify a")
	expect(t, m.Described(at(0), old, plugins.Plugin{}, errDown), "")
	expect(t, m.Listed(at(0), nil), "drivers")
}

func TestAPluginIsToldOfItsRegistrationUntilItHasHeard(t *testing.T) {
	a := socket("a", 1)
	m := started(a)
	expect(t, m.Described(at(0), a, driver("x", a), nil), "drivers x@a#1; notify a")
	for _, delay := range []time.Duration{100 * time.Millisecond, 200 * time.Millisecond} {
		expect(t, m.NotNotified(at(0), a), "")
		if wake, _ := m.Wake(); wake != at(delay) {
			t.Errorf("the machine wakes at %v, want %v", wake, at(delay))
		}
		expect(t, m.Tick(at(delay)), "notify a")
	}
	expect(t, m.Tick(at(time.Hour)), "")
}

func TestAPluginThatDoesNotAnswerIsAskedAgainAndNeverTold(t *testing.T) {
	a := socket("a", 1)
	m := started(a)
	expect(t, m.Described(at(0), a, plugins.Plugin{}, errDown), "drivers; warn")
	now := at(0)
	for _, delay := range []time.Duration{100 * time.Millisecond, 200 * time.Millisecond, 400 * time.Millisecond} {
		wake, _ := m.Wake()
		if wake.Sub(now) != delay {
			t.Fatalf("it waits %s, want %s", wake.Sub(now), delay)
		}
		now = wake
		expect(t, m.Tick(now), "describe a")
		expect(t, m.Described(now, a, plugins.Plugin{}, errDown), "")
	}
}

func TestADriverThatTheAPIServerWouldRefuseIsToldWhy(t *testing.T) {
	for want, spoil := range map[string]func(*plugins.Plugin){
		`"../x" is no name of a CSI driver`:                                          func(p *plugins.Plugin) { p.Name = "../x" },
		`the driver x has no version 1 of CSI among ["0.3.0" "2.0"]`:                 func(p *plugins.Plugin) { p.Versions = []string{"0.3.0", "2.0"} },
		"the node ID of the driver x must have from 1 to 256 bytes":                  func(p *plugins.Plugin) { p.NodeID = "" },
		`the topology "a b"="c" is no label`:                                         func(p *plugins.Plugin) { p.Topology = map[string]string{"a b": "c"} },
		"a node may not give itself the label x.k8s.io/rack":                         func(p *plugins.Plugin) { p.Topology = map[string]string{"x.k8s.io/rack": "1"} },
		`detected topology value collision: the driver has zone=b, and the Node "a"`: func(p *plugins.Plugin) { p.Topology = map[string]string{"zone": "b"} },
	} {
		a := socket("a", 1)
		plugin := driver("x", a)
		spoil(&plugin)
		expect(t, started(a).Described(at(0), a, plugin, nil), "drivers; notify a "+want+"; warn")
	}
}

func TestAPluginOfAnotherTypeIsLeftAlone(t *testing.T) {
	a := socket("a", 1)
	m := started(a)
	expect(t, m.Described(at(0), a, plugins.Plugin{Type: "Other"}, nil), "drivers; warn")
	expect(t, m.Tick(at(time.Hour)), "")
}

func TestTheNewerOfTwoSocketsServesADriver(t *testing.T) {
	old, newer := socket("old", 1), socket("new", 2)
	m := started(old, newer)
	m.Described(at(0), newer, driver("x", newer), nil)
	expect(t, m.Described(at(0), old, driver("x", old), nil), "drivers x@new#1; notify old")
	expect(t, m.Listed(at(0), []plugins.Socket{old}), "drivers x@old#2")
}

func TestAVolumeLimitIsReadAgainOnlyIfItsDriverAsks(t *testing.T) {
	a := socket("a", 1)
	m, plugin := started(a), driver("x", a)
	m.Described(at(0), a, plugin, nil)
	if _, due := m.Wake(); due {
		t.Error("an idle machine wakes")
	}
	expect(t, m.SetPolicies(at(0), map[string]*storagev1.CSIDriverSpec{"x": {NodeAllocatableUpdatePeriodSeconds: new(int64(10))}}), "")
	expect(t, m.Tick(at(10*time.Second)), "describe a")
	expect(t, m.Described(at(10*time.Second), a, plugin, nil), "")
	expect(t, m.Refresh(at(11*time.Second), "x"), "describe a")
	expect(t, m.Described(at(11*time.Second), a, plugins.Plugin{}, errDown), "warn")
	expect(t, m.Tick(at(12*time.Second)), "describe a")
	plugin.Limit = 3
	expect(t, m.Described(at(12*time.Second), a, plugin, nil), "drivers x@a#1")
}

// Whatever the order of listings and answers, the drivers in the end are those of the sockets that exist.
func TestTheDriversFollowTheSockets(t *testing.T) {
	for seed := range uint64(500) {
		random, m, now := rand.New(rand.NewPCG(seed, 0)), started(), at(0)
		var (
			exist, asked []plugins.Socket
			names        []string
		)
		take := func(effects []plugins.Effect) {
			for _, effect := range effects {
				if describe, ok := effect.(plugins.Describe); ok {
					asked = append(asked, describe.Socket)
				} else if registered, ok := effect.(plugins.Registered); ok {
					names = nil
					for _, d := range registered.Drivers {
						names = append(names, d.Name)
					}
				}
			}
		}
		answer := func(err error) {
			i := random.IntN(len(asked))
			s := asked[i]
			asked = slices.Delete(asked, i, i+1)
			take(m.Described(now, s, driver(s.Path, s), err))
		}
		for step := range int64(30) {
			now = now.Add(time.Second)
			if len(asked) > 0 && random.IntN(2) == 0 {
				answer([]error{nil, errDown}[random.IntN(2)])
				continue
			}
			path := fmt.Sprint("d", random.IntN(3))
			exist = slices.DeleteFunc(exist, func(s plugins.Socket) bool { return s.Path == path })
			if random.IntN(3) > 0 {
				exist = append(exist, socket(path, step))
			}
			take(m.Listed(now, slices.Clone(exist)))
		}
		now = now.Add(time.Hour)
		for take(m.Tick(now)); len(asked) > 0; {
			answer(nil)
		}
		var want []string
		for _, s := range exist {
			want = append(want, s.Path)
		}
		if slices.Sort(want); !slices.Equal(names, want) {
			t.Fatalf("seed %d ends with the drivers %q, and the sockets %q", seed, names, want)
		}
	}
}

func TestTheCSINodeChangesAsTheAPIServerAllows(t *testing.T) {
	entries := func(n *storagev1.CSINode) (text string) {
		for _, d := range n.Spec.Drivers {
			text += fmt.Sprintf("%s=%s ", d.Name, d.NodeID)
		}
		return text
	}
	stored := plugins.Registered{Drivers: []plugins.Plugin{{Name: "x", NodeID: "1"}, {Name: "y", NodeID: "1"}}}.NextCSINode(nil, node)
	if !plugins.OwnsCSINode(node, stored) || plugins.OwnsCSINode(&v1.Node{}, stored) {
		t.Errorf("the owners are %v", stored.OwnerReferences)
	}
	now := plugins.Registered{Drivers: []plugins.Plugin{{Name: "x", NodeID: "2"}}}
	// An ID changes by way of no entry, and another driver's stays until every socket has been tried.
	for i, want := range []string{"y=1 ", "y=1 x=2 ", "x=2 "} {
		now.Complete = i == 2
		if stored = now.NextCSINode(stored, node); entries(stored) != want {
			t.Errorf("version %d has %q, want %q", i, entries(stored), want)
		}
	}
}

func TestTheNodeKeepsLabelsAndLosesIDs(t *testing.T) {
	const ids = "csi.volume.kubernetes.io/nodeid"
	for _, before := range []string{"", "null", "{", `{"x":"old"}`} {
		n := &v1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{ids: before}}}
		plugins.Registered{Drivers: []plugins.Plugin{{Name: "x", NodeID: "1", Topology: map[string]string{"rack": "7"}}}}.ApplyToNode(n)
		if got := n.Annotations[ids]; got != `{"x":"1"}` {
			t.Errorf("%q becomes %q", before, got)
		}
		plugins.Registered{Complete: true}.ApplyToNode(n)
		if len(n.Annotations) > 0 || n.Labels["rack"] != "7" {
			t.Errorf("without drivers the Node has %v and %v", n.Annotations, n.Labels)
		}
	}
}
