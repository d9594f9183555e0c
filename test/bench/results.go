package bench

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// results holds the measures in the order in which they were taken.
type results []measure

type measure struct {
	name    string
	samples map[string][]float64 // by contestant
}

// row returns a measure, which it adds if need be.
func (r *results) row(name string) measure {
	i := slices.IndexFunc(*r, func(m measure) bool { return m.name == name })
	if i < 0 {
		i, *r = len(*r), append(*r, measure{name, map[string][]float64{}})
	}
	return (*r)[i]
}

func (r *results) add(name, contestant string, value float64) {
	samples := r.row(name).samples
	samples[contestant] = append(samples[contestant], value)
}

func (r *results) addDuration(name, contestant string, d time.Duration) {
	r.add(name, contestant, milliseconds(d))
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func (r *results) print(w io.Writer) error {
	peers := []string{floorName, kubeletName}
	for _, name := range []string{bareName, podmanName} {
		if slices.ContainsFunc(*r, func(m measure) bool { return len(m.samples[name]) > 0 }) {
			peers = append(peers, name)
		}
	}
	head := slices.Concat([]string{"Measure: median (p90)", "Samples"}, peers, []string{keeletName})
	for _, peer := range peers {
		head = append(head, keeletName+" / "+peer)
	}
	rows := [][]string{head}
	for _, m := range *r {
		var cells, ratios []string
		for _, peer := range peers {
			cells, ratios = append(cells, m.cell(peer)), append(ratios, m.ratio(peer))
		}
		rows = append(rows, slices.Concat([]string{m.name, strconv.Itoa(len(m.samples[keeletName]))}, cells, []string{m.cell(keeletName)}, ratios))
	}
	return printTable(w, rows)
}

// printTable writes a Markdown table. The first row is its head.
func printTable(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	for _, cells := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		fmt.Fprintf(table, "| %s\t|\n", strings.Join(cells, "\t| "))
	}
	return table.Flush()
}

func (m measure) cell(contestant string) string {
	switch samples := m.samples[contestant]; len(samples) {
	case 0:
		return ""
	case 1:
		return figure(samples[0])
	default:
		return fmt.Sprintf("%s (%s)", figure(quantile(samples, 0.5)), figure(quantile(samples, 0.9)))
	}
}

// ratio divides keelet's median by another's.
func (m measure) ratio(other string) string {
	if len(m.samples[other]) == 0 || len(m.samples[keeletName]) == 0 || quantile(m.samples[other], 0.5) == 0 {
		return ""
	}
	return strconv.FormatFloat(quantile(m.samples[keeletName], 0.5)/quantile(m.samples[other], 0.5), 'g', 3, 64)
}

// figure keeps a decimal only where it says something.
func figure(value float64) string {
	if value < 10 {
		return strconv.FormatFloat(math.Round(value*10)/10, 'f', -1, 64)
	}
	return strconv.FormatFloat(value, 'f', 0, 64)
}

// quantile interpolates between the two nearest samples.
func quantile(samples []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	index, fraction := math.Modf(q * float64(len(sorted)-1))
	low, high := sorted[int(index)], sorted[min(int(index)+1, len(sorted)-1)]
	return low + fraction*(high-low)
}
