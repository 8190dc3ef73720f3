package lists

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

func isBlank(r rune) bool     { return r == '"' || r == '\'' || r == '#' || isPadding(r) }
func isSeparator(r rune) bool { return r == ',' || r == ';' || r == '|' || isBlank(r) }

func firstWord(line string) string {
	for word := range strings.FieldsFuncSeq(line, isSeparator) {
		return word
	}
	return ""
}

// A semicolon may start a comment or a cell. It is taken for a comment if a phrase follows.
var semicolonComment = regexp.MustCompile(`\s;\s*[^\s;]+\s+[^\s;].*`)

func withoutComment(line string) string {
	line, _, _ = strings.Cut(line, "#")
	if line, _, _ = strings.Cut(line, "//"); strings.Contains(line, ";") {
		return semicolonComment.ReplaceAllString(line, "")
	}
	return line
}

var (
	dashes   = strings.NewReplacer("–", " - ", "—", " - ", " to ", " - ", " -", " - ", " / ", "/", " /", "/", "/ ", "/")
	commas   = strings.NewReplacer(";", ",", "|", ",", "\t", ",")
	hostName = regexp.MustCompile(`(?i)^[\w-]+(\.[\w-]+)*\.[a-z][\w-]*\.?$`)
	geoOff   = regexp.MustCompile(`^[^\s,;]+\s+(0|"0?"|'0?');`) // a row of nginx's "geo" that turns its variable off
)

// plainLine reads a line that starts with one or more entries. What follows them are its fields.
func (r *reader) plainLine(line string) error {
	word, score, _ := strings.Cut(line, "\t")
	if entry, err := parseRange(word); err == nil && (score == "" || isNumber(score) && !r.scored) { // the usual line, quickly
		return r.add(entry, []field{{column: r.columns.named("2"), value: score}})
	}
	content := dashes.Replace(withoutComment(line))
	entries, rest, err := leadingEntries(content)
	if err != nil {
		return err
	}
	fields, number := make([]field, 0, 8), 1+strings.Count(commas.Replace(content[:len(content)-len(rest)]), ",")
	for cell := range strings.SplitSeq(commas.Replace(rest), ",") {
		fields, number = r.withCell(fields, r.columns.named(strconv.Itoa(number)), cell), number+1
	}
	if strings.Contains(line, ";") && geoOff.MatchString(line) {
		fields = append(fields, field{column: r.columns.named("1"), value: "allow"})
	}
	if len(fields) > 0 && r.scored {
		fields[0].after = r.columns.named("score")
	}
	entries, err = r.joinPair(line, entries, fields)
	for i := len(entries) - 1; i >= 0 && err == nil; i-- { // a mask belongs to the last
		err = r.add(entries[i], fields)
	}
	return err
}

// withCell adds a cell to a row's fields. A cell with no header is a remark, so each of its words is a field too.
func (r *reader) withCell(fields []field, c *column, cell string) []field {
	if cell = strings.TrimFunc(cell, isBlank); !c.is(roleUnnamed) {
		return append(fields, field{column: c, value: cell})
	}
	first, prose := len(fields), false
	for word := range strings.FieldsFuncSeq(cell, func(r rune) bool { return r == '=' || r != '\'' && isSeparator(r) }) {
		f := field{column: c, value: bare(word), prose: prose}
		if last := len(fields) - 1; last >= 0 && fields[last].is(roleUnnamed) && isName(fields[last].value) {
			f.after = r.columns.named(fields[last].value)
		}
		fields, prose = append(fields, f), prose || isWord(f.value)
	}
	if len(fields) > first+1 {
		fields[first].phrase = true
		fields = append(fields, field{column: c, value: cell, prose: true})
	}
	return fields
}

// bare returns the value in a word such as "(256)", "!192.0.2.1" or "status:".
func bare(word string) string {
	value := strings.Trim(word, `()[]<>!+\'`)
	if !strings.HasSuffix(value, "::") {
		value = strings.TrimRight(value, ".:")
	}
	return cmp.Or(value, word)
}

func isName(word string) bool { return len(word) < 20 && !strings.ContainsAny(word, "0123456789 ") }

// leadingEntries returns the entries that a line starts with, and the rest of it.
func leadingEntries(line string) (entries []netipx.IPRange, rest string, _ error) {
	for rest = line; ; {
		written, after := cutEntry(rest)
		if _, isAddress := addressIn(written); len(entries) > 0 && !isAddress {
			return entries, rest, nil
		}
		entry, err := ParseRange(written)
		if err != nil {
			return nil, "", err
		}
		entries, rest = append(entries, entry), after
	}
}

// cutEntry returns the first word, or the range of "a - b", "a -b" and "a- b". A dash before
// anything but an address starts a remark.
func cutEntry(line string) (written, rest string) {
	cut := func(line string) (word, rest string) {
		word = firstWord(line)
		return word, strings.TrimLeftFunc(line, isSeparator)[len(word):]
	}
	written, rest = cut(line)
	from, hasDash := strings.CutSuffix(written, "-")
	if after, dashFollows := strings.CutPrefix(strings.TrimLeftFunc(rest, isSeparator), "-"); hasDash || dashFollows {
		if to, left := cut(after); isMistyped(to) || isEntry(to) {
			return from + "-" + to, left
		}
	}
	return written, rest
}

// joinPair reads two addresses as one entry. Only a netmask, or the two ends of a prefix, leaves no doubt.
func (r *reader) joinPair(line string, entries []netipx.IPRange, fields []field) ([]netipx.IPRange, error) {
	first := entries[0].From()
	if len(entries) == 1 && isSingle(entries[0]) && (first.IsUnspecified() || first.IsLoopback()) && len(fields) > 0 && hostName.MatchString(fields[0].value) {
		return nil, fmt.Errorf("%s is from a hosts file, which lists names: use a list of addresses", text.Quote(line))
	}
	if len(entries) == 1 || !isSingle(entries[1]) {
		return entries, nil
	}
	second := entries[1].From()
	span := netipx.IPRangeFrom(first, second)
	prefix, isPrefix := span.Prefix()
	switch pair := len(entries) == 2 && isSingle(entries[0]); {
	case pair && netmaskBits[second.String()] != "":
		entry, err := ParseRange(first.String() + "/" + second.String())
		return []netipx.IPRange{entry}, err
	case pair && isPrefix:
		if len(fields) > 1 && fields[0].value == strconv.Itoa(prefix.Bits()) { // DShield's rows, which may have no header
			fields[1].after = r.columns.named("attacks")
		}
		return []netipx.IPRange{span}, nil
	case pair:
		return nil, fmt.Errorf("%s could be two addresses or a range: write them on two lines, or as %s-%s", text.Quote(line), first, second)
	}
	if isPrefix && prefix.Bits() < first.BitLen()-1 || isNetmask(second.String()) || strings.HasPrefix(second.String(), "0.") {
		return nil, fmt.Errorf("%s in %s could be a mask or the end of a range: write an entry a line", second, text.Quote(line))
	}
	return entries, nil
}
