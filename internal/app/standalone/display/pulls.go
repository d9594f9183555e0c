package display

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	redrawEvery = 100 * time.Millisecond
	// reportEvery is the period of progress lines where they cannot be redrawn.
	reportEvery = 5 * time.Second
)

var spinner = []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")

// pulls shows that images are on their way.
type pulls struct {
	console *console
	running *sync.WaitGroup

	mu     sync.Mutex
	active []*pull
	// idle is closed when the last pull ends.
	idle chan struct{}
}

type pull struct {
	image string
	began time.Time
}

func (p *pulls) begin(image string) *pull {
	started := &pull{image, time.Now()}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.active = append(p.active, started)
	if len(p.active) == 1 {
		idle := make(chan struct{})
		p.idle = idle
		p.running.Go(func() { p.animate(idle) })
	}
	return started
}

func (p *pulls) end(ended *pull) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.active = slices.DeleteFunc(p.active, func(other *pull) bool { return other == ended })
	if len(p.active) == 0 {
		close(p.idle)
	}
}

func (p *pulls) animate(idle <-chan struct{}) {
	redraw, pace := p.console.terminal.Size != nil, reportEvery
	if redraw {
		pace = redrawEvery
		defer p.console.setPulling("")
	}
	ticker := time.NewTicker(pace)
	defer ticker.Stop()
	for frame := 0; ; frame++ {
		select {
		case <-idle:
			return
		case <-ticker.C:
		}
		progress := p.describe()
		if progress == "" {
			continue
		}
		if redraw {
			p.console.setPulling(fmt.Sprintf("%c pulling %s", spinner[frame%len(spinner)], progress))
		} else {
			p.console.notice(label{"keelet", faint}, faint, "still pulling "+progress)
		}
	}
}

func (p *pulls) describe() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var parts []string
	for i, active := range p.active {
		if !slices.ContainsFunc(p.active[:i], func(other *pull) bool { return other.image == active.image }) {
			parts = append(parts, fmt.Sprintf("%s (%v)", active.image, time.Since(active.began).Truncate(time.Second)))
		}
	}
	return strings.Join(parts, ", ")
}
