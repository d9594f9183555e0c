package backendtest

import (
	"net/netip"
	"path"
	"reflect"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

func nodeCases() []testCase {
	return []testCase{
		{"ImageCollector", imageCollector},
		{"NodeDescriber", nodeDescriber},
		{"NodeReporter", nodeReporter},
		{"EventSource", eventSource},
		{"PodCIDRSetter", podCIDRSetter},
	}
}

func (h *harness) storedImages() map[string]backend.StoredImage {
	images, err := need[backend.ImageCollector](h).ListImages(h.ctx)
	h.succeeds("ListImages", err)
	byID := map[string]backend.StoredImage{}
	for _, image := range images {
		_, repeated := byID[image.ID]
		h.require(image.ID != "" && !repeated, "ListImages gave the ID %q, which is empty or repeated", image.ID)
		byID[image.ID] = image
	}
	return byID
}

func imageCollector(h *harness) {
	need[backend.ImageCollector](h)
	p := h.newPod(Program{})
	used := p.containerSpec(0).Image.ID
	requireInUse := func(by string) {
		for id, image := range h.storedImages() {
			// Without an Imager its ID is not known.
			if image.InUse && (id == used || used == "") {
				return
			}
		}
		h.require(false, "ListImages does not show the image of %s container as in use", by)
	}
	p.runSandbox()
	p.create(0)
	requireInUse("a created")
	p.start(0)
	requireInUse("a running")
	p.stop(-time.Second)
	h.restart()
	requireInUse("an exited")

	collector := need[backend.ImageCollector](h)
	h.succeeds("RemoveImage of an absent image", collector.RemoveImage(h.ctx, "sha256:"+strings.Repeat("0", 64)))
	if images, ok := backend.As[backend.Imager](h.b); ok && h.cfg.SpareImage != "" {
		spare := p.image(h.cfg.SpareImage).ID
		stored, listed := h.storedImages()[spare]
		h.require(listed && !stored.InUse && stored.Size > 0, "ListImages shows the spare image as %+v, want it unused and with a size", stored)
		for range 2 {
			h.succeeds("RemoveImage", collector.RemoveImage(h.ctx, spare))
		}
		_, listed = h.storedImages()[spare]
		h.require(!listed, "ListImages shows a removed image")
		_, err := images.FindImage(h.ctx, backend.ImageSpec{Name: h.cfg.SpareImage, Sandbox: p.sandboxSpec()})
		h.failsWith(backend.ErrAbsent, "FindImage of a removed image", err)
	}
	requireInUse("a remaining")
}

func nodeDescriber(h *harness) {
	need[backend.NodeDescriber](h)
	describe := func() (backend.NodeFacts, map[string]*v1.NodeRuntimeHandlerFeatures) {
		facts, err := need[backend.NodeDescriber](h).DescribeNode(h.ctx)
		h.succeeds("DescribeNode", err)
		handlers := map[string]*v1.NodeRuntimeHandlerFeatures{}
		for _, handler := range facts.Handlers {
			handlers[handler.Name] = handler.Features
		}
		h.require(len(handlers) == len(facts.Handlers), "DescribeNode repeats a handler: %+v", facts.Handlers)
		return facts, handlers
	}
	p, _ := h.running(Program{})
	facts, handlers := describe()

	// A runtime may complete a name with a registry and a tag.
	repository := func(name string) string {
		name, _, _ = strings.Cut(name, "@")
		name, _, _ = strings.Cut(path.Base(name), ":")
		return name
	}
	used, named := p.spec.Spec.Containers[0].Image, false
	for _, image := range facts.Images {
		for i, name := range image.Names {
			named = named || repository(name) == repository(used)
			h.require(i == 0 || !strings.Contains(name, "@") || strings.Contains(image.Names[i-1], "@"), "DescribeNode puts a tag before a digest: %q", image.Names)
		}
	}
	h.require(named || len(facts.Images) == 0, "DescribeNode lists images, but not %s, which is running", used)

	// Each difference costs a write of the Node.
	h.restart()
	again, handlersAgain := describe()
	h.require(reflect.DeepEqual(handlers, handlersAgain) && reflect.DeepEqual(facts.Features, again.Features),
		"a new instance describes the node as %+v, want %+v", again, facts)
}

func podCIDRSetter(h *harness) {
	need[backend.PodCIDRSetter](h)
	h.require(len(h.cfg.PodCIDRs) > 0, "the backend is a PodCIDRSetter, so Config.PodCIDRs must be set")
	inRange := func(ip string) bool {
		address, _ := netip.ParseAddr(ip) // No range holds an invalid one.
		return slices.ContainsFunc(h.cfg.PodCIDRs, func(cidr string) bool {
			prefix, err := netip.ParsePrefix(cidr)
			h.require(err == nil, "Config.PodCIDRs: %v", err)
			return prefix.Contains(address)
		})
	}
	// An agent gives the ranges each time that it starts, and after an outage.
	setAndRun := func() (*pod, []string) {
		for range 2 {
			h.succeeds("SetPodCIDRs", need[backend.PodCIDRSetter](h).SetPodCIDRs(h.ctx, h.cfg.PodCIDRs))
		}
		p := h.newPod(Program{})
		ips := p.runSandbox().IPs
		h.require(len(ips) > 0, "a sandbox has no address")
		for _, ip := range ips {
			h.require(inRange(ip), "a sandbox has the address %s, outside %v", ip, h.cfg.PodCIDRs)
		}
		return p, ips
	}
	p, first := setAndRun()
	h.restart()
	_, second := setAndRun()
	h.require(!slices.ContainsFunc(second, func(ip string) bool { return slices.Contains(first, ip) }), "two sandboxes have the addresses %v and %v", first, second)
	kept := p.inspect().Sandboxes
	h.require(len(kept) == 1 && kept[0].Ready && slices.Equal(kept[0].IPs, first), "a repeated SetPodCIDRs left %+v, want a sandbox with %v", kept, first)
}
