package backendtest

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
)

func onHollow(wrap func(*hollow.Backend) backend.Backend) Config {
	return Config{
		Image: "any", SpareImage: "spare", PodCIDRs: []string{"192.0.2.0/24"}, Synctest: true,
		Setup: func(*testing.T) func() backend.Backend {
			runtime := wrap(hollow.New(hollow.Options{StartLatency: time.Millisecond}))
			return func() backend.Backend { return runtime }
		},
		Emulate: func(pod *v1.Pod, _ *v1.Container, p Program) {
			a := pod.Annotations
			a[hollow.Stdout], a[hollow.Stderr] = p.Stdout, p.Stderr
			a[hollow.ExitCode], a[hollow.StopCode] = fmt.Sprint(p.Code), fmt.Sprint(p.Code)
			a[echoesKey], a[echoPortKey] = fmt.Sprint(p.Echoes), fmt.Sprint(p.EchoPort)
			if p.Exits {
				a[hollow.RunFor] = p.RunFor.String()
			}
			if p.Stubborn {
				a[hollow.StopAfter] = "never"
			}
			if p.Unstartable {
				a[hollow.StartError] = "no such command"
			}
		},
	}
}

func TestHollow(t *testing.T) {
	Run(t, onHollow(func(b *hollow.Backend) backend.Backend { return b }))
}

func TestNoOptionalInterfaceIsRequired(t *testing.T) {
	Run(t, onHollow(func(b *hollow.Backend) backend.Backend { return struct{ backend.Backend }{b} }))
}

// fault names a way to break the contract.
type fault string

// faults holds, by the name of a case, those that it must see.
var faults = map[string][]fault{
	"Sandbox":                {"lists nothing", "revives a stopped sandbox", "modifies the pod"},
	"Container":              {"drops the hash"},
	"Exit":                   {"reports every exit as success"},
	"StartError":             {"fails a bad command's start"},
	"StartInAStoppedSandbox": {"fails a bad command's start"},
	"Repeats":                {"creates again"},
	"Absent":                 {"does not class errors"},
	"TeardownByUID":          {"never removes a pod"},
	"Adoption":               {"stops pods when it closes"},
	"StopKillsAtTheDeadline": {"kills at once", "never kills"},
	"StopReturnsAtTheExit":   {"waits out the deadline"},
	"StopBroughtForward":     {"kills when cancelled"},
	"StopSandboxKills":       {"leaves containers running"},
	"RemoveFences":           {"only pretends to remove"},
	"Watcher":                {"reports no change"},
	"Logger":                 {"ignores log options", "merges a stream that is left out"},
	"LoggerFollows":          {"does not follow"},
	"Commander":              {"fails a command that is slow"},
	"Admitter":               {"makes a pod as it admits it"},
	"ClaimMounter":           {"modifies the claim", "changes its mind about a claim"},
	"Imager":                 {"finds every image"},
	"Prober":                 {"passes every probe"},
	"Execer":                 {"gives a command no input"},
	"Attacher":               {"attaches no input", "kills as it detaches", "stays attached after the exit", "stays attached when cancelled"},
	"PortForwarder":          {"forwards to any sandbox", "forwards text only", "forwards on when cancelled", "hides a closed port"},
	"PodDialer":              {"dials one port only"},
	"StreamServer":           {"gives a relative URL"},
	"Meter":                  {"measures no selected pod"},
	"Resizer":                {"only pretends to resize", "kills to resize", "resizes nothing if a container has gone"},
	"Assigner":               {"kills to move", "moves any attempt", "only pretends to resize", "kills to resize"},
	"ImageCollector":         {"counts only running containers as use", "calls every image used", "only pretends to remove an image", "fails to remove an absent image"},
	"NodeDescriber":          {"puts tags first", "omits an image", "repeats a handler", "renames its handlers"},
	"NodeReporter":           {"never reports the Node", "reports an invalid label", "changes its provider ID", "reports on when cancelled"},
	"EventSource":            {"raises a sentence as a reason", "names a container that the pod lacks", "makes a channel at each call", "waits for its events to be read"},
	"PodCIDRSetter":          {"ignores the ranges", "starts afresh with each range"},
	"LossWriter":             {"calls the lines before a tail lost"},
	"Checkpointer":           {"writes no archive", "kills to checkpoint", "checkpoints any attempt"},
	"MemoryWatcher":          {"takes a headroom of zero as used up", "misses growth", "reports growth when cancelled"},
	"OOMWatcher":             {"stops watching in silence", "watches on when cancelled", "takes any kill for the kernel's"},
	"Swapper":                {"finds swap only in containers that exist"},
	"Recaller":               {"recalls any attempt", "forgets the environment", "forgets a sub-path"},
	"ArgsAndEnv":             {"drops empty variables"},
	"Volumes":                {"ignores modes"},
	"VolumeUpdate":           {"keeps a dropped file"},
	"TerminationMessage":     {"never falls back to the log"},
	"VolumeReader":           {"reads beyond the limit", "follows a symlink out"},
	"HostsSetter":            {"starts with empty hosts", "gives hosts to every container", "only pretends to set hosts", "leaves a remnant of the old hosts"},
}

func TestBrokenBackendsFail(t *testing.T) {
	all := Config{}.cases()
	for name, faults := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			named := func(c testCase) bool { return c.name == name }
			c := all[slices.IndexFunc(all, named)]
			run := func(f fault) error {
				if slices.ContainsFunc(shellCases(), named) {
					return onHost(f).run(t, c)
				}
				return onHollow(func(b *hollow.Backend) backend.Backend { return broken{newSimulated(b, t.TempDir()), f} }).run(t, c)
			}
			if err := run(""); err != nil {
				t.Fatalf("without a fault: %v", err)
			}
			for _, f := range faults {
				err := run(f)
				if _, skipped := errors.AsType[lacksError](err); err == nil || skipped {
					t.Errorf("a backend that %s gave %v", f, err)
				} else {
					t.Logf("%s: %v", f, err)
				}
			}
		})
	}
}

func TestEveryOptionalInterfaceHasACaseAndAFault(t *testing.T) {
	paths, _ := filepath.Glob("../*.go")
	var interfaces []string
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok && spec.Name.IsExported() {
				if _, ok := spec.Type.(*ast.InterfaceType); ok {
					interfaces = append(interfaces, spec.Name.Name)
				}
			}
		}
	}
	if !slices.Contains(interfaces, "Backend") {
		t.Fatalf("found only the interfaces %v", interfaces)
	}
	for _, name := range interfaces {
		if name != "Backend" && len(faults[name]) == 0 {
			t.Errorf("%s needs a case of its name, and a fault that the case sees", name)
		}
	}
}
