package lifecycle_test

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/checkpoint"
	"github.com/keelet/keelet/internal/base/topology"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
	"github.com/keelet/keelet/internal/core/plugins"
)

// devices is the harness's machine, with its device plugins and checkpoints.
type devices struct {
	// placer is nil until the script describes a machine.
	placer      *placement.Placer
	checkpoints checkpoint.Files
	// plugins and writer are the running agent's.
	plugins     *plugins.DevicePlugins
	writer      *checkpoint.Writer
	connections uint64
	preStarts   map[v1.ResourceName]bool
	// advice is what a plugin prefers, and questions wait while advice hangs.
	advice    []string
	questions []ledger.AskPlugin
}

// machine is the body of the command of that name.
type machine struct {
	// Memory has the bytes of each NUMA node. Each has four CPUs.
	Memory []uint64
	placement.Policy
}

func (s *harness) runOnDevices(verb string, args []string, body string) bool {
	switch name := v1.ResourceName(args[0]); verb {
	case "machine":
		s.setMachine(body)
	case "plugin":
		s.listDevices(name, strings.Fields(strings.Join(args[1:], " ")))
	case "stop-plugin":
		s.plugins.Lost(s.now.Mono, name, s.plugins.Pool(name).Endpoint)
		s.offerDevices()
	case "advise":
		s.advice = strings.Fields(strings.Join(args, " "))
		s.answerQuestions()
	case "prepare-claims":
		s.config.ResourceClaims = true
	case "damage-checkpoints":
		for _, file := range must(filepath.Glob(filepath.Join(s.checkpoints.RootDir, "*"))) {
			if err := os.WriteFile(file, []byte("{"), 0o600); err != nil {
				s.t.Fatal(err)
			}
		}
	case "lose-checkpoints":
		if err := os.RemoveAll(s.checkpoints.RootDir); err != nil {
			s.t.Fatal(err)
		}
	case "grants":
		for _, h := range s.agent.ledger.Holders() {
			for _, a := range h.Grant.All() {
				s.print("node", "%s has for %s%s", h.UID, a.Container, describeAssignment(a, a.CPUs))
			}
		}
	case "health":
		for _, c := range s.agent.pods[types.UID(args[0])].Status().ContainerStatuses {
			for _, status := range c.AllocatedResourcesStatus {
				for _, r := range status.Resources {
					s.print(args[0], "%s has %s %s %s", c.Name, status.Name, r.ResourceID, r.Health)
				}
			}
		}
	default:
		return false
	}
	return true
}

// setMachine takes effect at the next start of the agent, but for the first time, when it restarts it.
func (s *harness) setMachine(body string) {
	m := machine{Memory: []uint64{1000}, Policy: placement.Policy{ReservedCount: 1, MaxNodes: 8}}
	if err := yaml.UnmarshalStrict([]byte(body), &m); err != nil {
		s.t.Fatal(err)
	}
	var layout topology.Machine
	for node, bytes := range m.Memory {
		layout.Nodes = append(layout.Nodes, topology.Node{ID: node, Memory: map[v1.ResourceName]uint64{v1.ResourceMemory: bytes}})
		for id := 4 * node; id < 4*node+4; id++ {
			layout.CPUs = append(layout.CPUs, topology.CPU{ID: id, Core: id, Node: node, Socket: node, Cache: node})
		}
	}
	first := s.placer == nil
	s.placer = must(placement.New(m.Policy, layout))
	if first {
		dir := s.t.TempDir()
		s.checkpoints, s.preStarts = checkpoint.Files{RootDir: dir, DevicePluginDir: dir}, map[v1.ResourceName]bool{}
		s.node.Status.Allocatable[v1.ResourceCPU] = *resource.NewQuantity(int64(len(layout.CPUs)), resource.DecimalSI)
		s.killAgent()
		s.startAgent()
	}
}

// readCheckpoints gives a starting agent its machine. No plugin has registered with it.
func (s *harness) readCheckpoints(config *ledger.Config) {
	if s.placer == nil {
		return
	}
	found := s.checkpoints.Read()
	s.plugins, s.questions = plugins.NewDevicePlugins(s.now.Mono, found.Resources, found.DevicesLost), nil
	config.Placer, config.Inventory, config.Inheritance = s.placer, s.plugins.At(s.now.Mono).Inventory, found.Inheritance
	s.writer = checkpoint.NewWriter(s.checkpoints, s.placer, func() checkpoint.State {
		return checkpoint.State{Holders: s.agent.ledger.Holders(), Healthy: s.plugins.At(s.now.Mono).Healthy}
	}, slog.New(slog.DiscardHandler))
}

func (s *harness) writeCheckpoints() {
	if err := s.writer.Flush(s.t.Context()); err != nil {
		s.t.Fatal(err)
	}
}

// listDevices takes words such as "advises", "pre-start", "gpu0@1" for a device on NUMA node 1, and "gpu0!" for one that is unhealthy.
func (s *harness) listDevices(name v1.ResourceName, words []string) {
	pool := placement.Pool{Endpoint: s.plugins.Pool(name).Endpoint}
	if pool.Endpoint == 0 {
		s.connections++
		pool.Endpoint = s.connections
	}
	for _, word := range words {
		switch word {
		case "advises":
			pool.Advises = true
		case "pre-start":
			s.preStarts[name] = true
		default:
			word, unhealthy := strings.CutSuffix(word, "!")
			id, node, attached := strings.Cut(word, "@")
			offer := placement.Offer{Device: placement.Device{ID: id}, Healthy: !unhealthy}
			if attached {
				offer.Nodes = []int{must(strconv.Atoi(node))}
			}
			pool.Offers = append(pool.Offers, offer)
		}
	}
	s.plugins.Listed(name, pool)
	s.offerDevices()
}

func (s *harness) offerDevices() {
	s.carryOut(s.agent.ledger.SetInventory(s.plugins.At(s.now.Mono).Inventory))
	s.writeCheckpoints()
}

func (s *harness) ask(question ledger.AskPlugin) {
	s.print(question.UID, "ask for %d of %v", question.Count, question.Available)
	if s.questions = append(s.questions, question); s.advice != nil {
		s.answerQuestions()
	}
}

func (s *harness) answerQuestions() {
	for _, question := range s.questions {
		s.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Advised(question, s.advice) })
	}
	s.questions = nil
}

// callPlugin fails if the plugin of some devices is not there.
func (s *harness) callPlugin(d placement.Devices) lifecycle.Result {
	if s.plugins.Pool(d.Resource).Endpoint == 0 {
		return lifecycle.Result{Err: backend.Errorf(backend.ErrRetry, "it has not registered")}
	}
	return lifecycle.Result{Allocation: placement.Allocation{Answer: []byte(s.config.Boot), NoPreStart: !s.preStarts[d.Resource]}}
}

func describeAssignment(a placement.Assignment, cpus string) string {
	parts := map[string]string{}
	if cpus != "" {
		parts["cpus"] = cpus
	}
	for _, block := range a.Memory {
		parts[string(block.Resource)] = fmt.Sprintf("%d on %v", block.Bytes, block.Nodes)
	}
	for _, d := range a.Devices {
		parts[string(d.Resource)] = fmt.Sprint(d.IDs())
	}
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		fmt.Fprintf(&text, ", %s %s", name, parts[name])
	}
	return text.String()
}
