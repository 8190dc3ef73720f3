package lists

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

func isSeparator(r rune) bool {
	return r == ',' || r == ';' || r == '|' || r == '"' || r == '\'' || r == '#' || isPadding(r)
}

func firstWord(line string) string {
	for word := range strings.FieldsFuncSeq(line, isSeparator) {
		return word
	}
	return ""
}

func withoutComment(line string) string {
	for _, mark := range []string{"#", "//", " ;", "\t;"} {
		line, _, _ = strings.Cut(line, mark)
	}
	return line
}

var dashes = strings.NewReplacer("–", " - ", "—", " - ", " to ", " - ", " / ", "/", " /", "/", "/ ", "/")

// geoOff is a row of nginx's "geo" that turns its variable off.
var geoOff = regexp.MustCompile(`^[^\s,;]+\s+(0|"0?"|'0?');`)

// plainLine reads a line that starts with one or more entries. What follows them is a remark.
func (r *reader) plainLine(line string) error {
	content := withoutComment(line)
	word, score := content, ""
	if i := strings.IndexAny(content, " \t,"); i >= 0 {
		word, score = content[:i], strings.TrimSpace(content[i+1:])
	}
	if entry, err := parseRange(word); err == nil && (score == "" || isNumber(score)) { // the usual line, quickly
		r.noteSizes(entry, []string{score})
		r.addRow(entry, []string{score})
		r.noteSide(nil)
		return nil
	}
	entries, remark, err := leadingEntries(strings.FieldsFunc(dashes.Replace(content), isSeparator))
	switch {
	case err != nil:
		return err
	case len(entries) == 0:
		return fmt.Errorf("%s %w", text.Quote(line), errNoAddress)
	case len(entries) == 2 && isSingle(entries[0]) && isSingle(entries[1]):
		entries[0], err = joinPair(line, entries[0], entries[1])
		entries = entries[:1]
	case len(entries) > 2 && isSingle(entries[1]):
		r.noteSizes(entries[0], []string{FormatRange(entries[1])})
	}
	if last := &entries[len(entries)-1]; err == nil && len(remark) > 0 {
		*last, err = withRemark(line, *last, remark)
		r.noteSizes(*last, remark)
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		r.addRow(entry, remark)
	}
	if len(remark) == 1 && isAllowing(remark[0]) || len(remark) <= 1 && geoOff.MatchString(line) {
		r.spared = true
	} else {
		r.noteSide(remark[:min(len(remark), 1)])
	}
	return nil
}

// leadingEntries returns the entries that words start with, and the words after them.
func leadingEntries(words []string) (entries []netipx.IPRange, rest []string, _ error) {
	for len(words) > 0 {
		written, used := joinRange(words)
		if len(entries) > 0 && (isNumber(written) || !isMistyped(written) && !isEntry(written)) {
			break
		}
		entry, err := ParseRange(written)
		if err != nil {
			return nil, nil, err
		}
		entries, words = append(entries, entry), words[used:]
	}
	return entries, words, nil
}

// joinRange joins the words of "a - b", "a -b" and "a- b". A dash before
// anything but an address starts a remark.
func joinRange(words []string) (written string, used int) {
	for used = min(3, len(words)); used > 1; used-- {
		from, to, ok := strings.Cut(strings.Join(words[:used], " "), "-")
		from, to = strings.TrimSpace(from), strings.TrimSpace(to)
		if ok && !strings.Contains(from+to, " ") && (isMistyped(to) || isEntry(to)) {
			return from + "-" + to, used
		}
	}
	return words[0], 1
}

// joinPair reads two addresses as one entry. Only a netmask, or the two ends of
// a prefix, leaves no doubt.
func joinPair(line string, a, b netipx.IPRange) (netipx.IPRange, error) {
	first, second := a.From().String(), b.From().String()
	if netmaskBits[second] != "" {
		return ParseRange(first + "/" + second)
	}
	span := netipx.IPRangeFrom(a.From(), b.From())
	if _, ok := span.Prefix(); ok {
		return span, nil
	}
	return span, fmt.Errorf("%s could be two addresses or a range: write them on two lines, or as %s-%s",
		text.Quote(line), first, second)
}

var (
	maskWord      = regexp.MustCompile(`(?i)^(((sub)?net)?_?mask|prefix_?(len(gth)?)?|cidr)[:=]?$`)
	exceptionWord = regexp.MustCompile(`(?i)^[(\[]?(!|not$|but$|minus$|without$|apart$|except|exclu|exempt|nomatch|ignore|allow|white|trust)`)
	rangeWord     = regexp.MustCompile(`(?i)^(through|thru|until|till|upto|bis|\.\.+|…|~|--+)$`)
	hostName      = regexp.MustCompile(`(?i)^[\w-]+(\.[\w-]+)*\.[a-z][\w-]*\.?$`)
)

// withRemark applies a mask that the remark holds, and refuses a remark that
// could change the entry in another way.
func withRemark(line string, entry netipx.IPRange, remark []string) (netipx.IPRange, error) {
	if len(remark) == 1 && isNumber(remark[0]) {
		return entry, nil
	}
	addr, excepting := entry.From(), false
	if isSingle(entry) && (addr.IsUnspecified() || addr.IsLoopback()) && hostName.MatchString(remark[0]) {
		return entry, fmt.Errorf("%s is from a hosts file, which lists names: use a list of addresses", text.Quote(line))
	}
	for i, word := range remark {
		excepting = excepting || exceptionWord.MatchString(word)
		value := bare(word)
		isMask := isNetmask(value) || strings.HasPrefix(value, "/") && isNumber(value[1:]) ||
			i == 1 && maskWord.MatchString(remark[i-1]) && (isNumber(value) || isMistyped(value) || strings.HasPrefix(value, "0x"))
		other, err := parseRange(value)
		switch {
		case isMask && isSingle(entry):
			return ParseRange(addr.String() + "/" + strings.TrimPrefix(value, "/"))
		case strings.EqualFold(word, "nomatch"), err == nil && excepting && entry.Overlaps(other):
			return entry, fmt.Errorf("%s seems to make an exception: put that under \"except\", or put # before a remark", text.Quote(line))
		case isSingle(entry) && i == 1 && mayEndRange(addr, remark):
			return entry, fmt.Errorf("%s could be a range: write it like 192.0.2.4-192.0.2.9, or put # before a remark", text.Quote(line))
		}
	}
	return entry, nil
}

// mayEndRange reports whether the second word of a remark could be the end of a range that starts at first.
func mayEndRange(first netip.Addr, remark []string) bool {
	last, err := parseAddr(remark[1])
	if err != nil {
		return remark[0] == "-" && len(remark) == 2 && isNumber(remark[1])
	}
	return isShortlyAfter(first, last) || first.Less(last) && rangeWord.MatchString(remark[0])
}

func isShortlyAfter(first, last netip.Addr) bool {
	nearby, _ := first.Prefix(first.BitLen() / 2)
	return first.Less(last) && nearby.Contains(last)
}
