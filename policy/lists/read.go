// Package lists reads lists of addresses in the formats that people publish
// them in, and holds their entries.
//
// A reader never skips what could change the meaning of an entry: a mask, a
// count, an exception or a second set is either understood or refuses the list.
package lists

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// MaxEntries is the most entries that a list, and all lists of a policy, may have.
const MaxEntries = 4_000_000

// ErrTooManyEntries is the error past MaxEntries.
var ErrTooManyEntries = errors.New("there are more than 4 million list entries: shorten the lists, or join addresses into prefixes")

// reader is the state of reading one list. Each line goes to the format that it
// starts, so files of several formats may be joined into one.
type reader struct {
	*input
	selection
	sizes       sizes
	nestedSizes sizes // in JSON, those in another object than their address

	rows   int      // lines that were neither titles nor comments
	titles []string // the lines before the first row
	table  *table
	ipsets ipsets
	access accessRules
	roles  map[string]role // of JSON keys
}

// formats are those that a line's start gives away. Any other line is a row of
// a table, or an entry and its remark.
var formats = []struct {
	starts func(line string) bool
	read   func(r *reader, line string) error
}{
	{isRegistryLine, (*reader).registryLine},
	{isIPSetLine, (*reader).ipsetLine},
	{isAccessLine, (*reader).accessLine},
	{startsNftables, (*reader).nftables},
}

// Read reads a list, gzipped or not. If it holds several sets, countries or
// services, selected may name one. A line that is not understood refuses the
// whole list, and so does a list with no entries. Errors start with name.
func Read(from io.Reader, name, selected string) (*Addresses, error) {
	in, err := newInput(from)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", name, err)
	}
	r := &reader{input: in, selection: selection{wanted: selected}, roles: map[string]role{}}
	for err == nil && r.next() {
		if err = r.readLine(); err == nil && max(r.entries.count(), r.ipsets.count) > MaxEntries {
			err = ErrTooManyEntries
		}
	}
	if cutOff := r.lines.Err(); cutOff != nil { // which explains a bad last line too
		return nil, fmt.Errorf("cannot read %s to its end: %w", name, cutOff)
	}
	if err = cmp.Or(r.err, err); err != nil {
		return nil, fmt.Errorf("%s: %w", text.Place(name, r.number), err)
	}
	return r.finish(name)
}

func (r *reader) finish(name string) (*Addresses, error) {
	r.ipsets.addTo(&r.entries)
	for _, s := range []sizes{r.sizes, r.nestedSizes} {
		if line, err := s.doubt(); err != nil {
			return nil, fmt.Errorf("%s: %w", text.Place(name, line), err)
		}
	}
	switch err := r.check(); {
	case r.rows == 0 && len(r.titles) > 0:
		return nil, fmt.Errorf("%s is not a list, and starts with %s: check where it came from", name, text.Quote(r.titles[0]))
	case r.rows > 0 && err != nil:
		return nil, fmt.Errorf("%s %w", name, err)
	case r.entries.count() == 0:
		return nil, fmt.Errorf("%s has no entries: check where it came from, or stop naming it", name)
	}
	return r.entries.build(), nil
}

func (r *reader) readLine() error {
	line := strings.TrimFunc(r.line, isPadding)
	switch {
	case startsJSON(line):
		return r.json()
	case r.cut:
		return errLongLine
	case r.isComment(line):
		return nil
	case line[0] == '<':
		return fmt.Errorf("%s is from a web page, not a list: check the download", text.Quote(line))
	case slices.Contains(r.titles, r.line): // of files that were joined
		return nil
	}
	for _, format := range formats {
		if format.starts(line) {
			r.rows++
			return format.read(r, line)
		}
	}
	if r.rows == 0 {
		return r.firstRow(line)
	}
	return r.row(line)
}

// isPadding includes the byte order mark that joining files leaves inside, and
// the zero-width space of text copied from a web page.
func isPadding(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' }

func (r *reader) isComment(line string) bool {
	if r.table != nil && r.table.delimiter == ';' && r.table.entry > 0 {
		line = strings.TrimLeft(line, ";") // a row whose first cells are empty
	}
	line = strings.TrimLeft(line, `"`) // a spreadsheet quotes a comment that holds a comma
	return strings.TrimLeft(line, ",;|\t\" ") == "" || line[0] == '#' || line[0] == ';' || strings.HasPrefix(line, "//")
}

// firstRow tells the title and header, which may come first, from an entry.
func (r *reader) firstRow(line string) (err error) {
	const mostTitles = 10
	header := ""
	if len(r.titles) > 0 {
		header = r.titles[len(r.titles)-1]
	}
	if r.table, err = findTable(header, r.line); err != nil {
		return err
	}
	if r.table != nil || !isTitle(line) {
		r.sizes.scores = r.table == nil && strings.Contains(strings.ToLower(header), "score")
		return r.row(line)
	}
	if r.titles = append(r.titles, r.line); len(r.titles) > mostTitles {
		return fmt.Errorf("there is still no address, and the file starts with %s: check that it is a list", text.Quote(r.titles[0]))
	}
	return nil
}

var (
	addressLike = regexp.MustCompile(`(?i)\w\.\w+\.\w+\.\w|^\d+(,\d+){3}$|\b\d{1,3}\.\d{1,3}\.\d{1,3}\b|::|\b[0-9a-f]{3,4}:[0-9a-f]+:`)
	hostLike    = regexp.MustCompile(`^\S+\.\S+$`)
)

// isTitle is false for what may be a mistyped entry, or a line of some format in a
// terminal's colours. Neither may be skipped.
func isTitle(line string) bool {
	return !strings.Contains(line, "\x1b") && !isEntry(firstWord(line)) && !addressLike.MatchString(line) && !hostLike.MatchString(line)
}

func (r *reader) row(line string) error {
	if r.rows++; r.table != nil {
		return r.tableRow()
	}
	return r.plainLine(line)
}

// startsWithWord reports whether a line's first word is one of some, in any letter case.
func startsWithWord(line string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool {
		return len(line) > len(word) && (line[len(word)] == ' ' || line[len(word)] == '\t') && strings.EqualFold(line[:len(word)], word)
	})
}
