package policy

import (
	"fmt"
	"strings"

	"go4.org/netipx"
)

func isSeparator(r rune) bool {
	return r == ',' || r == ';' || r == '|' || r == '"' || r == '\'' || r == '#' || isPadding(r)
}

func firstWord(line string) string {
	word, _ := cutWord(line)
	return word
}

// cutWord returns the first word of a line, and the rest.
func cutWord(line string) (word, rest string) {
	line = strings.TrimLeftFunc(line, isSeparator)
	if end := strings.IndexFunc(line, isSeparator); end >= 0 {
		return line[:end], line[end:]
	}
	return line, ""
}

// appendLine reads a line that starts with an entry. What follows is a remark,
// unless it starts with an address too.
func appendLine(entries []netipx.IPRange, line string) ([]netipx.IPRange, error) {
	if word, rest := cutWord(line); !strings.ContainsAny(withoutComment(rest), ".:/") { // the usual line, quickly
		if entry, err := parseRange(word); err == nil {
			return append(entries, entry), nil
		}
	}
	found, err := leadingEntries(withoutComment(line))
	if err != nil || len(found) != 2 || !isSingle(found[0]) || !isSingle(found[1]) {
		return append(entries, found...), err
	}
	// Only a netmask, or the two ends of a prefix, leaves no doubt.
	first, second := found[0].From().String(), found[1].From().String()
	if netmaskBits[second] != "" {
		entry, err := ParseRange(first + "/" + second)
		return append(entries, entry), err
	}
	span := netipx.IPRangeFrom(found[0].From(), found[1].From())
	if _, ok := span.Prefix(); ok {
		return append(entries, span), nil
	}
	return nil, fmt.Errorf("%s could be two addresses or a range: write them on two lines, or as %s-%s",
		quote(line), first, second)
}

func isSingle(r netipx.IPRange) bool { return r.From() == r.To() }

func withoutComment(line string) string {
	for _, mark := range []string{"#", "//", " ;", "\t;"} {
		line, _, _ = strings.Cut(line, mark)
	}
	return line
}

var dashes = strings.NewReplacer("–", " - ", "—", " - ", " to ", " - ", " / ", "/", " /", "/", "/ ", "/")

// leadingEntries returns the entries that a line starts with: at least one.
func leadingEntries(line string) ([]netipx.IPRange, error) {
	var found []netipx.IPRange
	for words := strings.FieldsFunc(dashes.Replace(line), isSeparator); len(words) > 0; {
		text, used := joinRange(words)
		entry, err := ParseRange(text)
		if err != nil && len(found) > 0 && !isMistyped(text) {
			break
		} else if err != nil {
			return nil, err
		}
		found, words = append(found, entry), words[used:]
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%s %w", quote(line), errNoAddress)
	}
	return found, nil
}

// joinRange joins the words of "a - b", "a -b" and "a- b". A dash before
// anything but an address starts a remark.
func joinRange(words []string) (text string, used int) {
	for used = min(3, len(words)); used > 1; used-- {
		from, to, ok := strings.Cut(strings.Join(words[:used], " "), "-")
		from, to = strings.TrimSpace(from), strings.TrimSpace(to)
		if ok && !strings.Contains(from+to, " ") && (isMistyped(to) || isAddress(to)) {
			return from + "-" + to, used
		}
	}
	return words[0], 1
}

// isMistyped reports whether a word has the digits and dots of an IPv4 address.
func isMistyped(word string) bool {
	return strings.Count(word, ".") >= 3 && strings.Trim(word, "0123456789./-") == ""
}

func isAddress(text string) bool {
	_, err := parseRange(text)
	return err == nil
}
