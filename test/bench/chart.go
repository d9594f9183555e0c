package bench

import (
	"bytes"
	"fmt"
	"html"
)

// The chart's geometry, in pixels.
const (
	chartColumns = 2
	panelWidth   = 400
	panelHeight  = 96
	margin       = 16
	rowHeight    = 20
	labelWidth   = 56
	longestBar   = 250
)

// chart draws the medians as SVG: a panel of bars for each measure, on a scale of its own.
func (r *results) chart() []byte {
	var svg bytes.Buffer
	rows := (len(*r) + chartColumns - 1) / chartColumns
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>keelet, the kubelet and bare CRI calls: medians, shorter is better</title>
<rect width="100%%" height="100%%" rx="6" fill="#fff"/>
`, chartColumns*panelWidth+margin, rows*panelHeight+margin)
	for i, m := range *r {
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)">`+"\n", margin+i%chartColumns*panelWidth, margin+i/chartColumns*panelHeight)
		m.draw(&svg)
		svg.WriteString("</g>\n")
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

func (m measure) draw(svg *bytes.Buffer) {
	fmt.Fprintf(svg, `<text y="12" font-weight="bold">%s</text>`+"\n", html.EscapeString(m.name))
	var largest float64
	for _, samples := range m.samples {
		largest = max(largest, quantile(samples, 0.5))
	}
	y := 0
	for _, bar := range []struct{ name, colour string }{{kubeletName, "#8c959f"}, {podmanName, "#8c959f"}, {keeletName, "#0969da"}, {floorName, "#d0d7de"}} {
		if len(m.samples[bar.name]) == 0 {
			continue
		}
		y += rowHeight
		median := quantile(m.samples[bar.name], 0.5)
		length := 1
		if largest > 0 {
			length = max(1, int(longestBar*median/largest))
		}
		fmt.Fprintf(svg, `<text y="%d">%s</text><rect x="%d" y="%d" width="%d" height="15" fill="%s"/><text x="%d" y="%d">%s</text>`+"\n",
			y+12, bar.name, labelWidth, y, length, bar.colour, labelWidth+length+6, y+12, figure(median))
	}
}
