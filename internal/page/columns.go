package page

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// table writes rows of plain text in columns that are aligned to the left.
func table(w io.Writer, indent string, rows [][]string) {
	for _, line := range align(rows, false) {
		fmt.Fprintln(w, indent+line)
	}
}

// figures returns the lines of a table that has a heading, names on the left and figures on the right.
func (p Palette) figures(rows [][]string) []string {
	lines := align(rows, true)
	lines[0] = p.Bold(lines[0])
	return lines
}

// align makes each column as wide as its widest cell. The first is always aligned to the left.
func align(rows [][]string, right bool) []string {
	widths := map[int]int{}
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	lines := make([]string, len(rows))
	for n, row := range rows {
		for i, cell := range row {
			width := -widths[i]
			if right && i > 0 {
				width = widths[i]
			}
			lines[n] += fmt.Sprintf("%*s  ", width, cell)
		}
		lines[n] = strings.TrimRight(lines[n], " ")
	}
	return lines
}
