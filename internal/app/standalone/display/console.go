package display

import (
	"fmt"
	"strings"
	"sync"

	"github.com/keelet/keelet/internal/app/standalone/spool"
	"github.com/keelet/keelet/internal/base/termtext"
)

// Terminal says what the output can do.
type Terminal struct {
	Colour bool
	// Size gives the numbers of columns and rows. It is nil unless lines can be redrawn.
	Size func() (width, height int)
}

// style is the parameter of a terminal's colour code.
type style string

const (
	plain   style = ""
	faint   style = "2"
	bad     style = "31"
	good    style = "32"
	caution style = "33"
)

// palette tells containers apart, and leaves red, green and yellow their meaning.
var palette = []style{"36", "35", "34", "96", "95", "94"}

// maxLabel is the widest that the column of labels grows.
const maxLabel = 40

// label names the source of a line.
type label struct {
	text  string
	style style
}

// console writes whole lines, above a footer that it redraws.
type console struct {
	terminal Terminal
	out      *spool.Spool
	history  history

	mu    sync.Mutex
	width int
	// footer is how pulling and summary were last drawn.
	footer, pulling string
	summary         []entry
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

// notice prints one of keelet's own messages.
func (c *console) notice(who label, s style, text string) {
	for line := range strings.SplitSeq(strings.TrimSpace(text), "\n") {
		c.write(c.prefix(who, "*") + c.paint(s, termtext.Line(line)) + "\n")
	}
}

// prefix returns the start of a line, up to its text.
func (c *console) prefix(who label, mark string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.paint(who.style, fmt.Sprintf("%-*s %s", c.width, termtext.Line(who.text), mark)) + " "
}

func (c *console) line(s style, text string) { c.write(c.paint(s, termtext.Line(text)) + "\n") }

func (c *console) write(lines string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.history.add([]byte(lines))
	_, _ = c.out.Write(c.aboveFooter([]byte(lines), c.footer)) // It never fails.
}

// writeOutput prints lines of containers. If the reader is slow, they are dropped before any notice is.
func (c *console) writeOutput(lines []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.history.add(lines)
	c.out.WriteBulk(c.aboveFooter(lines, c.footer))
}
