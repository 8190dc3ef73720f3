package lists

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// table is a CSV export or the like. A space as its delimiter stands for any run of blanks.
type table struct {
	columns
	delimiter rune
	records   *csv.Reader
}

// findTable works out the columns from the first row and the line above it.
// It returns nil if the row is no table's, or just starts with its entry.
func findTable(header, row string) (*table, error) {
	startsWithEntry := isEntry(firstWord(row))
	for _, delimiter := range "\t;,| " {
		t := &table{delimiter: delimiter}
		cells, names := t.split(row), t.split(header)
		if len(names) > 1 {
			for _, name := range names {
				t.roles = append(t.roles, roleOf(name))
			}
		}
		candidates := t.addressColumns(cells)
		named := len(candidates) > 0 && len(t.roles) > candidates[len(candidates)-1]
		switch {
		case len(cells) < 2, !named && !slices.ContainsFunc(cells, isEntry): // not the delimiter
			continue
		case startsWithEntry && (!named || candidates[0] > 0 && cells[0] != ""): // an entry and its remark
			continue
		case !startsWithEntry && delimiter == ' ': // a sentence
			continue
		case !named:
			t.roles = nil
		}
		// Any title splits at spaces, so there only names that we know make a header.
		if t.pick(candidates, cells) && (delimiter != ' ' || t.joiner == "-" || t.joiner == "/" && t.has(t.second, roleLength)) {
			return t, nil
		}
		if !startsWithEntry {
			return nil, fmt.Errorf("either %s or %s could be the entry: write an entry a line, or head one column \"source\", or two \"start\" and \"end\"",
				text.Quote(cells[candidates[0]]), text.Quote(cells[candidates[1]]))
		}
	}
	return nil, nil
}

var dottedQuad = regexp.MustCompile(`\d+\.\d+\.\d+\.\d+`)

// addressColumns also counts a cell that should hold an address and does not,
// so that a flaw in the first row cannot make another column the list.
func (t *table) addressColumns(cells []string) (found []int) {
	for i, cell := range cells {
		flawed := dottedQuad.MatchString(cell)
		if i < len(t.roles) {
			flawed = isMistyped(cell) || cell == "" && t.has(i, roleSourceAddress)
		}
		if flawed || isEntry(cell) {
			found = append(found, i)
		}
	}
	return found
}

func (t *table) newReader(from io.Reader) *csv.Reader {
	records := csv.NewReader(from)
	records.Comma, records.FieldsPerRecord, records.ReuseRecord = t.delimiter, -1, true
	records.TrimLeadingSpace = t.delimiter != '\t'
	return records
}

// split returns the cells of one line, whatever is wrong with its quotes.
func (t *table) split(line string) []string {
	if t.delimiter == ' ' {
		return strings.Fields(withoutComment(line))
	}
	records := t.newReader(strings.NewReader(strings.TrimRight(line, " \t")))
	records.LazyQuotes = true
	cells, _ := records.Read() // it fails only for an empty line
	return trimCells(cells)
}

func trimCells(cells []string) []string {
	for i, cell := range cells {
		cells[i] = strings.TrimFunc(cell, func(r rune) bool { return r == '"' || r == '\'' || isPadding(r) })
	}
	return cells
}

// cells reads the row that starts on the current line. A quoted cell may go on in the next.
func (r *reader) cells() ([]string, error) {
	t, first := r.table, r.number
	if t.delimiter == ' ' {
		return t.split(r.line), nil
	}
	if t.records == nil {
		t.records = t.newReader(r.input)
	}
	r.allowValue()
	cells, err := t.records.Read()
	switch {
	case err == nil:
		return trimCells(cells), nil
	case r.number == first && !r.ended: // a stray quote, as in 5" disk
		return t.split(r.line), nil
	case errors.Is(err, csv.ErrQuote) && !r.ended && strings.HasSuffix(strings.TrimSpace(r.line), `"`) && strings.Count(r.line, `"`) == 1:
		return trimCells(cells), nil // blanks follow the closing quote, and the cells before it were read
	}
	r.number = first
	return nil, errors.New("a quoted cell here is never closed: add its second quote")
}

func (r *reader) tableRow() error {
	row := r.line
	cells, err := r.cells()
	if err != nil {
		return err
	}
	if column := r.table.entry; column >= len(cells) || cells[column] == "" {
		return fmt.Errorf("%s has nothing in column %d, where the other rows have their address: fill it in, or remove the row",
			text.Quote(row), column+1)
	}
	entry, err := r.entryOf(&r.table.columns, cells)
	if err == nil {
		r.addRow(entry, cells)
	}
	return err
}
