package page

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// graphMargin is the columns to the left of a graph's bars.
const graphMargin = 15

var eighths = []rune(" ▁▂▃▄▅▆▇█")

// drawGraph returns rows of bars, with a name and the value at the top in the
// margin. Each graph has its own scale, since what passes in a flood would be
// invisible on the scale of what is dropped.
func drawGraph(name string, values []float64, rows, barWidth int, paint func(string) string) []string {
	top := 0.0
	if len(values) > 0 {
		top = slices.Max(values)
	}
	lines := make([]string, rows)
	for row := range lines {
		var bars strings.Builder
		for _, value := range values {
			cell := eighths[min(max(barHeight(value, top, rows)-8*(rows-1-row), 0), 8)]
			bars.WriteString(strings.Repeat(string(cell), barWidth))
		}
		margin := fmt.Sprintf("%*s│", graphMargin-1, "")
		if row == 0 {
			margin = spread(name, Count(top), graphMargin-1) + "┤"
		}
		lines[row] = margin + paint(strings.TrimRight(bars.String(), " "))
	}
	return lines
}

// barHeight is in eighths of a row. Anything above zero shows.
func barHeight(value, top float64, rows int) int {
	if value <= 0 {
		return 0
	}
	return max(1, int(math.Round(value/top*float64(8*rows))))
}

// spread puts two texts at the ends of a line.
func spread(left, right string, width int) string {
	return left + strings.Repeat(" ", max(1, width-utf8.RuneCountInString(left+right))) + right
}
