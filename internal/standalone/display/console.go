package display

import (
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/keelet/keelet/internal/termtext"
)

// Terminal says what the output can do.
type Terminal struct {
	Colour bool
	// Width gives the number of columns. It is nil unless lines can be redrawn.
	Width func() int
}

// style is the parameter of a terminal's colour code.
type style string

const (
	plain style = ""
	faint style = "2"
	bad   style = "31"
	good  style = "32"
	doubt style = "33"
)

// palette tells containers apart, and leaves red, green and yellow their meaning.
var palette = []style{"36", "35", "34", "96", "95", "94"}

// maxLabel is the widest that the column of labels grows.
const maxLabel = 40

// label names who speaks.
type label struct {
	text  string
	style style
}

// console writes whole lines, above a last one that it redraws.
type console struct {
	terminal Terminal
	// broken is closed when a write has failed.
	broken chan struct{}

	mu     sync.Mutex
	out    io.Writer
	width  int
	footer string
}

func (c *console) paint(s style, text string) string {
	if !c.terminal.Colour || s == plain {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + termtext.Reset
}

func (c *console) makeRoom(label string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.width = max(c.width, min(len(label), maxLabel))
}

// news prints what keelet has to say of something.
func (c *console) news(who label, s style, text string) {
	for line := range strings.SplitSeq(strings.TrimSpace(text), "\n") {
		c.labelled(who, "*", c.paint(s, termtext.Line(line)))
	}
}

// output prints a line that a container wrote.
func (c *console) output(who label, line string) {
	c.labelled(who, "|", termtext.Output(line, c.terminal.Colour))
}

func (c *console) labelled(who label, mark, safe string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writeLocked(c.paint(who.style, fmt.Sprintf("%-*s %s", c.width, termtext.Line(who.text), mark))+" "+safe+"\n", c.footer)
}

func (c *console) line(s style, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writeLocked(c.paint(s, termtext.Line(text))+"\n", c.footer)
}

// setFooter needs a terminal that can redraw.
func (c *console) setFooter(text string) {
	// A line that wrapped could not be erased.
	runes := []rune(termtext.Line(text))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writeLocked("", string(runes[:min(len(runes), max(0, c.terminal.Width()-1))]))
}

func (c *console) writeLocked(lines, footer string) {
	if c.footer != "" {
		lines = "\r\x1b[K" + lines
	}
	c.footer = footer
	if _, err := io.WriteString(c.out, lines+footer); err != nil {
		c.out = io.Discard
		close(c.broken)
	}
}
