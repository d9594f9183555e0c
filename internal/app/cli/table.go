package cli

import (
	"io"
	"strings"
	"unicode/utf8"

	"github.com/keelet/keelet/internal/base/termtext"
)

// table aligns columns. They keep their widths from one print to the next, so that
// a watch's rows line up.
type table struct {
	indent string
	widths []int
}

func (t *table) print(out io.Writer, rows [][]string) error {
	for _, row := range rows {
		for i, cell := range row {
			if i == len(t.widths) {
				t.widths = append(t.widths, 0)
			}
			t.widths[i] = max(t.widths[i], utf8.RuneCountInString(termtext.Line(cell)))
		}
	}
	var text strings.Builder
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			cell = termtext.Line(cell)
			line.WriteString(cell + strings.Repeat(" ", t.widths[i]-utf8.RuneCountInString(cell)+3))
		}
		text.WriteString(t.indent + strings.TrimRight(line.String(), " ") + "\n")
	}
	_, err := io.WriteString(out, text.String())
	return err
}
