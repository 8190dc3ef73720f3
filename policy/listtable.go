package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go4.org/netipx"
)

// table says where the entry is in each row of a CSV export or the like.
type table struct {
	delimiter byte
	column    int
	second    int    // the column that completes the first, if there is a joiner
	joiner    string // "-" before the end of a range, "/" before a prefix length
	inQuotes  bool   // a cell of the last row goes on in the next line
}

// The names of columns, folded.
var (
	startColumn         = regexp.MustCompile(`start|first|begin|from|low|min`)
	endColumn           = regexp.MustCompile(`end|last|stop|^to|to$|high|max`)
	lengthColumn        = regexp.MustCompile(`mask|prefix|cidr|^bits$`)
	sourceColumn        = regexp.MustCompile(`src|source|attacker|client|remote`)
	sourceAddressColumn = regexp.MustCompile(`^(src|(src|source|client|remote)(ip|addr).*)$`)
	addressColumn       = regexp.MustCompile(`^(ip|ipv[46])?(addr|address|cidr|net|network|prefix|subnet|range)?$`)
)

var dottedQuad = regexp.MustCompile(`\d+\.\d+\.\d+\.\d+`)

// findTable works out the columns from the first row and the line above it.
// It returns nil if the row is no table's, or just starts with its entry.
func findTable(header, row string) (*table, error) {
	for _, delimiter := range []byte("\t;,| ") {
		cells, names := splitCells(row, delimiter), splitCells(header, delimiter)
		columns := addressColumns(cells, names)
		named := len(names) > 1 && len(columns) > 0 && len(names) > columns[len(columns)-1]
		startsRow := isAddress(firstWord(row))
		switch {
		case len(cells) < 2, !named && !slices.ContainsFunc(cells, isAddress): // not the delimiter
			continue
		case startsRow && (!named || columns[0] > 0 && cells[0] != ""): // an entry and its remark
			continue
		case !startsRow && delimiter == ' ': // a sentence
			continue
		}
		t := &table{delimiter: delimiter}
		if !named {
			names = nil
		}
		// Any title splits at spaces, so there only "start" and "end" make a header.
		if t.pickColumns(columns, names, cells) && (delimiter != ' ' || t.joiner == "-") {
			return t, nil
		}
		if !startsRow {
			return nil, fmt.Errorf("either %s or %s could be the entry: write an entry a line, or head one column \"source\", or two \"start\" and \"end\"",
				quote(cells[columns[0]]), quote(cells[columns[1]]))
		}
	}
	return nil, nil
}

// addressColumns also counts a cell that should hold an address and does not,
// so that a flaw in the first row cannot make another column the list.
func addressColumns(cells, names []string) (columns []int) {
	for i, cell := range cells {
		flawed := dottedQuad.MatchString(cell)
		if len(names) > 1 && i < len(names) {
			flawed = isMistyped(cell) || cell == "" && sourceAddressColumn.MatchString(fold(names[i]))
		}
		if flawed || isAddress(cell) {
			columns = append(columns, i)
		}
	}
	return columns
}

// pickColumns chooses among the columns that hold an address, by their names.
func (t *table) pickColumns(columns []int, names, cells []string) bool {
	named := func(pattern *regexp.Regexp) []int {
		return slices.DeleteFunc(slices.Clone(columns), func(i int) bool {
			return i >= len(names) || names[i] == "" || !pattern.MatchString(fold(names[i]))
		})
	}
	if starts, ends := named(startColumn), named(endColumn); len(starts) == 1 && len(ends) == 1 && starts[0] != ends[0] {
		t.column, t.second, t.joiner = starts[0], ends[0], "-"
		return true
	}
	columns = slices.DeleteFunc(columns, func(i int) bool { return i != columns[0] && netmaskBits[cells[i]] != "" })
	for _, picked := range [][]int{columns, named(sourceColumn), named(addressColumn)} {
		if len(picked) == 1 {
			t.column = picked[0]
			t.findLength(names, cells)
			return true
		}
	}
	return false
}

func (t *table) findLength(names, cells []string) {
	for i, cell := range cells {
		isNamed := i < len(names) && lengthColumn.MatchString(fold(names[i]))
		if i != t.column && (netmaskBits[cell] != "" || isNamed && strings.Trim(cell, "/0123456789") == "") {
			t.second, t.joiner = i, "/"
			return
		}
	}
}

func (t *table) entry(row string) (netipx.IPRange, error) {
	cells := splitCells(row, t.delimiter)
	t.inQuotes = endsInQuotes(row, t.delimiter)
	if t.column >= len(cells) || cells[t.column] == "" {
		return netipx.IPRange{}, fmt.Errorf("%s has nothing in column %d, where the other rows have their address: fill it in, or remove the row",
			quote(row), t.column+1)
	}
	text := strings.TrimSpace(withoutComment(cells[t.column]))
	if t.joiner != "" && t.second < len(cells) && cells[t.second] != "" && !strings.Contains(text, "/") {
		text += t.joiner + strings.TrimPrefix(cells[t.second], "/")
	}
	return ParseRange(text)
}

// continues reports whether a line belongs to a quoted cell of the row above.
func (t *table) continues(line string) bool {
	if !t.inQuotes {
		return false
	}
	t.inQuotes = endsInQuotes(`"`+line, t.delimiter)
	return true
}

// splitCells splits a row as CSV does. A space stands for any run of blanks.
func splitCells(row string, delimiter byte) []string {
	if delimiter == ' ' {
		return strings.Fields(withoutComment(row))
	}
	var cells []string
	for more := true; more; {
		var cell string
		cell, row, more, _ = cutCell(row, delimiter)
		cells = append(cells, strings.TrimFunc(cell, func(r rune) bool { return r == '"' || r == '\'' || isPadding(r) }))
	}
	return cells
}

func endsInQuotes(row string, delimiter byte) (open bool) {
	for more := delimiter != ' ' && strings.Contains(row, `"`); more; {
		_, row, more, open = cutCell(row, delimiter)
	}
	return open
}

// cutCell cuts off a row's first cell. Quotes count only around a whole cell.
func cutCell(row string, delimiter byte) (cell, rest string, more, open bool) {
	quoted := strings.HasPrefix(strings.TrimLeft(row, " "), `"`)
	for i := range len(row) {
		switch {
		case row[i] == '"' && quoted:
			open = !open
		case row[i] == delimiter && !open:
			return row[:i], row[i+1:], true, false
		}
	}
	return row, "", false, open
}
