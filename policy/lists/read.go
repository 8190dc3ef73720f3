// Package lists reads lists of addresses in the formats that people publish
// them in, and holds their entries.
//
// Every format is read into rows: an entry, and the fields beside it. One rule settles
// doubt. A field that could be a second address, a bound or the row's own verdict is read
// if its meaning is certain, and passed over if its name says that it only describes the
// row. Otherwise it refuses the list.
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

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// MaxEntries is the most entries that a list, and all lists of a policy, may have.
const MaxEntries = 4_000_000

// errTooManyEntries is the error past MaxEntries.
var errTooManyEntries = errors.New("there are more than 4 million list entries: shorten the lists, or join addresses into prefixes")

// reader is the state of reading one list. Each line goes to the format that it
// starts, so files of several formats may be joined into one.
type reader struct {
	*input
	picker
	columns columns

	rows   int      // lines that were neither titles nor comments
	values int      // that were read, entries or not
	titles []string // the lines before the first row
	first  string   // the first row, if it is free text
	scored bool     // the title says that a number after an entry is a score
	table  *table
	masks  map[string]string // of ipsets
	access accessRules
}

// Read reads the selected rows of a list, gzipped or not. A line that is not understood
// refuses the whole list, and so does a list with no entries. Errors start with name.
func Read(from io.Reader, name string, selected Selection) (*Addresses, error) {
	from, binary, err := unpack(from)
	r := &reader{input: newInput(from), picker: newPicker(selected), columns: columns{}, masks: map[string]string{}}
	if binary && err == nil {
		err = r.mmdb(from)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", name, err)
	}
	for err == nil && r.next() {
		err = cmp.Or(r.readLine(), r.spend(0))
	}
	if cutOff := r.lines.Err(); cutOff != nil { // which explains a bad last line too
		return nil, fmt.Errorf("cannot read %s to its end: %w", name, cutOff)
	}
	if err = cmp.Or(r.err, err); err != nil {
		return nil, fmt.Errorf("%s: %w", text.Place(name, r.number), err)
	}
	return r.finish(name)
}

// add takes a row whose fields are all at hand.
func (r *reader) add(entry netipx.IPRange, fields []field) (err error) {
	var w row
	if w.IPRange, err = withMask(entry, fields); err != nil {
		return err
	}
	r.seen++
	if err = r.judge(&w, fields); err == nil {
		r.keep(w)
	}
	return err
}

// spend counts values that were read, so that a small gzip file cannot keep the reader busy with what is no list.
func (r *reader) spend(values int) error {
	const free, perEntry, most = 1 << 20, 256, 32 * MaxEntries
	switch r.values += values; {
	case r.kept > MaxEntries:
		return errTooManyEntries
	case r.values > min(free+perEntry*r.seen, most):
		return errors.New("there are far more values here than addresses: check that this is a list")
	}
	return nil
}

// refusal matches a server's answer that names the address of its client. In any language, a phrase that leads up to the
// address with a comma and a space is a sentence, not a cell. Some scripts have no spaces between words.
var refusal = regexp.MustCompile(`(?im)\byour?\b|access denied|forbidden|unauthori[sz]ed|too many requests|rate.limit|try again|^error|^(\pL+ ){2,}\S+[,;] |` +
	`([^\s,;|] +\S*\pL|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])[^\s,;|]* ?[,;|] +(\d+\.\d+\.\d+\.\d|[0-9a-f]{4}:)`)

func (r *reader) finish(name string) (*Addresses, error) {
	switch err := r.check(); {
	case r.rows == 0 && len(r.titles) > 0:
		return nil, fmt.Errorf("%s is not a list, and starts with %s: check where it came from", name, text.Quote(r.titles[0]))
	case r.seen == 1 && r.first != "" && refusal.MatchString(r.first):
		return nil, fmt.Errorf("%s is not a list, but a message with one address, %s: check the download, or write the address first and # before a remark", name, text.Quote(r.first))
	case r.sizes.fitting > 0 && 2*r.sizes.fitting >= r.sizes.rows:
		return nil, fmt.Errorf("%s: the number %s could be a length, a count or a score: "+
			"write entries like 192.0.2.0/24, or head its column \"prefix_length\" or \"score\"", text.Place(name, r.sizes.line), r.sizes.example)
	case r.rows > 0 && err != nil:
		return nil, fmt.Errorf("%s %w", name, err)
	}
	if entries := r.entries(); entries.Count > 0 {
		entries.says = r.says()
		return entries, nil
	}
	return nil, fmt.Errorf("%s has no entries: check where it came from and what is selected, or stop naming it", name)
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
	for i := 0; i < len(exports) && (r.rows == 0 || !unicode.IsDigit(rune(line[0])) || strings.Contains(line, "|")); i++ {
		if groups := exports[i].line.FindStringSubmatch(line); groups != nil {
			if r.rows++; exports[i].read == nil {
				return nil
			}
			return exports[i].read(r, groups)
		}
	}
	if r.rows == 0 {
		if isRow, err := r.firstRow(line); !isRow {
			return err
		}
	}
	if r.rows++; r.table != nil {
		return r.tableRow()
	}
	return r.plainLine(line)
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
func (r *reader) firstRow(line string) (isRow bool, err error) {
	const mostTitles = 10
	header := ""
	if len(r.titles) > 0 {
		header = r.titles[len(r.titles)-1]
	}
	if r.table, err = r.findTable(header, r.line); err != nil {
		return false, err
	}
	if r.table != nil || !isTitle(line) {
		r.scored = strings.Contains(strings.ToLower(header), "score")
		if !strings.Contains(line, "/") && (r.table == nil || r.table.header == nil) {
			r.first = strings.Join(append(slices.Clone(r.titles), withoutComment(line)), "\n")
		}
		return true, nil
	}
	if r.titles = append(r.titles, r.line); len(r.titles) > mostTitles {
		err = fmt.Errorf("there is still no address, and the file starts with %s: check that it is a list", text.Quote(r.titles[0]))
	}
	return false, err
}

var (
	addressLike = regexp.MustCompile(`(?i)\w\.\w+\.\w+\.\w|^\W*(\d{7}|\d{1,3}(\W{1,3}\d{1,3}){3}\b|0x[0-9a-f]{8}|\d[.,]\d+e\+)|\b\d{1,3}\.\d{1,3}\.\d{1,3}\b|::|\b[0-9a-f]{3,4}:[0-9a-f]+:`)
	hostLike    = regexp.MustCompile(`^\S+\.\S+$`)
)

// isTitle is false for what may be a mistyped entry, or a line of some format in a
// terminal's colours. Neither may be skipped.
func isTitle(line string) bool {
	return !strings.Contains(line, "\x1b") && !isEntry(firstWord(line)) && !addressLike.MatchString(line) && !hostLike.MatchString(line)
}
