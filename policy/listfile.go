package policy

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go4.org/netipx"
	"golang.org/x/text/transform"
)

const (
	longestLine = 1 << 20
	mostLines   = 4 * MaxListEntries // room for a comment and a blank line to each entry
	mostTitles  = 10
)

// LoadList reads a list file. What comes from a pipe or the standard input
// cannot be read again, so it has no File and counts as inline.
func LoadList(path string) (Part, error) {
	if isRegular(path) {
		return loadRegularList(path)
	}
	file, name := os.Stdin, "stdin"
	if path != Stdin {
		var err error
		if file, err = os.Open(path); err != nil {
			return Part{}, fileError(path, err)
		}
		defer file.Close()
		name = path
	}
	addresses, err := ReadList(file, name)
	return Part{Addresses: addresses}, err
}

func loadRegularList(path string) (Part, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Part{}, fileError(path, err)
	}
	if !info.Mode().IsRegular() { // opening a pipe may never return
		return Part{}, Invalidf("%s is not a regular file: name a file that holds a list", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return Part{}, fileError(path, err)
	}
	defer file.Close()
	expected := countEntries(io.NewSectionReader(file, 0, info.Size()))
	if expected > MaxListEntries {
		return Part{}, Invalidf("%s: %w", path, errTooManyEntries)
	}
	addresses, err := (&listReader{entries: make([]netipx.IPRange, 0, expected)}).read(file, path)
	if err != nil {
		return Part{}, err
	}
	absolute, err := filepath.Abs(path)
	return Part{File: absolute, Addresses: addresses}, err
}

// countEntries counts the lines that start with a digit. That is much faster
// than parsing them, so a list that is too long is refused at once.
func countEntries(r io.Reader) int {
	count := 0
	for lines := scanLines(r); count <= MaxListEntries && lines.Scan(); {
		if line := lines.Bytes(); len(line) > 0 && '0' <= line[0] && line[0] <= '9' {
			count++
		}
	}
	return count
}

// scanLines takes LF, CRLF or a lone CR as the end of a line.
func scanLines(r io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(transform.NewReader(r, byteOrderMark()))
	lines.Buffer(nil, longestLine)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		line, _, _ := bytes.Cut(data, []byte("\n"))
		if cr := bytes.IndexByte(line, '\r'); cr >= 0 && cr < len(bytes.TrimRight(line, "\r")) {
			return cr + 1, data[:cr], nil
		}
		return bufio.ScanLines(data, atEOF)
	})
	return lines
}

// ReadList reads a list in any of the shapes that publishers use: an entry a
// line, a table, JSON lines or the output of "ipset save". A line that it does
// not understand refuses the whole list, and so does a list with no entries.
func ReadList(r io.Reader, name string) (*Addresses, error) {
	return new(listReader).read(r, name)
}

type listReader struct {
	entries []netipx.IPRange
	sets    ipsets
	titles  []string // the lines before the first entry
	table   *table
	rows    int
}

