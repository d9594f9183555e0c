package display

import (
	"fmt"
	"strings"

	"github.com/keelet/keelet/internal/base/termtext"
)

// The footer is the line of the pulls and the summary, under the output. The cursor rests at its
// start, so erasing it takes no count of lines, which a resized terminal would have wrapped anew.
const (
	// The space keeps the cursor from the screen's corner, where some terminals save the screen as history.
	eraseFooter = "\r \x1b[J\r"
	// nextLine is no newline, because the spool counts those as lines of output.
	nextLine = "\x1bE"
	// A footer that was laid out before a resize must not wrap as it is written.
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
)

// setPulling needs a terminal that can redraw.
func (c *console) setPulling(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pulling = text
	c.redrawLocked()
}

func (c *console) setSummary(entries []entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.terminal.Size != nil {
		c.summary = entries
		c.redrawLocked()
	}
}

func (c *console) redrawLocked() {
	width, height := c.terminal.Size()
	width-- // Terminals differ on where the cursor is after the last column.
	var lines [][]span
	if c.pulling != "" {
		lines = append(lines, []span{{c.pulling, plain}})
	}
	lines = append(lines, layOut(c.summary, width, height/summaryShare)...)
	if footer := c.draw(lines, width); footer != c.footer {
		_, _ = c.out.Write(c.aboveFooter(nil, footer)) // It never fails.
		c.footer = footer
	}
}

// draw returns what prints some lines, and then takes the cursor back.
func (c *console) draw(lines [][]span, width int) string {
	if len(lines) == 0 {
		return ""
	}
	drawn := make([]string, len(lines))
	for i, line := range lines {
		left := max(0, width)
		for _, s := range line {
			runes := []rune(termtext.Line(s.text))
			if runes = runes[:min(len(runes), left)]; len(runes) > 0 {
				drawn[i] += c.paint(s.style, string(runes))
			}
			left -= len(runes)
		}
	}
	back := "\r"
	if len(lines) > 1 {
		back += fmt.Sprintf("\x1b[%dA", len(lines)-1)
	}
	return wrapOff + strings.Join(drawn, nextLine) + back + wrapOn
}

// aboveFooter erases the present footer before some lines, and draws one after them.
func (c *console) aboveFooter(lines []byte, footer string) []byte {
	if c.footer != "" {
		lines = append([]byte(eraseFooter), lines...)
	}
	return append(lines, footer...)
}
