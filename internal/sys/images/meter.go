package images

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// FormatBytes gives a size in decimal units, as registries do.
func FormatBytes(n int64) string {
	if n < 1000 {
		return fmt.Sprintf("%d B", n)
	}
	value, unit := float64(n)/1000, 0
	for ; value >= 999.95; unit++ {
		value /= 1000
	}
	return fmt.Sprintf("%.1f %cB", value, "kMGTPE"[unit])
}

// String sums up a pull in a few words, as "12.0 MB of 48.5 MB, 2 of 5 layers". The bytes
// leave out the layers that were already there.
func (p Progress) String() string {
	var done, total int64
	var finished int
	for _, layer := range p.Layers {
		if layer.State != LayerPresent {
			done, total = done+layer.Done, total+layer.Total
		}
		if layer.finished() {
			finished++
		}
	}
	return fmt.Sprintf("%s of %s, %d of %d layers", FormatBytes(done), FormatBytes(total), finished, len(p.Layers))
}

// Active returns a line for each layer that has begun and is not finished.
func (p Progress) Active() (lines []string) {
	for _, layer := range p.Layers {
		if !layer.finished() && layer.State != LayerWaiting {
			lines = append(lines, layer.line(false))
		}
	}
	return lines
}

func (l LayerProgress) finished() bool { return l.State == LayerDone || l.State == LayerPresent }

// line describes a layer, with a bar if there is room for one.
func (l LayerProgress) line(bar bool) string {
	const cells = 20
	text := FormatBytes(l.Total)
	switch l.State {
	case LayerWaiting:
		text += ", waiting"
	case LayerShared:
		text += ", waiting for another pull of it"
	case LayerFetching:
		if text = FormatBytes(l.Done) + " of " + text; bar {
			full := int(cells * min(float64(l.Done)/float64(max(l.Total, 1)), 1))
			text = "[" + strings.Repeat("#", full) + strings.Repeat("-", cells-full) + "] " + text
		}
	case LayerSyncing:
		text += ", writing to disk"
	case LayerDone:
		text += ", done"
	case LayerPresent:
		text += ", already here"
	}
	return "  " + l.ID + "  " + text
}

// plainInterval is the time between reports where they cannot be redrawn.
const plainInterval = 5 * time.Second

// Meter shows pulls, one after another. Each finished layer gets a line that stays. A
// terminal has the others below, redrawn in place, and anything else has them now and then.
type Meter struct {
	Out io.Writer
	// Width is nil unless Out is a terminal.
	Width func() int

	// shown marks the layers of the current image whose last line is written.
	shown []bool
	// redrawn is how many lines the next drawing replaces.
	redrawn  int
	reported time.Time
}

// Show is a progress function for [Store.Pull].
func (m *Meter) Show(p Progress) { m.show(p, time.Now()) }

func (m *Meter) show(p Progress, now time.Time) {
	if m.shown == nil {
		m.shown, m.reported = make([]bool, len(p.Layers)), now
	}
	text := m.erase()
	var active []LayerProgress
	unfinished := false
	for i, layer := range p.Layers {
		switch {
		case !layer.finished():
			if unfinished = true; layer.State != LayerWaiting {
				active = append(active, layer)
			}
		case !m.shown[i]:
			text, m.shown[i] = text+layer.line(false)+"\n", true
		}
	}
	switch {
	case !unfinished:
		m.shown = nil
	case m.Width != nil:
		// A line that wrapped would not be erased whole.
		width := max(m.Width()-1, 1)
		var lines []string
		for _, layer := range active {
			lines = append(lines, layer.line(width >= 60))
		}
		for _, line := range append(lines, "  "+p.String()) {
			text += line[:min(len(line), width)] + "\n"
			m.redrawn++
		}
	case now.Sub(m.reported) >= plainInterval:
		m.reported = now
		for _, layer := range active {
			text += layer.line(false) + "\n"
		}
	}
	m.write(text)
}

// End erases what a pull that failed has left, and readies the meter for the next.
func (m *Meter) End() {
	m.write(m.erase())
	m.shown = nil
}

func (m *Meter) erase() (codes string) {
	if m.redrawn > 0 {
		codes, m.redrawn = fmt.Sprintf("\r\x1b[%dA\x1b[J", m.redrawn), 0
	}
	return codes
}

func (m *Meter) write(text string) {
	if text != "" {
		_, _ = io.WriteString(m.Out, text) // A pull does not depend on its audience.
	}
}