func (l *listReader) read(r io.Reader, name string) (*Addresses, error) {
	lines, number := scanLines(r), 0
	for lines.Scan() {
		number++
		err := l.line(lines.Text())
		if err == nil && (max(l.rows, len(l.entries)) > MaxListEntries || number > mostLines) {
			err = errTooManyEntries
		}
		if err != nil {
			return nil, Invalidf("%s: %w", place(name, number), err)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, Invalidf("%s: this line is longer than 1 MiB: write an entry a line", place(name, number+1))
	} else if lines.Err() != nil {
		return nil, fileError(name, lines.Err())
	}
	l.entries = l.sets.appendTo(l.entries)
	switch {
	case l.table != nil && l.table.inQuotes:
		return nil, Invalidf("%s: a quoted cell in row %d is never closed: add its second quote", name, l.rows)
	case len(l.entries) > 0:
		return NewAddresses(l.entries), nil
	case len(l.titles) > 0:
		return nil, Invalidf("%s is not a list, and starts with %s: check where it came from", name, quote(l.titles[0]))
	}
	return nil, Invalidf("%s has no entries: check where it came from, or stop naming it", name)
}

func (l *listReader) line(raw string) error {
	line := strings.TrimFunc(raw, isPadding)
	if l.table != nil && l.table.continues(raw) {
		return nil
	}
	switch {
	case l.isComment(line):
		return nil
	case strings.Contains(line, "\x00"):
		return errNotText
	case line[0] == '<':
		return fmt.Errorf("%s is from a web page, not a list: check the download", quote(line))
	case line == "[" || strings.HasPrefix(line, `["`) || strings.HasPrefix(line, "[{"):
		return errors.New("this is a JSON array: write an entry a line, as \"jq -rc '.[]'\" does")
	case line[0] == '{':
		return l.jsonLine(line)
	case isIPSetLine(line):
		l.rows++
		return l.sets.line(line)
	case l.rows == 0:
		return l.firstRow(raw, line)
	case slices.Contains(l.titles, raw): // of files that were joined
		return nil
	}
	return l.row(raw, line)
}

// isPadding includes the byte order mark that joining files leaves inside, and
// the zero-width space of text copied from a web page.
func isPadding(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' }

func (l *listReader) isComment(line string) bool {
	if line != "" && line[0] == ';' && l.table != nil && l.table.delimiter == ';' && l.table.column > 0 {
		line = strings.TrimLeft(line, ";") // a row whose first cells are empty
	}
	line = strings.TrimLeft(line, `"`) // a spreadsheet quotes a comment that holds a comma
	return strings.TrimLeft(line, ",;|\t\" ") == "" || line[0] == '#' || line[0] == ';' || strings.HasPrefix(line, "//")
}

// firstRow tells the title and header, which may come first, from an entry.
func (l *listReader) firstRow(raw, line string) (err error) {
	header := ""
	if len(l.titles) > 0 {
		header = l.titles[len(l.titles)-1]
	}
	if l.table, err = findTable(header, raw); err != nil {
		return err
	}
	if l.table != nil || !isTitle(line) {
		return l.row(raw, line)
	}
	if l.titles = append(l.titles, raw); len(l.titles) > mostTitles {
		return fmt.Errorf("there is still no address, and the file starts with %s: check that it is a list", quote(l.titles[0]))
	}
	return nil
}

var (
	addressLike = regexp.MustCompile(`(?i)\w\.\w+\.\w+\.\w|^\d+(,\d+){3}$|\b\d{1,3}\.\d{1,3}\.\d{1,3}\b|::|\b[0-9a-f]{3,4}:[0-9a-f]+:`)
	hostLike    = regexp.MustCompile(`^\S+\.\S+$`)
)

// isTitle is false for what may be a mistyped entry, which must not be skipped.
func isTitle(line string) bool {
	_, err := parseRange(firstWord(line))
	return err != nil && !addressLike.MatchString(line) && !hostLike.MatchString(line)
}

func (l *listReader) row(raw, line string) (err error) {
	l.rows++
	if l.table != nil {
		entry, err := l.table.entry(raw)
		l.entries = append(l.entries, entry)
		return err
	}
	l.entries, err = appendLine(l.entries, line)
	return err
}

func (l *listReader) jsonLine(line string) error {
	var record struct{ Type, CIDR, IP, Prefix, Network, Address string }
	if json.Unmarshal([]byte(line), &record) != nil {
		return fmt.Errorf("%s is not a line of JSON with an address: write an object a line, like {\"cidr\": \"192.0.2.0/24\"}",
			quote(line))
	}
	for _, text := range []string{record.CIDR, record.Network, record.IP, record.Address, record.Prefix} {
		if text != "" {
			entry, err := ParseRange(text)
			l.entries = append(l.entries, entry)
			l.rows++
			return err
		}
	}
	if strings.EqualFold(record.Type, "metadata") {
		return nil
	}
	return fmt.Errorf("%s has no cidr, network, ip, address or prefix: check that this is a list", quote(line))
}
