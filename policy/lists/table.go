package lists

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// table is a CSV export or the like. A space as its delimiter stands for any run of blanks.
type table struct {
	layout
	header    []string
	delimiter rune
	records   *csv.Reader
}

// layout says which fields of a row hold its entry. end is 0 unless one holds the end of a range.
type layout struct{ entry, end int }

// findLayout chooses among the fields that hold an address, by their names.
func findLayout(fields []field, candidates []int) (layout, bool) {
	named := func(wanted role) []int {
		return slices.DeleteFunc(slices.Clone(candidates), func(i int) bool { return !fields[i].is(wanted) })
	}
	if starts, ends := named(roleStart), named(roleEnd); len(starts) == 1 && len(ends) == 1 && starts[0] != ends[0] {
		return layout{starts[0], ends[0] + 1}, true
	}
	first := candidates[0]
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(i int) bool { return i != first && netmaskBits[fields[i].value] != "" })
	for _, picked := range [][]int{candidates, named(roleCIDR), named(roleSource), named(roleAddress)} {
		if len(picked) == 1 {
			return layout{entry: picked[0]}, true
		}
	}
	return layout{}, false
}

func indexes(fields []field, wanted func(field) bool) (found []int) {
	for i, f := range fields {
		if wanted(f) {
			found = append(found, i)
		}
	}
	return found
}

// cut returns a row's entry, and empties the fields that it came from.
func (l layout) cut(fields []field) (netipx.IPRange, error) {
	written := strings.TrimSpace(withoutComment(fields[l.entry].value))
	if end := l.end - 1; end >= 0 && end < len(fields) && fields[end].value != "" && !strings.Contains(written, "/") {
		written, fields[end].value = written+"-"+fields[end].value, ""
	}
	fields[l.entry].value = ""
	return ParseRange(written)
}

// findTable works out the columns from the first row and the line above it.
// It returns nil if the row is no table's, or just starts with its entry.
func (r *reader) findTable(header, row string) (*table, error) {
	startsWithEntry := isEntry(firstWord(row))
	for _, delimiter := range "\t;,| " {
		t := &table{delimiter: delimiter}
		cells, names := t.split(row), t.split(header)
		if len(names) > 1 {
			t.header = names
		}
		candidates := indexes(r.fieldsOf(t, cells), mayBeEntry)
		named := len(candidates) > 0 && len(t.header) > candidates[len(candidates)-1]
		switch {
		case len(cells) < 2, !named && !slices.ContainsFunc(cells, isEntry), // not the delimiter
			startsWithEntry && (!named || candidates[0] > 0 && cells[0] != ""), // an entry and its remark
			!startsWithEntry && delimiter == ' ':                               // a sentence
			continue
		case !named:
			t.header = nil
		}
		fields := r.fieldsOf(t, cells)
		l, ok := findLayout(fields, candidates)
		// Any title splits at spaces, so there only names that we know make a header.
		if t.layout = l; ok && (delimiter != ' ' || t.end > 0 || slices.ContainsFunc(fields[1:], func(f field) bool { return f.is(roleLength) })) {
			return t, nil
		} else if !startsWithEntry {
			return nil, fmt.Errorf("either %s or %s could be the entry: write an entry a line, or head one column \"source\", or two \"start\" and \"end\"",
				text.Quote(cells[candidates[0]]), text.Quote(cells[candidates[1]]))
		}
	}
	return nil, nil
}

var dottedQuad = regexp.MustCompile(`\d+\.\d+\.\d+\.\d+`)

// mayBeEntry is also true for a cell that should hold an address and does not,
// so that a flaw in the first row cannot make another column the list.
func mayBeEntry(f field) bool {
	return isEntry(f.value) || isMistyped(f.value) || f.is(roleUnnamed) && dottedQuad.MatchString(f.value) ||
		f.value == "" && f.is(roleSource) && (f.is(roleAddressLike) || f.folded == "src")
}

func (r *reader) fieldsOf(t *table, cells []string) []field {
	fields := make([]field, len(cells))
	for i, cell := range cells {
		name := strconv.Itoa(i + 1)
		if i < len(t.header) && t.header[i] != "" {
			name = t.header[i]
		}
		fields[i] = field{column: r.columns.named(name), value: cell}
	}
	return fields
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
	whole := r.fieldsOf(r.table, cells)
	entry, err := r.table.cut(whole)
	if err != nil {
		return err
	}
	fields := make([]field, 0, len(whole))
	for _, f := range whole {
		fields = r.withCell(fields, f.column, f.value)
	}
	return r.add(entry, fields)
}
