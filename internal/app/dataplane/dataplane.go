// Package dataplane carries the plans of package services to the network of a `keelet run`, and
// tells the user what is open and what has failed.
package dataplane

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelet/keelet/internal/core/services"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/sys/runnet"
)

// retryPause is the time between two tries at what has failed, such as a port in use.
const retryPause = time.Second

// UpdateFunc is [runnet.Run.UpdateServices].
type UpdateFunc func(context.Context, runnet.ServiceUpdate) ([]runnet.ListenerFailure, error)

// Config configures a [Plane].
type Config struct {
	Planner services.Planner
	// Namespace is left out of the names in messages.
	Namespace string
	Update    UpdateFunc
	// SetURLs is told where the host reaches each Service, by NAMESPACE/NAME.
	SetURLs func(map[string][]string)
}

// Plane makes the Services of one run reachable.
type Plane struct {
	// wake tells Run that there is something to say or to try.
	wake chan struct{}

	mu     sync.Mutex
	config Config
	// planned is set once there has been a list of Services, and synced while the network has the last.
	planned, synced bool
	// needed is set while that list is not empty. Pods on the host's network run without the run's own.
	needed    bool
	listeners map[string][]services.Listener
	// misfits are the planner's problems, and failure and unopened the network's.
	misfits  []string
	failure  error
	unopened []runnet.ListenerFailure
	// announcing is set once the run is sure to start.
	announcing bool
	// urls has those of the listeners that are open.
	urls map[string][]string
}

// New returns a plane that does nothing until it is given Services.
func New(config Config) *Plane {
	return &Plane{config: config, wake: make(chan struct{}, 1), listeners: map[string][]services.Listener{}}
}

// Open is SetServices for a run that has no pod yet. It returns the problems, and reports nothing.
func (p *Plane) Open(ctx context.Context, all []workloads.Service) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setLocked(ctx, all)
	if problems := p.problemsLocked(); len(problems) > 0 {
		return errors.New(strings.Join(problems, "\n"))
	}
	return nil
}

// SetServices returns once new connections follow the list. Run reports and retries its failures.
func (p *Plane) SetServices(ctx context.Context, all []workloads.Service) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setLocked(ctx, all)
	p.announcing = true
	p.wakeUp()
}

// Lost says that the network has been replaced, and has no Service.
func (p *Plane) Lost() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.synced = false
	p.wakeUp()
}

func (p *Plane) wakeUp() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (p *Plane) setLocked(ctx context.Context, all []workloads.Service) {
	change := p.config.Planner.Update(all)
	p.planned, p.needed, p.misfits = true, len(all) > 0, change.Problems
	for _, name := range change.Remove {
		delete(p.listeners, name)
	}
	for _, plan := range change.Set {
		if p.listeners[plan.Name] = plan.Listeners; len(plan.Listeners) == 0 {
			delete(p.listeners, plan.Name)
		}
	}
	if !p.synced || len(change.Set)+len(change.Remove) > 0 {
		p.sendLocked(ctx, change)
	}
}

func (p *Plane) sendLocked(ctx context.Context, change services.Change) {
	update := runnet.ServiceUpdate{Complete: !p.synced, Subnet: netip.MustParsePrefix(workloads.ServiceCIDR), Domain: p.config.Planner.Domain, Remove: change.Remove}
	if update.Complete {
		change.Set = p.config.Planner.Plans()
	}
	for _, plan := range change.Set {
		update.Set = append(update.Set, serviceOf(plan))
	}
	p.unopened, p.failure = p.config.Update(ctx, update)
	if p.synced = p.failure == nil; !p.synced && !update.Complete {
		// The network may be a new one, of which Lost has yet to tell.
		p.sendLocked(ctx, services.Change{})
	} else if p.synced {
		p.noteURLsLocked()
	}
}

func (p *Plane) noteURLsLocked() {
	urls := map[string][]string{}
	for name, listeners := range p.listeners {
		for _, l := range listeners {
			if !slices.ContainsFunc(p.unopened, func(f runnet.ListenerFailure) bool { return f.Listener == listenerOf(l) }) {
				urls[name] = append(urls[name], l.URL)
			}
		}
	}
	p.urls = urls
	p.config.SetURLs(urls)
}

func (p *Plane) problemsLocked() []string {
	problems := slices.Clone(p.misfits)
	if p.failure != nil && p.needed {
		problems = append(problems, "Services do not work: "+p.failure.Error())
	}
	for _, f := range p.unopened {
		problems = append(problems, fmt.Sprintf("Service %s: %s; --publish chooses another port", p.shown(f.Service), f.Cause))
	}
	slices.Sort(problems)
	return problems
}

func (p *Plane) shown(service string) string {
	return strings.TrimPrefix(service, p.config.Namespace+"/")
}

// Run says each URL and problem as it appears, and tries again what has failed, until the context ends.
func (p *Plane) Run(ctx context.Context, say func(message string)) {
	var said map[string]bool
	var retry <-chan time.Time
	for {
		due := false
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
		case <-retry:
			due, retry = true, nil
		}
		messages, failing := p.review(ctx, due)
		if failing && retry == nil {
			retry = time.After(retryPause)
		}
		current := map[string]bool{}
		for _, message := range messages {
			if current[message] = true; !said[message] && ctx.Err() == nil {
				say(message)
			}
		}
		said = current
	}
}

// review returns all that there is to say now. It restores a lost network at once, but repeats
// what has failed only if that is due.
func (p *Plane) review(ctx context.Context, due bool) (messages []string, failing bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.planned && (due || !p.synced && p.failure == nil) {
		p.sendLocked(ctx, services.Change{})
	}
	if !p.announcing {
		return nil, false
	}
	for _, problem := range p.problemsLocked() {
		messages = append(messages, "error: "+problem)
	}
	for _, name := range slices.Sorted(maps.Keys(p.urls)) {
		messages = append(messages, fmt.Sprintf("Service %s is at %s", p.shown(name), strings.Join(p.urls[name], " and ")))
	}
	return messages, p.failure != nil && p.needed || len(p.unopened) > 0
}
